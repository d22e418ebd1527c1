// Sparse derivatives as Eigen's sparse matrices. It needs Eigen 3.4, so tenon.hpp leaves it out.
#pragma once

#include <tenon/error.hpp>
#include <tenon/sparsity.hpp>

#include <Eigen/SparseCore>
#include <algorithm>
#include <limits>

namespace tenon {

/// A copy of what a call gave for `SparseDerivative::values`. Entries that are 0 are stored too, so the structure is
/// the same at every point and a solver need analyse it only once.
template <Number T = double, int Order = Eigen::ColMajor, class Index = int>
Eigen::SparseMatrix<T, Order, Index> to_eigen(const SparsityPattern& pattern, const Tensor& values) {
  const std::int64_t count = std::ssize(pattern.rows);
  if (values.shape() != Extents{count} || std::ssize(pattern.columns) != count)
    throw ShapeError("to_eigen: the pattern has " + std::to_string(count) +
                     " entries, and there must be a column and a value for each, in a vector");
  if (std::max({count, pattern.row_count, pattern.column_count}) > std::numeric_limits<Index>::max())
    throw LimitError("to_eigen: the matrix is too large for its type of index");

  const std::vector<T> numbers = values.to_vector<T>();
  std::vector<Eigen::Triplet<T, Index>> entries;
  entries.reserve(numbers.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const std::int64_t row = pattern.rows[i], column = pattern.columns[i];
    if (row < 0 || row >= pattern.row_count || column < 0 || column >= pattern.column_count)
      throw IndexError("to_eigen: entry " + std::to_string(i) + " of the pattern lies outside the matrix");
    entries.emplace_back(static_cast<Index>(row), static_cast<Index>(column), numbers[i]);
  }
  Eigen::SparseMatrix<T, Order, Index> matrix(pattern.row_count, pattern.column_count);
  matrix.setFromTriplets(entries.begin(), entries.end());
  return matrix;
}

}  // namespace tenon
