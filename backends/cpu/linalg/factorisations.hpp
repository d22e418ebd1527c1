// Eigen's factorisations on one row-major matrix of f64. This keeps Eigen to a single source file.
#pragma once

#include <cstdint>

namespace tenon::cpu {

// `a` is size by size, and is destroyed.
struct Square {
  double* a;
  std::int64_t size;
};

// Whether a pivot is zero, or only the rounding of the terms that cancelled to give it.
using PivotTest = bool (*)(double pivot, double cancelled, std::int64_t size);

// These turn `b` into the solution, and give false if the matrix is singular.
bool solve_in_place(Square matrix, double* b, std::int64_t columns, PivotTest is_lost);
bool solve_triangular_in_place(Square matrix, bool lower, double* b, std::int64_t columns);

double log_abs_det_of(Square matrix, PivotTest is_lost);
// False if the matrix is not positive definite.
bool cholesky_in_place(Square matrix);
// The eigenvectors replace the matrix. All is NaN if that is not finite.
void eigensystem_in_place(Square matrix, double* values, double tie);

}  // namespace tenon::cpu
