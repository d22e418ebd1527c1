// Lists of positions in a sketch, by which most rules move or merge its elements.
#pragma once

#include "autodiff/sparsity/sketch.hpp"
#include "ops/build.hpp"

namespace tenon::sparsity {

using Positions = std::vector<std::size_t>;

// Those of a view's elements, in row-major order.
Positions positions_of(const Extents& extents, const Extents& strides, std::int64_t offset = 0);
// The same. Nothing if the view has a name in it, or moves along a named axis.
std::optional<Positions> positions_in_view(const Shape& shape, const View& view);
// How the sketch of a value of this shape lies. A named axis has stride 0.
View sketched_view(const Shape& shape);

// The shape that is left once some axes are merged, each to one position.
struct Merging {
  Merging(const Shape& shape, const AxisList& merged_axes);
  // For each element of the whole, its position in what is left.
  Positions positions() const { return positions_of(extents, strides); }

  Extents extents;  // Of the whole.
  Extents strides;  // Of what is left, with 0 for each merged axis.
  std::size_t count;
};

// y[i] = x[positions[i]]
Sketch picked_from(const Sketch& x, const Positions& positions, Sets& sets);
// y[positions[i]] += x[i], from `count` zeros.
Sketch added_into(const Sketch& x, const Positions& positions, std::size_t count, Sets& sets);
// What such a sum adds.
std::vector<Sketch::Entry> entries_of(const Sketch& x, const Positions& positions, Sets& sets);

}  // namespace tenon::sparsity
