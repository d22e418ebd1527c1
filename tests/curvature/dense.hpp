// Operators as dense matrices, to hold against each other.
#pragma once

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {

inline Var weights(const Extents& shape, int seed) { return shared(noise(shape, seed, 0.7, f64)); }
inline Tensor data(const Extents& shape, int seed = 9) { return noise(shape, seed, 1, f64); }

inline Tensor dense(const curvature::Operator& a) {
  Tensors unit;
  for (const TensorType& type : a.types()) unit.push_back(eval(zeros(type.shape, f64)));
  Numbers all;
  std::int64_t size = 0;
  for (const Tensor& part : unit)
    for (double& element : part.data<double>()) {
      element = 1;
      for (const Tensor& column : a(unit)) std::ranges::copy(column.to_vector<double>(), std::back_inserter(all));
      element = 0;
      ++size;
    }
  return Tensor::from(all, {size, size});
}

// The square block of a matrix that starts at `first`.
inline Tensor block(const Tensor& matrix, std::int64_t first, std::int64_t size) {
  return matrix.slice(0, first, first + size).slice(1, first, first + size);
}

}  // namespace tenon::testing
