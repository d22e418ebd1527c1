// A box is pooled in passes: its last two axes together on a tuned kernel, and then each earlier one. A maximum that
// is first in its row, and then first among the rows, is the first in row-major order.
//
// Windows that the tuned search lacks, the dilated and the uneven, are listed in a table of positions.
#include "ops/spatial/pools.hpp"

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/spatial/convolutions.hpp"
#include "ops/spatial/resampling.hpp"

namespace tenon {
namespace {

using nn::Maxima;

Slides checked_slides(const Pooling& pooling, const Var& image) {
  check_slides(pooling.slides, image);
  Slides slides;
  for (const Slide& slide : pooling.slides) {
    for (const Dim& width : {slide.padding.before, slide.padding.after}) {
      if (is_negative(width)) fail<ShapeError>("the padding must be at least 0, but is {}", str(width));
      if (is_nonnegative(width - slide.reach()))
        fail<ShapeError>("a padding of {} would fill a whole window, which spans {}", str(width), str(slide.reach()));
    }
    slides.push_back(pooling.ceil_mode ? slide.rounded_up() : slide);
  }
  return slides;
}

// One axis of x as an axis of a batch of planes, with all later axes as the other.
struct AxisInPlanes {
  Var planes;
  Slides slides;
  Dim inner;  // The elements in those later axes.

  AxisInPlanes(const Var& x, int axis, const Slide& slide)
      : inner(product_of(part_of(x.shape(), static_cast<std::size_t>(axis) + 1))) {
    const Dim outer = product_of(part_of(x.shape(), 0, static_cast<std::size_t>(axis)));
    // The kernels' vectors run along rows.
    planes = reshaped(x, inner == 1 ? Shape{outer, 1, 1, x.dim(axis)} : Shape{outer, 1, x.dim(axis), inner});
    slides = inner == 1 ? Slides{Slide{}, slide} : Slides{slide, Slide{}};
  }
};

// [planes, 1, H, W], and back.
Var as_planes(const Var& x) {
  return reshaped(x, {product_of(part_of(x.shape(), 0, x.shape().size() - 2)), 1, x.dim(-2), x.dim(-1)});
}
Var from_planes(const Var& planes, const Var& x) {
  return reshaped(planes, joined(part_of(x.shape(), 0, x.shape().size() - 2), spatial_shape(planes)));
}

Var lowest_of(const Var& x) { return full(x.dtype() == boolean ? 0.0 : -infinity, {x.dtype(), {}}); }

// ---- Maxima ----

// For an operand of rank 4, and slides with no dilation.
Maxima plane_maxima(const Var& x, const Slides& slides) {
  WindowArgmax search{{}, {{}, {}, {1, 1}}};
  Margins written;
  for (const int axis : {0, 1}) {
    const Slide& slide = at(slides, axis);
    const std::int64_t taps = extent_of(slide.taps);
    const bool suffices = slide.is_symmetric(x.dim(axis + 2)) && 2 * extent_of(slide.padding.before) <= taps;
    search.taps.push_back(taps);
    search.sliding.stride.push_back(slide.stride);
    search.sliding.padding.push_back(suffices ? extent_of(slide.padding.before) : 0);
    written.push_back(suffices ? Margin{} : slide.padding);
  }
  const Var image = padded(x, written, lowest_of(x));
  const Var chosen =
      emit(search, {is_float(x.dtype()) ? image : padded(as_dtype(x, f64), written, *Operand(-infinity))});
  const auto as_rows = [](const Var& y) { return reshaped(y, {y.dim(0) * y.dim(1), y.dim(2) * y.dim(3)}); };
  const Var rows = as_rows(image);
  const Var values = reshaped(gathered_along(rows, as_rows(chosen), 1), chosen.shape());
  if (image.is(x)) return {values, chosen};

  // Written padding is chosen only as the first tap of a window that is all -inf.
  const Var row = maximum(floor_divide(chosen, image.dim(3)) - written[0].before, 0);
  return {values, row * x.dim(3) + maximum(mod(chosen, image.dim(3)) - written[1].before, 0)};
}

// `table` is [taps, places], and ascends along the taps. The indices are along the axis.
Maxima listed_maxima(const Var& x, int axis, const Var& table) {
  const Var candidates = taken_along(x, axis, table);
  const Var tap = emit(ArgReduce{Combine::max, axis}, {candidates}, Typing::strong);
  const Var position = gathered_along(expanded(aligned_with(table, x, axis), candidates.shape()), tap, axis);
  return {squeeze(gathered_along(candidates, tap, axis), axis), squeeze(position, axis)};
}

Maxima dilated_maxima(const Var& x, int axis, const Slide& slide) {
  // A tap in the padding repeats the window's nearest tap in the image.
  const Dim last = x.dim(axis) - 1;
  const Var starts = slide.starts(x.dim(axis));
  const Var first_inside = mod(starts, slide.dilation), last_inside = last - mod(last - starts, slide.dilation);
  const Var table = minimum(maximum(slide.positions(x.dim(axis)), first_inside), last_inside);
  Maxima found = listed_maxima(x, axis, maximum(table, 0));
  if (slide.padding != Margin{} && !is_nonnegative(x.dim(axis) - slide.dilation))  // Then taps can straddle the image.
    found.values = where(aligned_with(first_inside <= last, x, axis), found.values, lowest_of(x));
  return found;
}

Maxima axis_maxima(const Var& x, int axis, const Slide& slide) {
  if (slide.dilation != 1) return dilated_maxima(x, axis, slide);
  const AxisInPlanes view(x, axis, slide);
  const Maxima found = plane_maxima(view.planes, view.slides);
  const Shape shape = with_item(x.shape(), axis, slide.places(x.dim(axis)));
  return {reshaped(found.values, shape), reshaped(floor_divide(found.indices, view.inner), shape)};
}

// ---- Sums ----

Var plane_sums(const Var& planes, const Slides& slides) {
  return convolved(planes, full(1.0, {planes.dtype(), {1, 1, slides[0].taps, slides[1].taps}}), slides);
}

// How many taps of each place lie in [low, high).
Var taps_within(const Slide& slide, const Dim& extent, const Dim& low, const Dim& high) {
  const Var starts = slide.starts(extent);
  const auto taps_before = [&](const Dim& end) {
    return clip(-floor_divide(starts - end, slide.dilation), 0, slide.taps);
  };
  return taps_before(high) - taps_before(low);
}

// ---- Adaptive windows ----

// Window i is [floor(i * extent / count), ceil((i + 1) * extent / count)).
struct EvenWindows {
  Var positions;  // [taps, count]. Those of a short window run on past its end.
  Var lasts, lengths;

