// The vector code under the orthogonal factorisations, which is compiled once per instruction set.
#pragma once

#include "backends/cpu/linalg/routines.hpp"

namespace tenon::cpu::linalg {

// Loops over long vectors start and end at multiples of this, and read zeros there in place of partial vectors.
inline constexpr std::int64_t loop_unit = 8;
constexpr std::int64_t loop_start(std::int64_t first) { return first - first % loop_unit; }

// One step of the reduction to bidiagonal form, on the entries from `start` to `end` of some columns of A. Each column
// first takes the update that the last step left, and then gives its part of the next:
//
//     column j  -=  u y[j] + x v[j]
//     y[j]       =  next_u . column j
//     top[j]     =  entry `step` of column j, once next_u has reflected it
//     image     +=  top[j] column j
struct BidiagonalPass {
  Matrix<double> columns;  // One in each row.
  std::int64_t start, end, step;
  const double *u, *x, *v, *next_u;
  double *y, *top;
};

// Small matrices, with one in each lane of a vector, as in `Textbook`. They are not empty, and `a` is destroyed.
struct OrthogonalLanes {
  static constexpr std::int64_t most_rank = 16;  // Of the shorter side.
  using Lanes = const Matrix<double>&;

  void (*qr)(Lanes a, std::int64_t rows, std::int64_t columns, Lanes q, Lanes r);
  // `values` is a column. If `u` is null, only those are found.
  void (*svd)(Lanes a, std::int64_t rows, std::int64_t columns, Lanes u, Lanes values, Lanes v, double tie);
  void (*least_squares)(Lanes a, std::int64_t rows, std::int64_t columns, Lanes b, std::int64_t sides, Lanes x,
                        double cutoff);
};

struct OrthogonalRoutines {
  double (*dot)(const double* x, const double* y, std::int64_t count);
  // The greatest magnitude; or NaN, if any is not finite.
  double (*greatest)(const double* x, std::int64_t count);
  void (*scale)(double* x, std::int64_t count, double factor);
  // Each row z becomes z - (z . v) v. The length is a multiple of `loop_unit`.
  void (*reflect_rows)(const double* v, const Matrix<double>& z, std::int64_t rows, std::int64_t length);
  void (*bidiagonal_columns)(const BidiagonalPass& pass, std::int64_t first, std::int64_t last, double* image);
  OrthogonalLanes across;
};

// On the best instruction set of this machine.
const OrthogonalRoutines& orthogonal_routines();

}  // namespace tenon::cpu::linalg
