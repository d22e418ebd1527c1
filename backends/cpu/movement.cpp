// Kernels that move elements without computing on them.
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/strided_copy.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::cpu {
namespace {

void copy_in_parallel(const StridedCopy& copy, std::byte* to, const std::byte* from, const Workers& workers) {
  // A copied element costs less than a computed one.
  parallel_ranges(workers, copy.blocks(), copy.block_size() / 2,
                  [&](std::int64_t first, std::int64_t last, std::byte*) { copy.run(to, from, first, last); });
}

}  // namespace

Kernel copy_kernel(const Extents& shape, const Extents& to_strides, const Extents& from_strides, DType dtype) {
  return {[copy = StridedCopy(shape, to_strides, from_strides, dtype)](const Launch& launch) {
    copy_in_parallel(copy, launch.operands[1], launch.operands[0], launch.workers);
  }};
}

Kernel embed_kernel(const KernelRequest& request) {
  const DType dtype = request.node.types[0].dtype;
  const Region& region = request.node.op->as<Embed>()->region;
  const Extents whole = request.result_shape();
  const View place =
      Region{extents_at(region.starts, request.sizes), request.shape(0), region.steps}.within(View::dense(whole));
  const auto bytes = static_cast<std::size_t>(count_of(whole) * size_of(dtype));
  return {[copy = StridedCopy(request.shape(0), extents_of(place.strides), request.strides[0], dtype), bytes,
           offset = extent_of(place.offset) * size_of(dtype)](const Launch& launch) {
    std::memset(launch.operands[1], 0, bytes);
    copy_in_parallel(copy, launch.operands[1] + offset, launch.operands[0], launch.workers);
  }};
}

Kernel concatenate_kernel(const KernelRequest& request) {
  const DType dtype = request.node.types[0].dtype;
  const int axis = request.node.op->as<Concatenate>()->axis;
  const Extents strides = dense_strides(request.result_shape());
  std::vector<StridedCopy> copies;
  copies.reserve(request.strides.size());
  Extents offsets(request.strides.size() + 1);
  for (std::size_t i = 0; i < request.strides.size(); ++i) {
    const Extents shape = request.shape(i);
    copies.emplace_back(shape, strides, request.strides[i], dtype);
    offsets[i + 1] = offsets[i] + at(shape, axis) * at(strides, axis) * size_of(dtype);
  }
  return {[copies = std::move(copies), offsets = std::move(offsets)](const Launch& launch) {
    for (std::size_t i = 0; i < copies.size(); ++i)
      copy_in_parallel(copies[i], launch.operands[copies.size()] + offsets[i], launch.operands[i], launch.workers);
  }};
}

Kernel iota_kernel(const KernelRequest& request) {
  return {[count = request.result_shape()[0]](const Launch& launch) {
    std::iota(launch.operand<std::int64_t>(0), launch.operand<std::int64_t>(0) + count, std::int64_t{0});
  }};
}

}  // namespace tenon::cpu