  EvenWindows(const Dim& extent, const Dim& count) {
    const Var window = emit(Iota{count}), firsts = floor_divide(window * extent, count);
    lasts = floor_divide((window + 1) * extent - 1, count);
    lengths = lasts - firsts + 1;
    const Dim longest = floor_quotient(extent - 1, max_of(count, 1)) + 2;
    positions = positions_along({longest, 1}, 0) + firsts;
  }
  // Fails at the call if a named extent is 0.
  Var table(const Dim& extent) const { return checked_positions(minimum(positions, lasts), extent, false); }
};

// Slides for the last axes, if each size divides its extent.
std::optional<Pooling> as_tiles(const Var& image, const Shape& size) {
  Pooling tiles{Slides(spatial_shape(image).size() - size.size())};
  for (const int axis : axis_range(-static_cast<int>(size.size()), 0)) {
    const Dim& count = *(size.end() + axis);
    const Dim taps = floor_quotient(image.dim(axis), count);
    if (!taps.known() || taps * count != image.dim(axis)) return std::nullopt;
    tiles.slides.push_back({taps, extent_of(taps)});
  }
  return tiles;
}

}  // namespace

Maxima window_maxima(const Var& image, const Pooling& pooling) {
  // Integers are compared as f64, which cannot hold every i64.
  if (image.dtype() == i64) fail<TypeError>("it does not exist for i64; cast the image to i32 or f64");
  Slides slides = checked_slides(pooling, image);
  Maxima found{image, {}};
  if (slides.size() >= 2 && slides.back().dilation == 1 && slides[slides.size() - 2].dilation == 1) {
    const Maxima of_planes =
        plane_maxima(image.rank() == 4 ? image : as_planes(image), part_of(slides, slides.size() - 2));
    found = {from_planes(of_planes.values, image), from_planes(of_planes.indices, image)};
    slides.resize(slides.size() - 2);
  }
  for (; !slides.empty(); slides.pop_back()) {
    const int axis = static_cast<int>(slides.size()) + 1;
    const auto [values, along_axis] = axis_maxima(found.values, axis, slides.back());
    const Dim step = product_of(part_of(image.shape(), slides.size() + 2));
    found = {values,
             is_set(found.indices) ? along_axis * step + gathered_along(found.indices, along_axis, axis) : along_axis};
  }
  return found;
}

Var window_sums(const Var& image, const Pooling& pooling) {
  Slides slides = checked_slides(pooling, image);
  Var totals = image;
  if (slides.size() >= 2) {
    totals = from_planes(plane_sums(as_planes(image), part_of(slides, slides.size() - 2)), image);
    slides.resize(slides.size() - 2);
  }
  for (; !slides.empty(); slides.pop_back()) {
    const int axis = static_cast<int>(slides.size()) + 1;
    const AxisInPlanes view(totals, axis, slides.back());
    totals = reshaped(plane_sums(view.planes, view.slides),
                      with_item(totals.shape(), axis, slides.back().places(image.dim(axis))));
  }
  return totals;
}

Var window_means(const Var& image, const Pooling& pooling, bool counts_padding) {
  const Var totals = window_sums(image, pooling);
  const Slides slides = checked_slides(pooling, image);
  Dim whole_windows = 1;  // Taps on the axes where every window counts them all.
  Var cut_windows;
  for (int axis = 2; axis < image.rank(); ++axis) {
    const Slide& slide = at(slides, axis - 2);
    const Margin counted = counts_padding ? at(pooling.slides, axis - 2).padding : Margin{};
    if (counted == slide.padding) {
      whole_windows = whole_windows * slide.taps;
      continue;
    }
    const Dim extent = image.dim(axis);
    const Var taps = aligned_with(taps_within(slide, extent, 0 - counted.before, extent + counted.after), image, axis);
    cut_windows = is_set(cut_windows) ? cut_windows * taps : taps;
  }
  return is_set(cut_windows) ? totals / (cut_windows * whole_windows) : totals / extent_of(whole_windows);
}

Var adaptive_maxima(const Var& image, const Shape& size) {
  if (const std::optional<Pooling> tiles = as_tiles(image, size); tiles && image.dtype() != i64)
    return window_maxima(image, *tiles).values;
  Var values = image;
  for (int axis = image.rank() - 1; axis >= image.rank() - std::ssize(size); --axis) {
    const Dim &extent = image.dim(axis), &count = *(size.end() - (image.rank() - axis));
    values = count == 1 ? gathered_along(values, emit(ArgReduce{Combine::max, axis}, {values}, Typing::strong), axis)
                        : listed_maxima(values, axis, EvenWindows(extent, count).table(extent)).values;
  }
  return values;
}

Var adaptive_means(const Var& image, const Shape& size) {
  const int first = image.rank() - static_cast<int>(size.size());
  if (product_of(size) == 1) return mean(image, axis_range(first, image.rank()), keepdims);
  if (const std::optional<Pooling> tiles = as_tiles(image, size)) return window_means(image, *tiles, true);
  Var means = image;
  for (int axis = first; axis < image.rank(); ++axis) {
    const EvenWindows windows(image.dim(axis), at(size, axis - first));
    const Var weights = as_dtype(windows.positions <= windows.lasts, f64) / windows.lengths;
    means = blended(means, axis, windows.table(image.dim(axis)), weights);
  }
  return means;
}

}  // namespace tenon
