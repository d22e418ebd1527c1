#include "graph/view.hpp"

#include <algorithm>

namespace tenon {

View View::dense(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = shape[axis - 1] == 0 ? strides[axis - 1] : strides[axis - 1] * shape[axis - 1];
  return {0, std::move(strides)};
}

bool View::is_dense(const Shape& shape) const {
  if (std::ranges::count(shape, Dim(0)) > 0) return true;
  Dim expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; expected = expected * shape[axis])
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  return true;
}

std::optional<View> View::reshaped(const Shape& shape, const Shape& new_shape) const {
  View result{offset, dense(new_shape).strides};
  if (is_dense(shape)) return result;
  // Each run of evenly spaced elements must be cut exactly into new axes.
  const MergedAxes runs(shape, {strides}, 0);
  std::size_t axis = new_shape.size();
  for (std::size_t run = runs.extents.size(); run-- > 0;)
    for (Dim covered = 1; covered != runs.extents[run]; covered = covered * new_shape[axis]) {
      if (axis == 0) return std::nullopt;
      result.strides[--axis] = covered * runs.strides[0][run];
    }
  return result;
}

Dim View::position_of(const Extents& index) const {
  Dim position = offset;
  for (std::size_t axis = 0; axis < index.size(); ++axis)
    if (index[axis] != 0) position = position + strides[axis] * index[axis];
  return position;
}

MergedAxes::MergedAxes(const Shape& shape, const std::vector<Shape>& array_strides, std::size_t min_rank)
    : strides(array_strides.size()) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const auto runs_on = [&](const Shape& merged, const Shape& own) {
      return merged.back() == own[axis] * shape[axis];
    };
    if (extents.empty() || !std::ranges::equal(strides, array_strides, runs_on)) {
      extents.emplace_back(1);
      for (Shape& of_array : strides) of_array.emplace_back(0);
    }
    extents.back() = extents.back() * shape[axis];
    for (std::size_t i = 0; i < strides.size(); ++i) strides[i].back() = array_strides[i][axis];
  }
  const std::size_t missing = min_rank - std::min(min_rank, extents.size());
  extents.insert(extents.begin(), missing, 1);
  for (Shape& of_array : strides) of_array.insert(of_array.begin(), missing, 0);
}

}  // namespace tenon
