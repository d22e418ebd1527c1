// Arithmetic on extents and strides.
#pragma once

#include <tenon/tensor.hpp>

#include <optional>
#include <span>
#include <string>

#include "core/function_ref.hpp"

namespace tenon {

inline constexpr std::size_t max_rank = 32;
// Leaves room to count bytes in 64 bits.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 56;

std::string str(const Extents& extents);

// For messages: " at [1, 2]" for a row-major position, and nothing for a scalar.
std::string place_of(std::size_t position, const Extents& shape);

// Throws for a negative extent, or beyond the limits above.
std::int64_t count_of(std::span<const std::int64_t> extents);

Extents dense_strides(const Extents& extents);
bool is_dense(const Extents& extents, const Extents& strides);
// The tensor itself if it is dense, and otherwise a copy.
Tensor as_dense(const Tensor& tensor);

// The strides that show the same elements in a new shape, if there are any.
std::optional<Extents> reshaped_strides(const Extents& extents, const Extents& strides, const Extents& new_extents);

// In row-major order. For code that may be slow.
void for_each_index(const Extents& extents, FunctionRef<void(const Extents&)> visit);

// Arrays of one shape, walked together in row-major order. Axes that can be walked as one are merged, and axes of
// extent 1 are added in front until there are `min_rank`.
struct Walk {
  Walk(const Extents& shape, const std::vector<Extents>& array_strides, std::size_t min_rank);

  // Of one array, at a row-major position among the first `axes` axes.
  std::int64_t offset(std::size_t array, std::int64_t position, std::size_t axes) const {
    if (axes == 0) return 0;
    std::int64_t total = 0;
    for (std::size_t axis = axes - 1; axis > 0; --axis) {
      total += position % extents[axis] * strides[array][axis];
      position /= extents[axis];
    }
    return total + position * strides[array][0];
  }

  Extents extents;
  std::vector<Extents> strides;
};

}  // namespace tenon
