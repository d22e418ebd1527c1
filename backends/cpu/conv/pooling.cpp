// Finds the maximum of each window, a vector of neighbouring windows at a time.
#include <limits>
#include <utility>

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

// Stores the first `count` of `first + offsets`.
template <class Offsets>
HWY_INLINE void store_positions(std::int64_t first, Offsets offsets, std::int64_t count, std::int64_t* positions) {
  const hn::ScalableTag<std::int64_t> d;
  const auto store = [&](auto wide, std::int64_t from) HWY_ATTR {
    partial_vector::store(d, hn::Add(wide, hn::Set(d, first)), positions + from,
                          std::min<std::int64_t>(count - from, hn::MaxLanes(d)));
  };
  if constexpr (std::same_as<hn::TFromV<Offsets>, std::int64_t>) {
    store(offsets, 0);
  } else {
    const hn::Rebind<std::int32_t, decltype(d)> half;
    store(hn::PromoteTo(d, hn::LowerHalf(half, offsets)), 0);
#if HWY_TARGET != HWY_SCALAR
    if (std::cmp_greater(count, hn::MaxLanes(d)))
      store(hn::PromoteTo(d, hn::UpperHalf(half, offsets)), hn::MaxLanes(d));
#endif
  }
}

template <class Compared, class Vector>
HWY_INLINE auto widened(Vector values) {
  if constexpr (std::same_as<hn::TFromV<Vector>, Compared>) {
    return values;
  } else {
    return hn::PromoteTo(hn::ScalableTag<Compared>{}, values);
  }
}

// As a template's stride: one that is known only at run time.
constexpr int any_stride = 0;

// 0, stride, 2 * stride and so on, for `count` windows. The rest of the vector repeats the last of them.
template <int Stride, class Indices>
HWY_INLINE auto window_starts(Indices indices, std::int64_t stride, std::int64_t count) {
  using Index = hn::TFromD<Indices>;
  const auto window = hn::Iota(indices, 0);
  if constexpr (Stride == any_stride)
    return hn::Mul(hn::Min(window, hn::Set(indices, static_cast<Index>(count - 1))),
                   hn::Set(indices, static_cast<Index>(stride)));
  return Stride == 2 ? hn::Add(window, window) : window;
}

// One tap of each of those windows.
template <int Stride, class D>
HWY_INLINE auto load_taps(D d, const hn::TFromD<D>* first, std::int64_t stride, std::int64_t count) {
  if constexpr (Stride == any_stride)
    return hn::GatherIndex(d, first, window_starts<Stride>(hn::RebindToSigned<D>(), stride, count));
  return Stride == 2 ? partial_vector::load_alternate(d, first, count) : partial_vector::load(d, first, count);
}

// Writes the argmax of `count` windows that lie `stride` apart. Each winner is held as its offset from the first
// window's corner, in an integer as wide as the values are when they are compared.
template <int Stride, class Compared, class T>
HWY_INLINE void argmax_of_windows(const T* plane, std::int64_t width, Taps rows, Taps columns, std::int64_t stride,
                                  std::int64_t count, std::int64_t* positions) {
  const hn::ScalableTag<Compared> d;
  const hn::RebindToSigned<decltype(d)> indices;
  const hn::Rebind<T, decltype(d)> elements;
  const std::int64_t corner = rows.first * width + columns.first;
  auto best = hn::Set(d, -std::numeric_limits<Compared>::infinity());
  auto where = hn::Zero(indices);
  for (std::int64_t row = rows.first; row < rows.end; row += rows.step) {
    for (std::int64_t tap = row * width + columns.first; tap < row * width + columns.end; tap += columns.step) {
      const auto value = widened<Compared>(load_taps<Stride>(elements, plane + tap, stride, count));
      const auto wins = hn::AndNot(hn::Le(value, best), hn::Eq(best, best));  // A NaN wins, and is never beaten.
      const auto offset = hn::Set(indices, static_cast<hwy::MakeSigned<Compared>>(tap - corner));
      best = hn::IfThenElse(wins, value, best);
      where = hn::IfThenElse(hn::RebindMask(indices, wins), offset, where);
    }
  }
  store_positions(corner, hn::Add(where, window_starts<Stride>(indices, stride, count)), count, positions);
}

// Does rows [first, last) of the result, counted over all planes, a column of vectors at a time.
template <int Stride, class Compared, class T>
void argmax_of_rows(const T* image, const WindowAxis y, const WindowAxis x, std::int64_t first, std::int64_t last,
                    std::int64_t* positions) {
  const bool starts_fit = Stride != any_stride || x.image <= std::numeric_limits<hwy::MakeSigned<T>>::max();
  const std::int64_t vector_width = starts_fit ? hn::MaxLanes(hn::ScalableTag<Compared>{}) : 1;
  // Only windows that the padding does not cut can share a vector.
  const std::int64_t room = x.image + x.padding - (x.taps - 1) * x.dilation;
  const std::int64_t first_whole = ceil_div(x.padding, x.stride);
  const std::int64_t end_whole = std::min(x.response, ceil_div(room, x.stride));

  for (std::int64_t column = 0, count = 0; column < x.response; column += count) {
    count = column < first_whole ? 1 : std::clamp<std::int64_t>(end_whole - column, 1, vector_width);
    const Taps columns = taps_in_image(x, column);
    const T* plane = image + first / y.response * y.image * x.image;
    for (std::int64_t item = first, row = first % y.response; item < last; ++item) {
      argmax_of_windows<Stride, Compared>(plane, x.image, taps_in_image(y, row), columns, x.stride, count,
                                          positions + item * x.response + column);
      if (++row == y.response) row = 0, plane += y.image * x.image;
    }
  }
}

template <class Compared, class T>
Kernel typed_argmax_kernel(std::int64_t planes, const WindowAxis& y, const WindowAxis& x) {
  const auto argmax = x.stride == 1   ? argmax_of_rows<1, Compared, T>
                      : x.stride == 2 ? argmax_of_rows<2, Compared, T>
                                      : argmax_of_rows<any_stride, Compared, T>;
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
  if (dtype == f64) return typed_argmax_kernel<double, double>(planes, y, x);
  const bool offsets_are_short = y.image * x.image <= std::numeric_limits<std::int32_t>::max() / 2;
  return offsets_are_short ? typed_argmax_kernel<float, float>(planes, y, x)
                           : typed_argmax_kernel<double, float>(planes, y, x);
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
