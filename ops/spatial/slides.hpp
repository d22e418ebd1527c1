// How a window moves along each spatial axis of [batch, channels, ...], for any number of such axes.
#pragma once

#include "ops/spatial/padding.hpp"

namespace tenon {

// The window at place p has its tap t on position  p * stride + t * dilation - padding.before.
struct Slide {
  Dim taps = 1;
  std::int64_t stride = 1, dilation = 1;
  Margin padding = {};

  // From the first tap to the last.
  Dim reach() const { return (taps - 1) * dilation + 1; }
  // How many places the window has. A ShapeError if none.
  Dim places(const Dim& extent) const;
  // Whether the padding before, if it stood at both ends, would give the same places.
  bool is_symmetric(const Dim& extent) const;
  // Each place's first position.
  Var starts(const Dim& extent) const;
  // The position of each tap at each place: [taps, places].
  Var positions(const Dim& extent) const;

  // The padding that gives ceil(extent / stride) places. An odd element goes after.
  Margin same_padding(const Dim& extent) const;
  // With room for one more place, if the last would leave elements unread. No window starts after the image.
  Slide rounded_up() const;
};
using Slides = std::vector<Slide>;

// A ShapeError unless x has the rank for these, and their numbers are in range.
void check_slides(const Slides& slides, const Var& x);
// The extents after the batch and the channels.
inline Shape spatial_shape(const Var& x) { return part_of(x.shape(), 2); }

// What the public options of convolutions and pools share, with a number for each spatial axis.
struct SlideOptions {
  Extents stride, dilation, padding, padding_after;
  bool same;

  Slides slides(const Shape& taps, const Var& image) const;
};

inline Extents per_axis(int size) { return {size}; }
inline Extents per_axis(Pair size) { return {size.height, size.width}; }
inline Extents per_axis(nn::Triple size) { return {size.depth, size.height, size.width}; }

SlideOptions slide_options(const auto& options) {
  return {per_axis(options.stride), per_axis(options.dilation), per_axis(options.padding),
          per_axis(options.padding_after.value_or(options.padding)), options.same};
}

void require_rank(std::string_view what, const Var& x, std::size_t rank);

}  // namespace tenon
