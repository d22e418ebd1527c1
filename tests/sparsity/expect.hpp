// Holds sparse derivatives against dense ones.
#pragma once

#include <algorithm>

#include "support/check.hpp"

namespace tenon::testing {

inline Tensor as_matrix(const SparsityPattern& pattern, const Tensor& values) {
  const Tensor matrix = Tensor::zeros({pattern.row_count, pattern.column_count}, f64);
  const Numbers numbers = values.to_vector<double>();
  for (std::size_t i = 0; i < numbers.size(); ++i)
    matrix.data<double>()[static_cast<std::size_t>(pattern.rows.at(i) * pattern.column_count + pattern.columns.at(i))] =
        numbers[i];
  return matrix;
}

// Returns how many entries of the pattern are zeros of the dense matrix.
inline std::int64_t expect_matrix(const SparseDerivative& sparse, const Var& dense, double tolerance = 1e-11,
                                  Location where = Location::current()) {
  const Tensors both = values_of({sparse.values, dense});
  const SparsityPattern& pattern = sparse.pattern;
  EXPECT_EQ(both[0].shape(), Extents{std::ssize(pattern.rows)});
  const Tensor expected = both[1].astype(f64).reshape({pattern.row_count, pattern.column_count});
  expect_close(as_matrix(pattern, both[0]), expected, tolerance, where);
  return both[0].size() - std::ranges::count_if(expected.to_vector<double>(), [](double e) { return e != 0; });
}

}  // namespace tenon::testing
