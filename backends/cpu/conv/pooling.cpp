// Finds the maximum of each window, a vector of neighbouring windows at a time.
#include <limits>

#include "backends/cpu/conv/conv_tuning.hpp"
#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/dtypes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/pooling.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/partial_vector-inl.hpp"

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

template <class Vector>
HWY_INLINE auto as_doubles(Vector values) {
  if constexpr (std::same_as<hn::TFromV<Vector>, double>) {
    return values;
  } else {
    return hn::PromoteTo(hn::ScalableTag<double>{}, values);
  }
}

// Writes the argmax of `count` windows that lie `Stride` apart. Values are compared as doubles, so that a vector
// holds as many of them as of positions.
template <int Stride, class T>
HWY_INLINE void argmax_of_windows(const T* plane, std::int64_t width, Taps rows, Taps columns, std::int64_t count,
                                  std::int64_t* positions) {
  const hn::ScalableTag<double> d;
  const hn::RebindToSigned<decltype(d)> indices;
  const hn::Rebind<T, decltype(d)> elements;
  auto best = hn::Set(d, -std::numeric_limits<double>::infinity());
  auto where = hn::Set(indices, rows.first * width + columns.first);
  for (std::int64_t row = rows.first; row < rows.end; row += rows.step) {
    for (std::int64_t tap = row * width + columns.first; tap < row * width + columns.end; tap += columns.step) {
      const auto value = as_doubles(Stride == 2 ? partial_vector::load_alternate(elements, plane + tap, count)
                                                : partial_vector::load(elements, plane + tap, count));
      const auto wins = hn::AndNot(hn::Le(value, best), hn::Eq(best, best));  // A NaN wins, and is never beaten.
      best = hn::IfThenElse(wins, value, best);
      where = hn::IfThenElse(hn::RebindMask(indices, wins), hn::Set(indices, tap), where);
    }
  }
  const auto window = hn::Iota(indices, 0);
  partial_vector::store(indices, hn::Add(where, Stride == 2 ? hn::Add(window, window) : window), positions, count);
}

// Does rows [first, last) of the result, counted over all planes, a column of vectors at a time.
template <int Stride, class T>
void argmax_of_rows(const T* image, const WindowAxis y, const WindowAxis x, std::int64_t first, std::int64_t last,
                    std::int64_t* positions) {
  const std::int64_t vector_width = x.stride == Stride ? hn::MaxLanes(hn::ScalableTag<double>{}) : 1;
  // Only windows that the padding does not cut can share a vector.
  const std::int64_t room = x.image + x.padding - (x.taps - 1) * x.dilation;
  const std::int64_t first_whole = ceil_div(x.padding, x.stride);
  const std::int64_t end_whole = std::min(x.response, ceil_div(room, x.stride));

  for (std::int64_t column = 0, count = 0; column < x.response; column += count) {
    count = column < first_whole ? 1 : std::clamp<std::int64_t>(end_whole - column, 1, vector_width);
    const Taps columns = taps_in_image(x, column);
    const T* plane = image + first / y.response * y.image * x.image;
    for (std::int64_t item = first, row = first % y.response; item < last; ++item) {
      argmax_of_windows<Stride>(plane, x.image, taps_in_image(y, row), columns, count,
                                positions + item * x.response + column);
      if (++row == y.response) row = 0, plane += y.image * x.image;
    }
  }
}

template <class T>
Kernel typed_argmax_kernel(std::int64_t planes, const WindowAxis& y, const WindowAxis& x) {
  const auto argmax = x.stride == 2 ? argmax_of_rows<2, T> : argmax_of_rows<1, T>;
  const std::int64_t rows = x.response == 0 ? 0 : planes * y.response;
  const std::int64_t band = std::max(tuning::pooled_elements / (x.image * y.stride + 1), tuning::least_pooled_rows);
  return {[=](const Launch& launch) {
    const auto do_rows = [&](std::int64_t first, std::int64_t last, std::byte*) {
      for (std::int64_t row = first; row < last; row += band)
        argmax(launch.operand<const T>(0), y, x, row, std::min(row + band, last), launch.operand<std::int64_t>(1));
    };
    parallel_ranges(launch.workers, rows, x.response * y.taps * x.taps, do_rows);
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
