// The work on blocks of matrices that factorisations are made of, shared among workers.
//
// Each element's sums have an order that follows from the shapes alone. So blocks are cut to fit the number of workers,
// and no bit of a result depends on it. Every matrix here has contiguous rows or contiguous columns.
#pragma once

#include "backends/cpu/linalg/routines.hpp"
#include "backends/cpu/parallel.hpp"

namespace tenon::cpu::linalg {

// C -= A B.
template <class T>
struct Update {
  Matrix<T> c;
  Matrix<const T> a, b;
  std::int64_t rows, columns, depth;
  bool lower = false;  // Only C's lower triangle is wanted, and the rest may become garbage. Its rows are contiguous.
};

template <class T>
struct Blocks {
  const GemmTiles<T>& tiles;
  const Routines<T>& routines;
  Workers workers;

  // For matrices with at most so many rows, and right sides with at most so many columns.
  std::int64_t worker_scratch_bytes(std::int64_t size, std::int64_t columns) const;
  // For use inside a task.
  Blocks<T> alone(std::byte* scratch) const { return {tiles, routines, {1, scratch}}; }

  void subtract(const Update<T>& update) const;
  // B becomes T^-1 B.
  void solve(const Triangle<T>& t, const Matrix<T>& b, std::int64_t columns) const;
  // `to` has contiguous rows, in these three.
  void copy(const Matrix<const T>& from, const Matrix<T>& to, std::int64_t rows, std::int64_t columns) const;
  void clear(const Matrix<T>& to, std::int64_t rows, std::int64_t columns) const;
  // Writes the lower triangle of (A + A') / 2, which may be in place.
  void symmetrise(const Matrix<const T>& a, const Matrix<T>& to, std::int64_t size) const;
};

extern template struct Blocks<float>;
extern template struct Blocks<double>;

// Where a recursion cuts: near the middle, and between whole tiles and vectors if it can.
inline std::int64_t first_half(std::int64_t size) {
  const std::int64_t unit = size >= 96 ? GemmTiles<double>::row_unit : size >= 24 ? 8 : 4;
  return std::max<std::int64_t>(1, (size + unit) / (2 * unit)) * unit;
}

// A stride for rows of scratch: an odd number of cache lines, so that a column falls in every set of the cache.
constexpr std::int64_t padded_row(std::int64_t columns) { return (ceil_div(columns, 8) | 1) * 8; }

}  // namespace tenon::cpu::linalg
