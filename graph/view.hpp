// Where a value's elements lie in a buffer. This is core/strides.hpp for extents that may hold sizes, so an answer of
// "no" means only that it is not so for every call.
#pragma once

#include "graph/dims.hpp"

namespace tenon {

struct View {
  Dim offset = 0;
  Shape strides;

  static View dense(const Shape& shape);
  bool is_dense(const Shape& shape) const;
  // The same elements in a new shape, if strides can show them so.
  std::optional<View> reshaped(const Shape& shape, const Shape& new_shape) const;
  Dim position_of(const Extents& index) const;
};

// Arrays of one shape, with the axes merged that all of them can walk as one. Axes of extent 1 are added in front until
// there are `min_rank`.
struct MergedAxes {
  MergedAxes(const Shape& shape, const std::vector<Shape>& array_strides, std::size_t min_rank);

  Shape extents;
  std::vector<Shape> strides;
};

}  // namespace tenon
