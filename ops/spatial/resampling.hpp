// Reading an axis between its elements.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// y[..., p, ...] = the sum over t of weights[t, p] * x[..., positions[t, p], ...]. An element of weight 0 is not read.
Var blended(const Var& x, int axis, const Var& positions, const Var& weights);

// A distance between samples, in elements. As a ratio it puts a sample exactly on an element wherever one belongs.
struct Spacing {
  Dim elements = 1, samples = 1;

  // In f64.
  Var times(const Var& count) const;
};

// Where `count` samples lie, as f64 coordinates in which element i is at i.
// The first sample is on the first element.
Var samples_from_first(const Dim& count, const Spacing& spacing);
// Samples and elements are the middles of cells, and the first two cells start together.
Var centred_samples(const Dim& count, const Spacing& spacing);
// The spacing that takes the last of `samples_from_first` to the last element.
Spacing corner_to_corner(const Dim& extent, const Dim& count);

// What an element weighs in a sample, by its distance.
struct Interpolant {
  // The slope at distance 1 of Keys's cubic. Without one it is linear.
  std::optional<double> cubic_slope = {};
  // Leaves out elements beyond the ends, which otherwise repeat the edge.
  bool drops_outside = false;

  int radius() const { return cubic_slope ? 2 : 1; }
  Var weights(const Var& distances) const;
};

// x at these coordinates along an axis. If samples are further apart than elements, `antialias` widens the
// interpolant to match.
Var interpolated(const Var& x, int axis, const Var& coordinates, const Interpolant& interpolant,
                 const Spacing& antialias = {});
// The same, at coordinates that are whole numbers. It takes any dtype.
Var picked_at(const Var& x, int axis, const Var& coordinates);

// The axes of x in the order in which it is quickest to bring them to this shape.
AxisList resizing_order(const Var& x, const Shape& shape);

}  // namespace tenon
