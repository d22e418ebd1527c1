// Formulas that several of ONNX's ops share.
#pragma once

#include <tenon/nn.hpp>

#include "ops/build.hpp"

namespace tenon::onnx {

inline Var thresholded_relu(const Var& x, double threshold) { return where(x > threshold, x, 0); }
inline Var hard_sigmoid(const Var& x, double slope, double offset) { return clip(slope * x + offset, 0, 1); }
inline Var softsign(const Var& x) { return x / (1 + abs(x)); }

// As a matrix whose rows are the axes before `axis`.
inline Var flattened_at(const Var& x, int axis) {
  const auto rows = static_cast<std::size_t>(axis);
  return reshaped(x, {product_of(part_of(x.shape(), 0, rows)), product_of(part_of(x.shape(), rows))});
}

// ONNX's casts between integers drop the high bits, where Tenon's saturate.
inline Var wrapped_to(const Var& x, DType dtype) {
  if (!is_integer(x.dtype()) || !is_integer(dtype) || dtype >= x.dtype()) return as_dtype(x, dtype);
  constexpr std::int64_t half_of_i32 = std::int64_t{1} << 31;
  return as_dtype(dtype == u8 ? x & 0xFF : ((x + half_of_i32) & (2 * half_of_i32 - 1)) - half_of_i32, dtype);
}

}  // namespace tenon::onnx
