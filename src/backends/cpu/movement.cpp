// Kernels that move elements without computing on them.
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/strided_copy.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/scalar_math.hpp"

namespace tenon::cpu {
namespace {

void copy_in_parallel(const StridedCopy& copy, std::byte* to, const std::byte* from, const Workers& workers) {
  // A copied element costs less than a computed one.
  parallel_ranges(workers, copy.blocks(), copy.block_size() / 2,
                  [&](std::int64_t first, std::int64_t last, std::byte*) { copy.run(to, from, first, last); });
}

// The places in an array that a Gather or a Scatter names, in row-major order.
class Places {
 public:
  Places(const KernelRequest& request, std::size_t first_operand, const Extents& array_strides)
      : walk_(request.shape(first_operand), part_of(request.strides, first_operand), 1),
        first_operand_(first_operand),
        array_strides_(part_of(array_strides, 0, walk_.strides.size())) {}

  std::int64_t count() const { return count_of(walk_.extents); }
  std::size_t axes() const { return array_strides_.size(); }

  // Calls visit(i, offset of place i) for i in [first, last).
  void for_each(const Launch& launch, std::int64_t first, std::int64_t last, const auto& visit) const {
    constexpr std::int64_t batch = 256;
    std::array<std::int64_t, batch> offsets;
    const std::int64_t columns = walk_.extents.back();
    while (first < last) {
      const std::int64_t column = first % columns, size = std::min({batch, columns - column, last - first});
      std::fill_n(offsets.begin(), size, 0);
      for (std::size_t axis = 0; axis < axes(); ++axis) {
        const std::int64_t step = walk_.strides[axis].back(), stride = array_strides_[axis];
        const std::int64_t* positions = launch.operand<std::int64_t>(first_operand_ + axis) + column * step +
                                        walk_.offset(axis, first / columns, walk_.extents.size() - 1);
        for (std::int64_t i = 0; i < size; ++i) offsets[static_cast<std::size_t>(i)] += positions[i * step] * stride;
      }
      for (std::int64_t i = 0; i < size; ++i) visit(first + i, offsets[static_cast<std::size_t>(i)]);
      first += size;
    }
  }

