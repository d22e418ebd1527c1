#include "core/strides.hpp"

#include <fmt/core.h>
#include <tenon/error.hpp>

#include <algorithm>

namespace tenon {

std::string str(const Extents& extents) {
  std::string text;
  for (const std::int64_t extent : extents) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

std::string place_of(std::size_t position, const Extents& shape) {
  Extents index(shape.size());
  auto rest = static_cast<std::int64_t>(position);
  for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) index[axis] = rest % shape[axis];
  return shape.empty() ? "" : " at " + str(index);
}

std::int64_t count_of(std::span<const std::int64_t> extents) {
  const auto shape = [&] { return str(Extents(extents.begin(), extents.end())); };
  if (extents.size() > max_rank)
    throw LimitError(fmt::format("a rank of {} is over the limit of {}", extents.size(), max_rank));
  // The limit holds for empty shapes too, whose strides must not overflow either.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : extents) {
    if (extent < 0) throw ShapeError(fmt::format("the shape {} has a negative extent", shape()));
    empty |= extent == 0;
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count) || count > max_elements)
      throw LimitError(fmt::format("the shape {} is over the limit of 2^56 elements", shape()));
  }
  return empty ? 0 : count;
}

Extents dense_strides(const Extents& extents) {
  Extents strides(extents.size(), 1);
  for (std::size_t axis = extents.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * std::max<std::int64_t>(extents[axis - 1], 1);
  return strides;
}

bool is_dense(const Extents& extents, const Extents& strides) {
  if (std::ranges::count(extents, 0) > 0) return true;
  std::int64_t expected = 1;
  for (std::size_t axis = extents.size(); axis-- > 0; expected *= extents[axis])
    if (extents[axis] != 1 && strides[axis] != expected) return false;
  return true;
}

Tensor as_dense(const Tensor& tensor) { return is_dense(tensor.shape(), tensor.strides()) ? tensor : tensor.clone(); }

std::optional<Extents> reshaped_strides(const Extents& extents, const Extents& strides, const Extents& new_extents) {
  Extents result = dense_strides(new_extents);
  if (is_dense(extents, strides)) return result;
  // Each run of evenly spaced elements must be cut exactly into new axes.
  const Walk runs(extents, {strides}, 0);
  std::size_t axis = new_extents.size();
  for (std::size_t run = runs.extents.size(); run-- > 0;) {
    std::int64_t covered = 1;
    while (covered < runs.extents[run]) {
      result[--axis] = covered * runs.strides[0][run];
      covered *= new_extents[axis];
    }
    if (covered != runs.extents[run]) return std::nullopt;
  }
  return result;
}

void for_each_index(const Extents& extents, FunctionRef<void(const Extents&)> visit) {
  Extents index(extents.size(), 0);
  for (std::int64_t left = count_of(extents); left > 0; --left) {
    visit(index);
    for (std::size_t axis = index.size(); axis-- > 0; index[axis] = 0)
      if (++index[axis] < extents[axis]) break;
  }
}

Walk::Walk(const Extents& shape, const std::vector<Extents>& array_strides, std::size_t min_rank)
    : strides(array_strides.size()) {
  extents.reserve(std::max(shape.size(), min_rank));
  for (Extents& of_array : strides) of_array.reserve(extents.capacity());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool merges = !extents.empty();
    for (std::size_t i = 0; merges && i < strides.size(); ++i)
      merges = strides[i].back() == array_strides[i][axis] * shape[axis];
    if (!merges) {
      extents.push_back(1);
      for (Extents& of_array : strides) of_array.push_back(0);
    }
    extents.back() *= shape[axis];
    for (std::size_t i = 0; i < strides.size(); ++i) strides[i].back() = array_strides[i][axis];
  }
  const std::size_t missing = min_rank - std::min(min_rank, extents.size());
  extents.insert(extents.begin(), missing, 1);
  for (Extents& of_array : strides) of_array.insert(of_array.begin(), missing, 0);
}

}  // namespace tenon
