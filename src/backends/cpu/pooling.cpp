// Finds the maximum of each window, a vector of neighbouring windows at a time.
#include <limits>

#include "backends/cpu/convolution.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/dtypes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pooling.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The image positions first, first + step, ... below `end`: what a window meets along one axis.
struct Taps {
  std::int64_t first, end, step;
};

Taps taps_in_image(const WindowAxis& axis, std::int64_t position) {
  const std::int64_t start = position * axis.stride - axis.padding;
  return {start >= 0 ? start : start + round_up(-start, axis.dilation),
          std::min(axis.image, start + (axis.taps - 1) * axis.dilation + 1), axis.dilation};
}

// Writes the argmax of `count` windows that lie `stride` apart, which for more than one window is 1 or 2. Values are
// compared as doubles, so that their lanes match those of the positions.
template <class T>
HWY_INLINE void argmax_of_windows(const T* plane, std::int64_t width, Taps rows, Taps columns, std::int64_t stride,
                                  std::int64_t count, std::int64_t* positions) {
  const hn::ScalableTag<double> d;
  const hn::RebindToSigned<decltype(d)> indices;
  const hn::Rebind<T, decltype(d)> elements;
  auto best = hn::Set(d, -std::numeric_limits<double>::infinity());
  auto where = hn::Set(indices, rows.first * width + columns.first);
  for (std::int64_t row = rows.first; row < rows.end; row += rows.step) {
    for (std::int64_t tap = row * width + columns.first; tap < row * width + columns.end; tap += columns.step) {
      const auto loaded = stride == 2 ? first_lanes::load_alternate(elements, plane + tap, count)
                                      : first_lanes::load(elements, plane + tap, count);
      auto value = best;
      if constexpr (std::same_as<T, double>) {
        value = loaded;
      } else {
        value = hn::PromoteTo(d, loaded);
      }
      const auto wins = hn::AndNot(hn::Le(value, best), hn::Eq(best, best));  // A NaN wins, and is never beaten.
      best = hn::IfThenElse(wins, value, best);
      where = hn::IfThenElse(hn::RebindMask(indices, wins), hn::Set(indices, tap), where);
    }
  }
  const auto lane = hn::Iota(indices, 0);
  first_lanes::store(indices, hn::Add(where, stride == 2 ? hn::Add(lane, lane) : lane), positions, count);
}

// Does rows [first, last) of the result, counted over all planes.
template <class T>
void argmax_of_rows(const T* image, const WindowAxis y, const WindowAxis x, std::int64_t first, std::int64_t last,
                    std::int64_t* positions) {
  const std::int64_t lanes = x.stride <= 2 ? hn::MaxLanes(hn::ScalableTag<double>{}) : 1;
  // Only windows that the padding does not cut can share a vector.
  const std::int64_t room = x.image + x.padding - (x.taps - 1) * x.dilation;
  const std::int64_t first_whole = ceil_div(x.padding, x.stride);
  const std::int64_t end_whole = std::min(x.response, ceil_div(room, x.stride));

  const T* plane = image + first / y.response * y.image * x.image;
  for (std::int64_t item = first, row = first % y.response; item < last; ++item) {
    const Taps rows = taps_in_image(y, row);
    for (std::int64_t column = 0, count = 0; column < x.response; column += count) {
      count = column < first_whole ? 1 : std::clamp<std::int64_t>(end_whole - column, 1, lanes);
      argmax_of_windows(plane, x.image, rows, taps_in_image(x, column), x.stride, count,
                        positions + item * x.response + column);
    }
    if (++row == y.response) row = 0, plane += y.image * x.image;
  }
}

template <class T>
Kernel typed_argmax_kernel(std::int64_t planes, const WindowAxis& y, const WindowAxis& x) {
  return {[=](const Launch& launch) {
    parallel_ranges(launch.workers, x.response == 0 ? 0 : planes * y.response, x.response * y.taps * x.taps,
                    [&](std::int64_t first, std::int64_t last, std::byte*) {
                      argmax_of_rows(launch.operand<const T>(0), y, x, first, last, launch.operand<std::int64_t>(1));
                    });
  }};
}

Kernel argmax_kernel(DType dtype, std::int64_t planes, const WindowAxis& y, const WindowAxis& x) {
  return dtype == f32 ? typed_argmax_kernel<float>(planes, y, x) : typed_argmax_kernel<double>(planes, y, x);
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(argmax_kernel);

Kernel window_argmax_kernel(DType dtype, std::int64_t planes, const WindowAxis& height, const WindowAxis& width) {
  return HWY_DYNAMIC_DISPATCH(argmax_kernel)(dtype, planes, height, width);
}

}  // namespace tenon::cpu
#endif
