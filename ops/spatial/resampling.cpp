#include "ops/spatial/resampling.hpp"

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"
#include "ops/spatial/padding.hpp"

namespace tenon {
namespace {

// The check can fail only where a named extent is 0.
Var nearest_inside(const Var& coordinates, const Dim& extent) {
  if (extent == 0) fail<ShapeError>("an empty axis cannot be resized");
  const Var positions = clip(as_dtype(coordinates, i64), 0, extent - 1);
  return extent.known() ? positions : checked_positions(positions, extent, false);
}

}  // namespace

Var blended(const Var& x, int axis, const Var& positions, const Var& weights) {
  const Var scales = aligned_with(promoted_to(weights, {x.dtype(), weights.shape()}), x, axis);
  const Var terms = where(gate(scales != 0), taken_along(x, axis, positions) * scales, 0);
  return squeeze(reduced(Combine::sum, terms, {axis}), axis);
}

Var Spacing::times(const Var& count) const { return as_dtype(count, f64) * elements / samples; }

Var samples_from_first(const Dim& count, const Spacing& spacing) { return spacing.times(emit(Iota{count})); }

Var centred_samples(const Dim& count, const Spacing& spacing) {
  return spacing.times(as_dtype(emit(Iota{count}), f64) + 0.5) - 0.5;
}

Spacing corner_to_corner(const Dim& extent, const Dim& count) {
  // One sample has no spacing.
  return {(extent - 1) * min_of(count - 1, 1), max_of(count - 1, 1)};
}

Var Interpolant::weights(const Var& distances) const {
  const Var d = abs(distances);
  if (!cubic_slope) return maximum(1 - d, 0);
  const double a = *cubic_slope;
  return where(d <= 1, (d - 1) * (((a + 2) * d - 1) * d - 1), where(d < 2, a * (d - 1) * square(d - 2), 0));
}

Var interpolated(const Var& x, int axis, const Var& coordinates, const Interpolant& interpolant,
                 const Spacing& antialias) {
  const Dim extent = x.dim(axis), samples = max_of(antialias.samples, 1);
  const Dim elements = max_of(antialias.elements, samples);
  const Dim radius = floor_quotient(interpolant.radius() * elements - 1, samples) + 1;
  const Var taps = floor(coordinates) + (positions_along({2 * radius, 1}, 0) - (radius - 1));

  const bool is_widened = elements != samples;
  const Var distances = taps - coordinates;
  Var weights = interpolant.weights(is_widened ? distances * samples / elements : distances);
  if (interpolant.drops_outside) weights = where((taps >= 0) & (taps < extent), weights, 0);
  if (is_widened || interpolant.drops_outside) {
    const Var total = sum(weights, 0);
    weights = weights / where(total == 0, 1, total);
  }
  return blended(x, axis, nearest_inside(taps, extent), weights);
}

Var picked_at(const Var& x, int axis, const Var& coordinates) {
  return taken_along(x, axis, nearest_inside(coordinates, x.dim(axis)));
}

// Early axes move whole rows, so the late ones are done while the value is at its smallest.
AxisList resizing_order(const Var& x, const Shape& shape) {
  AxisList shrinking, growing;
  for (int axis = 0; axis < x.rank(); ++axis)
    (estimate(at(shape, axis)) < estimate(x.dim(axis)) ? shrinking : growing).push_back(axis);
  std::ranges::reverse(growing);
  return joined(shrinking, growing);
}

}  // namespace tenon
