#include "backends/cpu/conv/pixel_windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/pixel_windows.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/partial_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int windows_at_once = 8;  // Enough sums to hide the latency of a multiply-add.

template <int Windows, class T>
HWY_INLINE void weigh_tile(const PixelWindows<T>& job, std::int64_t first) {
  const hn::ScalableTag<T> d;
  constexpr std::int64_t width = hn::MaxLanes(d);
  const T* origins[Windows];
  hn::Vec<decltype(d)> sums[Windows];
  TENON_UNROLLED for (int i = 0; i < Windows; ++i) {
    origins[i] = job.pixels + job.windows[first + i];
    asm("" : "+r"(origins[i]));  // Or the compiler takes the sum apart, and redoes it at every step.
    sums[i] = hn::Zero(d);
  }
  for (std::int64_t tap = 0; tap < job.depth; ++tap) {
    const auto weight = hn::LoadU(d, job.weights + tap * width);
    const std::int64_t offset = job.taps[tap];
    TENON_UNROLLED for (int i = 0; i < Windows; ++i) sums[i] =
        hn::MulAdd(weight, hn::LoadU(d, origins[i] + offset), sums[i]);
  }
  TENON_UNROLLED for (int i = 0; i < Windows; ++i) hn::StoreU(sums[i], d, job.sums + (first + i) * width);
}

template <class T>
void weigh(const PixelWindows<T>& given) {
  const PixelWindows<T> job = given;  // A copy, which stores cannot alias.
  std::int64_t first = 0;
  for (; first + windows_at_once <= job.count; first += windows_at_once) weigh_tile<windows_at_once>(job, first);
  for (; first < job.count; ++first) weigh_tile<1>(job, first);
}

PixelWeigher<float> f32_weigher() { return weigh<float>; }
PixelWeigher<double> f64_weigher() { return weigh<double>; }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(f32_weigher);
HWY_EXPORT(f64_weigher);

template <>
PixelWeigher<float> pixel_weigher() {
  return HWY_DYNAMIC_DISPATCH(f32_weigher)();
}

template <>
PixelWeigher<double> pixel_weigher() {
  return HWY_DYNAMIC_DISPATCH(f64_weigher)();
}

}  // namespace tenon::cpu
#endif
