// Convolutions over any number of spatial axes, made of the primitive for two.
#pragma once

#include "ops/spatial/slides.hpp"

namespace tenon {

// Both operands have one float dtype, and the slides have the filter's taps.

// Cross-correlation of [batch, in, ...] with [out, in / groups, ...].
Var convolved(const Var& image, const Var& filter, const Slides& slides, const Dim& groups = 1);
// Its transpose, with a filter of [in, out / groups, ...]. The padding is cropped from the result, so a negative one
// adds zeros.
Var transpose_convolved(const Var& image, const Var& filter, const Slides& slides, const Dim& groups = 1);

// The extent of such a result.
inline Dim transposed_extent(const Slide& slide, const Dim& extent) {
  return (extent - 1) * slide.stride + slide.reach() - slide.padding.before - slide.padding.after;
}

}  // namespace tenon
