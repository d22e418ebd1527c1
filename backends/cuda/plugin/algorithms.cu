#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <limits>

#include "backends/cuda/plugin/algorithms.hpp"

namespace tenon::cuda {
namespace {

// One type for all four ways, since each instance of a CUB algorithm takes seconds to build. CUB's own maximum would
// drop a NaN.
template <class T>
struct Join {
  Combine combine;

  __host__ __device__ T operator()(T a, T b) const {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    if (combine == Combine::sum) return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    if (combine == Combine::prod) return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    return a != a || (combine == Combine::max ? a > b : a < b) ? a : b;
  }
};

template <class T>
T identity_of(Combine combine) {
  using Limits = std::numeric_limits<T>;
  if (combine == Combine::max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (combine == Combine::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return combine == Combine::prod ? 1 : 0;
}

struct RowOf {
  std::int64_t length;
  __host__ __device__ std::int64_t operator()(std::int64_t element) const { return element / length; }
};

struct Same {
  __host__ __device__ bool operator()(std::int64_t a, std::int64_t b) const { return a == b; }
};

template <class T>
cudaError_t scan(const CubCall& call, Combine combine, const void* in, void* out, std::int64_t rows,
                 std::int64_t length) {
  const T* from = static_cast<const T*>(in);
  T* to = static_cast<T*>(out);
  if (rows == 1)
    return cub::DeviceScan::InclusiveScan(call.workspace, call.workspace_bytes, from, to, Join<T>{combine}, length,
                                          call.stream);
  const auto keys = thrust::make_transform_iterator(thrust::counting_iterator<std::int64_t>(0), RowOf{length});
  return cub::DeviceScan::InclusiveScanByKey(call.workspace, call.workspace_bytes, keys, from, to, Join<T>{combine},
                                             rows * length, Same{}, call.stream);
}

template <class T>
cudaError_t reduce(const CubCall& call, Combine combine, const void* in, void* out, std::int64_t count) {
  return cub::DeviceReduce::Reduce(call.workspace, call.workspace_bytes, static_cast<const T*>(in),
                                   static_cast<T*>(out), count, Join<T>{combine}, identity_of<T>(combine), call.stream);
}

}  // namespace

cudaError_t cub_scan(const CubCall& call, DType dtype, Combine combine, const void* in, void* out, std::int64_t rows,
                     std::int64_t length) {
  return (dtype == f32   ? scan<float>
          : dtype == f64 ? scan<double>
                         : scan<std::int64_t>)(call, combine, in, out, rows, length);
}

cudaError_t cub_reduce(const CubCall& call, DType dtype, Combine combine, const void* in, void* out,
                       std::int64_t count) {
  return (dtype == f32   ? reduce<float>
          : dtype == f64 ? reduce<double>
                         : reduce<std::int64_t>)(call, combine, in, out, count);
}

cudaError_t cub_sort_pairs(const CubCall& call, const void* keys, const void* values, void* sorted_keys,
                           void* sorted_values, std::int64_t count, int bits) {
  using Word = std::uint64_t;
  return cub::DeviceRadixSort::SortPairs(call.workspace, call.workspace_bytes, static_cast<const Word*>(keys),
                                         static_cast<Word*>(sorted_keys), static_cast<const Word*>(values),
                                         static_cast<Word*>(sorted_values), count, 0, bits, call.stream);
}

}  // namespace tenon::cuda
