// Scalar functions on elements that may hold named extents. Each gives nothing unless it is sure.
#pragma once

#include "graph/dims.hpp"
#include "ops/scalar/scalar_math.hpp"

namespace tenon::onnx {

// An element as a fraction, since exporters scale extents in floats: floor(n * 0.5). A boolean is 0 or 1.
struct Exact {
  Dim numerator;
  std::int64_t denominator = 1;
};
// In row-major order, with nothing for those that are unknown.
using ExactList = std::vector<std::optional<Exact>>;

std::optional<Exact> exact_from(double number);
// `dtype` is that of the operands. For a function of one operand, `b` is ignored.
std::optional<Exact> exactly(Fn fn, DType dtype, const std::optional<Exact>& a, const std::optional<Exact>& b);
std::optional<Exact> exact_cast(const std::optional<Exact>& a, DType to);

// Stands for an integer that only a call will give, so that (i + 4) - i still folds. Each key has its own.
Exact datum(std::uint64_t key, std::size_t element);
bool holds_data(const Dim& dim);

}  // namespace tenon::onnx
