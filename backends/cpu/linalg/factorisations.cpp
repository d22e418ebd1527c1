#include "backends/cpu/linalg/factorisations.hpp"

// Eigen's own threads would make results depend on their number.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>

namespace tenon::cpu {
namespace {

using Matrix = Eigen::MatrixXd;
using Lu = Eigen::PartialPivLU<Matrix>;

auto map(double* data, std::int64_t rows, std::int64_t columns) {
  return Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>(data, rows, columns);
}
auto map(Square matrix) { return map(matrix.a, matrix.size, matrix.size); }

bool is_singular(const Lu& lu, PivotTest is_lost) {
  const Matrix& factors = lu.matrixLU();
  for (Eigen::Index k = 0; k < factors.rows(); ++k) {
    double cancelled = 0;
    for (Eigen::Index j = 0; j < k; ++j) cancelled += std::abs(factors(k, j) * factors(j, k));
    if (is_lost(factors(k, k), cancelled, factors.rows())) return true;
  }
  return false;
}

}  // namespace

bool solve_in_place(Square matrix, double* b, std::int64_t columns, PivotTest is_lost) {
  const Lu lu{Matrix(map(matrix))};
  if (is_singular(lu, is_lost)) return false;
  map(b, matrix.size, columns) = Matrix(lu.solve(Matrix(map(b, matrix.size, columns))));
  return true;
}

bool solve_triangular_in_place(Square matrix, bool lower, double* b, std::int64_t columns) {
  const Matrix a = map(matrix);
  if ((a.diagonal().array() == 0).any()) return false;
  Matrix x = map(b, matrix.size, columns);
  if (lower) a.triangularView<Eigen::Lower>().solveInPlace(x);
  if (!lower) a.triangularView<Eigen::Upper>().solveInPlace(x);
  map(b, matrix.size, columns) = x;
  return true;
}

double log_abs_det_of(Square matrix, PivotTest is_lost) {
  if (matrix.size == 0) return 0;
  const Lu lu{Matrix(map(matrix))};
  return is_singular(lu, is_lost) ? -std::numeric_limits<double>::infinity()
                                  : lu.matrixLU().diagonal().array().abs().log().sum();
}

bool cholesky_in_place(Square matrix) {
  const Eigen::LLT<Matrix> factors{Matrix(map(matrix))};
  map(matrix) = Matrix(factors.matrixL());
  return factors.info() == Eigen::Success;
}

void eigensystem_in_place(Square matrix, double* values, double tie) {
  const Matrix a = map(matrix);
  map(matrix).setConstant(std::nan(""));
  map(values, matrix.size, 1).setConstant(std::nan(""));
  if (!a.allFinite()) return;
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(a);
  if (solver.info() != Eigen::Success) return;
  for (Eigen::Index j = 0; j < a.cols(); ++j) {
    values[j] = solver.eigenvalues()[j];
    double largest = 0;
    for (const double entry : solver.eigenvectors().col(j))
      if (std::abs(entry) * tie > std::abs(largest)) largest = entry;
    map(matrix).col(j) = solver.eigenvectors().col(j) * (largest < 0 ? -1 : 1);
  }
}

}  // namespace tenon::cpu
