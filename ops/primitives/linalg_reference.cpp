// Reference code for linear algebra: the textbook methods, in f64.
#include <cmath>

#include "core/array.hpp"
#include "ops/primitives/linalg.hpp"

namespace tenon {
namespace {

using Matrix = std::vector<std::vector<double>>;

std::vector<Matrix> matrices_of(const Tensor& stack) {
  const Extents& shape = stack.shape();
  const auto rows = static_cast<std::size_t>(shape[shape.size() - 2]), columns = static_cast<std::size_t>(shape.back());
  std::vector<Matrix> matrices(static_cast<std::size_t>(count_of(part_of(shape, 0, shape.size() - 2))), Matrix(rows));
  const std::vector<double> elements = stack.to_vector<double>();
  std::size_t done = 0;
  for (Matrix& matrix : matrices)
    for (std::vector<double>& row : matrix) row = part_of(elements, done++ * columns, columns);
  return matrices;
}

void store(const Tensor& stack, const std::vector<Matrix>& matrices) {
  std::vector<double> elements;
  for (const Matrix& matrix : matrices)
    for (const std::vector<double>& row : matrix) elements.insert(elements.end(), row.begin(), row.end());
  copy_elements(stack, Tensor::from(elements, stack.shape()).astype(stack.dtype()));
}

void subtract_multiple(std::vector<double>& row, double factor, const std::vector<double>& other) {
  for (std::size_t i = 0; i < row.size(); ++i) row[i] -= factor * other[i];
}

// Turns `a` into its LU factors, and swaps the rows of `b` with its own. False if `a` is singular.
bool factorise(Matrix& a, Matrix& b) {
  Matrix cancelled(a.size(), std::vector<double>(a.size(), 0));
  for (std::size_t k = 0; k < a.size(); ++k) {
    std::size_t pivot = k;
    for (std::size_t i = k; i < a.size(); ++i)
      if (std::abs(a[i][k]) > std::abs(a[pivot][k])) pivot = i;
    for (Matrix* rows : {&a, &b, &cancelled}) std::swap((*rows)[k], (*rows)[pivot]);
    if (Solve::is_lost(a[k][k], cancelled[k][k], std::ssize(a))) return a[k][k] = 0, false;
    for (std::size_t i = k + 1; i < a.size(); ++i) {
      const double factor = a[i][k] /= a[k][k];
      for (std::size_t j = k + 1; j < a.size(); ++j) {
        cancelled[i][j] += std::abs(factor * a[k][j]);
        a[i][j] -= factor * a[k][j];
      }
    }
  }
  return true;
}

// Leaves U in the upper triangle of `a`, doing to the rows of `b` what it does to its own.
bool eliminate(Matrix& a, Matrix& b) {
  if (!factorise(a, b)) return false;
  for (std::size_t i = 0; i < a.size(); ++i)
    for (std::size_t k = 0; k < i; ++k) subtract_multiple(b[i], a[i][k], b[k]);
  return true;
}

bool substitute_into(Matrix& b, const Matrix& a, bool lower) {
  const auto nth = [&](std::size_t step) { return lower ? step : a.size() - 1 - step; };
  for (std::size_t step = 0; step < a.size(); ++step) {
    const std::size_t i = nth(step);
    if (a[i][i] == 0) return false;
    for (std::size_t earlier = 0; earlier < step; ++earlier)
      subtract_multiple(b[i], a[i][nth(earlier)], b[nth(earlier)]);
    for (double& value : b[i]) value /= a[i][i];
  }
  return true;
}

// False if `a` is not positive definite.
bool take_root(Matrix& a) {
  for (std::size_t i = 0; i < a.size(); ++i)
    for (std::size_t j = 0; j < a.size(); ++j) {
      double rest = a[i][j];
      for (std::size_t k = 0; k < j; ++k) rest -= a[i][k] * a[j][k];
      if (i == j && rest <= 0) return false;
      a[i][j] = j > i ? 0 : j == i ? std::sqrt(rest) : rest / a[j][j];
    }
  return true;
}

template <class Factorisation>
void note_failure(const Factorisation& op, std::vector<Matrix>& results, std::size_t failed) {
  if (op.on_failure == OnFailure::throws) op.refuse(static_cast<std::int64_t>(failed), std::ssize(results));
  for (std::vector<double>& row : results[failed]) std::ranges::fill(row, NAN);
}

Matrix symmetric_part(Matrix a) {
  for (std::size_t i = 0; i < a.size(); ++i)
    for (std::size_t j = 0; j < i; ++j) a[i][j] = a[j][i] = a[i][j] / 2 + a[j][i] / 2;
  return a;
}

// The equations of CholeskyDerivative, solved for one entry at a time.
Matrix tangent_of(const Matrix& l, Matrix y) {
  for (std::size_t i = 0; i < l.size(); ++i)
    for (std::size_t j = 0; j < l.size(); ++j) {
      double rest = std::exchange(y[i][j], 0);
      if (j > i) continue;
      for (std::size_t k = 0; k <= j; ++k) rest -= y[i][k] * l[j][k] + l[i][k] * y[j][k];
      y[i][j] = rest / (i == j ? 2 * l[j][j] : l[j][j]);
    }
  return y;
}

Matrix adjoint_of(const Matrix& l, Matrix s) {
  for (std::size_t j = l.size(); j-- > 0;)
    for (std::size_t i = l.size(); i-- > j;) {
      double rest = s[i][j] / 2;
      for (std::size_t k = j + 1; k < l.size(); ++k) rest -= s[i][k] * l[k][j];
      s[i][j] = s[j][i] = rest / l[j][j];
    }
  return s;
}

// Jacobi's method: rotates `a` to a diagonal, and returns the rotation.
Matrix diagonalise(Matrix& a) {
  constexpr int sweeps = 30;
  const std::size_t size = a.size();
  Matrix vectors(size, std::vector<double>(size, 0));
  for (std::size_t i = 0; i < size; ++i) vectors[i][i] = 1;
  for (int sweep = 0; sweep < sweeps; ++sweep)
    for (std::size_t p = 0; p < size; ++p)
      for (std::size_t q = 0; q < p; ++q) {
        if (a[p][q] == 0) continue;
        const double angle = std::atan(2 * a[p][q] / (a[q][q] - a[p][p])) / 2, c = std::cos(angle), s = std::sin(angle);
        const auto rotate = [&](double& u, double& v) { v = s * std::exchange(u, c * u - s * v) + c * v; };
        for (std::size_t i = 0; i < size; ++i) rotate(a[i][p], a[i][q]);
        for (std::size_t i = 0; i < size; ++i) rotate(a[p][i], a[q][i]);
        for (std::size_t i = 0; i < size; ++i) rotate(vectors[i][p], vectors[i][q]);
      }
  return vectors;
}

}  // namespace

void Solve::reference(const Tensors& x, const Tensor& y) const {
  std::vector<Matrix> a = matrices_of(x[0]), b = matrices_of(x[1]);
  for (std::size_t i = 0; i < a.size(); ++i)
    if ((part == Part::whole && !eliminate(a[i], b[i])) || !substitute_into(b[i], a[i], part == Part::lower))
      note_failure(*this, b, i);
  store(y, b);
}

void Cholesky::reference(const Tensors& x, const Tensor& y) const {
  std::vector<Matrix> matrices = matrices_of(x[0]);
  std::ranges::transform(matrices, matrices.begin(), symmetric_part);
  for (std::size_t i = 0; i < matrices.size(); ++i)
    if (!take_root(matrices[i])) note_failure(*this, matrices, i);
  store(y, matrices);
}

void CholeskyDerivative::reference(const Tensors& x, const Tensor& y) const {
  std::vector<Matrix> factors = matrices_of(x[0]), matrices = matrices_of(x[1]);
  for (std::size_t i = 0; i < factors.size(); ++i)
    matrices[i] = adjoint ? adjoint_of(factors[i], matrices[i]) : tangent_of(factors[i], symmetric_part(matrices[i]));
  store(y, matrices);
}

void Lu::reference(const Tensors& x, const Tensors& y) {
  std::vector<Matrix> matrices = matrices_of(x[0]), orders;
  for (Matrix& a : matrices) {
    Matrix& rows = orders.emplace_back();
    while (rows.size() < a.size()) rows.push_back({static_cast<double>(rows.size())});
    factorise(a, rows);
  }
  store(y[0], matrices);
  store(y[1], orders);
}

void LogAbsDet::reference(const Tensors& x, const Tensor& y) {
  std::vector<double> totals;
  for (Matrix& a : matrices_of(x[0])) {
    Matrix no_columns(a.size());
    const bool regular = eliminate(a, no_columns);
    totals.push_back(regular ? 0 : -infinity);
    for (std::size_t i = 0; regular && i < a.size(); ++i) totals.back() += std::log(std::abs(a[i][i]));
  }
  store(y, {{totals}});
}

void Eigh::reference(const Tensors& x, const Tensors& y) {
  std::vector<Matrix> matrices = matrices_of(x[0]);
  std::vector<double> values;
  for (Matrix& a : matrices) {
    const Matrix vectors = diagonalise(a);
    std::vector<std::pair<double, std::size_t>> order;
    for (std::size_t i = 0; i < a.size(); ++i) order.emplace_back(a[i][i], i);
    std::ranges::stable_sort(order, [](auto u, auto v) { return std::strong_order(u.first, v.first) < 0; });
    for (std::size_t j = 0; j < a.size(); ++j) {
      const std::size_t column = order[j].second;
      values.push_back(order[j].first);
      double largest = 0;
      for (const std::vector<double>& row : vectors)
        if (std::abs(row[column]) * tie > std::abs(largest)) largest = row[column];
      for (std::size_t i = 0; i < a.size(); ++i) a[i][j] = largest < 0 ? -vectors[i][column] : vectors[i][column];
    }
  }
  store(y[0], {{values}});
  store(y[1], matrices);
}

}  // namespace tenon
