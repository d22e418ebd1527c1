#include "backends/cpu/conv/convolution_stencils.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/convolution_stencils.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/partial_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Independent sums hide the latency of a multiply-add. Those beyond the end repeat the last one, and are dropped.
constexpr int chains = 4;

template <class D>
HWY_INLINE hn::Vec<D> load_strided(D d, const hn::TFromD<D>* from, [[maybe_unused]] std::int64_t stride) {
#if HWY_TARGET != HWY_SCALAR
  if (stride == 2) return hn::ConcatEven(d, hn::LoadU(d, from + hn::Lanes(d)), hn::LoadU(d, from));
#endif
  return hn::LoadU(d, from);
}

template <class T>
void respond(const Windows<T>& windows, const T* filter, T* response, bool accumulate) {
  const hn::ScalableTag<T> d;
  constexpr std::int64_t vector_width = hn::MaxLanes(d);
  const auto [rows, columns, depth, origins, taps] = windows;
  for (std::int64_t i = 0; i < rows; i += chains) {
    for (std::int64_t j = 0; j < columns; j += vector_width) {
      const std::int64_t count = std::min(vector_width, columns - j);
      const T* from[chains];
      hn::Vec<decltype(d)> sums[chains];
      TENON_UNROLLED for (int c = 0; c < chains; ++c) from[c] = &origins(std::min(i + c, rows - 1), j),
                                                      sums[c] = hn::Zero(d);
      for (std::int64_t t = 0; t < depth; ++t) {
        TENON_UNROLLED for (int c = 0; c < chains; ++c) {
          sums[c] = hn::MulAdd(hn::Set(d, filter[t]), load_strided(d, from[c] + taps[t], origins.column), sums[c]);
        }
      }
      TENON_UNROLLED for (int c = 0; c < chains; ++c) {
        if (i + c < rows) partial_vector::put(d, sums[c], response + (i + c) * columns + j, count, accumulate);
      }
    }
  }
}

template <class T>
void correlate(const Windows<T>& windows, const T* response, T* filter, bool accumulate) {
  const hn::ScalableTag<T> d;
  constexpr std::int64_t vector_width = hn::MaxLanes(d);
  const auto [rows, columns, depth, origins, taps] = windows;
  for (std::int64_t t = 0; t < depth; t += chains) {
    std::int64_t offsets[chains];
    hn::Vec<decltype(d)> sums[chains];
    TENON_UNROLLED for (int c = 0; c < chains; ++c) offsets[c] = taps[std::min(t + c, depth - 1)],
                                                    sums[c] = hn::Zero(d);
    for (std::int64_t j = 0; j < columns; j += vector_width) {
      const std::int64_t count = std::min(vector_width, columns - j);
      const auto used = hn::FirstN(d, static_cast<std::size_t>(count));
      for (std::int64_t i = 0; i < rows; ++i) {
        const auto weight = partial_vector::load(d, response + i * columns + j, count);
        TENON_UNROLLED for (int c = 0; c < chains; ++c) {
          const auto values = load_strided(d, &origins(i, j) + offsets[c], origins.column);
          sums[c] = hn::MulAdd(weight, hn::IfThenElseZero(used, values), sums[c]);
        }
      }
    }
    TENON_UNROLLED for (int c = 0; c < chains; ++c) {
      if (t + c < depth) filter[t + c] = (accumulate ? filter[t + c] : 0) + hn::GetLane(hn::SumOfLanes(d, sums[c]));
    }
  }
}

Stencils<float> f32_stencils() { return {respond<float>, correlate<float>}; }
Stencils<double> f64_stencils() { return {respond<double>, correlate<double>}; }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(f32_stencils);
HWY_EXPORT(f64_stencils);

template <>
Stencils<float> stencils() {
  return HWY_DYNAMIC_DISPATCH(f32_stencils)();
}

template <>
Stencils<double> stencils() {
  return HWY_DYNAMIC_DISPATCH(f64_stencils)();
}

}  // namespace tenon::cpu
#endif