 private:
  Walk walk_;
  std::size_t first_operand_;
  Extents array_strides_;
};

}  // namespace

Kernel copy_kernel(const Extents& shape, const Extents& to_strides, const Extents& from_strides, DType dtype) {
  return {[copy = StridedCopy(shape, to_strides, from_strides, dtype)](const Launch& launch) {
    copy_in_parallel(copy, launch.operands[1], launch.operands[0], launch.workers);
  }};
}

Kernel embed_kernel(const KernelRequest& request) {
  const DType dtype = request.node.types[0].dtype;
  const View place = request.node.op->as<Embed>()->region.within({0, dense_strides(request.result_shape())});
  const auto bytes = static_cast<std::size_t>(count_of(request.result_shape()) * size_of(dtype));
  return {[copy = StridedCopy(request.shape(0), place.strides, request.strides[0], dtype), bytes,
           offset = place.offset * size_of(dtype)](const Launch& launch) {
    std::memset(launch.operands[1], 0, bytes);
    copy_in_parallel(copy, launch.operands[1] + offset, launch.operands[0], launch.workers);
  }};
}

Kernel concatenate_kernel(const KernelRequest& request) {
  const DType dtype = request.node.types[0].dtype;
  const int axis = request.node.op->as<Concatenate>()->axis;
  const Extents strides = dense_strides(request.result_shape());
  std::vector<StridedCopy> copies;
  Extents offsets{0};
  for (std::size_t i = 0; i < request.strides.size(); ++i) {
    const Extents shape = request.shape(i);
    copies.emplace_back(shape, strides, request.strides[i], dtype);
    offsets.push_back(offsets.back() + at(shape, axis) * at(strides, axis) * size_of(dtype));
  }
  return {[copies, offsets](const Launch& launch) {
    for (std::size_t i = 0; i < copies.size(); ++i)
      copy_in_parallel(copies[i], launch.operands[copies.size()] + offsets[i], launch.operands[i], launch.workers);
  }};
}

Kernel iota_kernel(const KernelRequest& request) {
  return {[count = request.result_shape()[0]](const Launch& launch) {
    std::iota(launch.operand<std::int64_t>(0), launch.operand<std::int64_t>(0) + count, std::int64_t{0});
  }};
}

Kernel check_index_kernel(const KernelRequest& request) {
  return {[check = *request.node.op->as<CheckIndex>(), origin = request.node.origin,
           count = count_of(request.shape(0))](const Launch& launch) {
    const std::int64_t extent = extent_of(check.extent), lowest = check.wraps ? -extent : 0;
    const std::int64_t* given = launch.operand<std::int64_t>(0);
    std::transform(given, given + count, launch.operand<std::int64_t>(1), [&](std::int64_t position) {
      if (position >= lowest && position < extent) return position < 0 ? position + extent : position;
      const Site site(origin);
      check.refuse(position);
    });
  }};
}

Kernel gather_kernel(const KernelRequest& request) {
  const Places places(request, 1, request.strides[0]);
  const DType dtype = request.node.types[0].dtype;
  const Extents row = part_of(request.shape(0), places.axes());
  const StridedCopy copy(row, dense_strides(row), part_of(request.strides[0], places.axes()), dtype);
  return with_type(dtype, [&, count = places.count(), size = count_of(row)]<class T>(T) -> Kernel {
    return {[=](const Launch& launch) {
      const T* x = launch.operand<T>(0);
      T* y = launch.operand<T>(1 + places.axes());
      parallel_ranges(launch.workers, count, size + 4, [&](std::int64_t first, std::int64_t last, std::byte*) {
        if (size == 1)
          return places.for_each(launch, first, last, [&](std::int64_t i, std::int64_t from) { y[i] = x[from]; });
        places.for_each(launch, first, last, [&](std::int64_t i, std::int64_t from) {
          copy.run(reinterpret_cast<std::byte*>(y + i * size), reinterpret_cast<const std::byte*>(x + from));
        });
      });
    }};
  });
}

// Threads share out the columns, so each element sees its writes in order.
Kernel scatter_kernel(const KernelRequest& request) {
  const Extents shape = request.shape(0), strides = dense_strides(shape);
  const Places places(request, 2, strides);
  const DType dtype = request.node.types[0].dtype;
  const StridedCopy copy_base(shape, strides, request.strides[0], dtype);
  const bool adds = request.node.op->as<Scatter>()->adds, in_place = request.overwrites[0].has_value();
  constexpr std::int64_t columns_per_item = 64;
  return with_type(
      dtype, [&, count = places.count(), size = count_of(part_of(shape, places.axes()))]<class T>(T) -> Kernel {
        return {[=](const Launch& launch) {
          const T* values = launch.operand<T>(1);
          T* y = launch.operand<T>(2 + places.axes());
          if (!in_place)
            copy_in_parallel(copy_base, reinterpret_cast<std::byte*>(y), launch.operands[0], launch.workers);
          const auto write_columns = [&](std::int64_t first, std::int64_t last, std::byte*) {
            const std::int64_t begin = first * columns_per_item, end = std::min(last * columns_per_item, size);
            places.for_each(launch, 0, count, [&](std::int64_t i, std::int64_t to) {
              const T* row = values + i * size;
              for (std::int64_t j = begin; j < end; ++j)
                y[to + j] = adds ? scalar::wrapping_add(y[to + j], row[j]) : row[j];
            });
          };
          parallel_ranges(launch.workers, ceil_div(size, columns_per_item), count * columns_per_item / 4,
                          write_columns);
        }};
      });
}

}  // namespace tenon::cpu
