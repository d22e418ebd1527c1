// Reference code for the orthogonal factorisations: Householder's reflections and Jacobi's rotations, in f64.
#include <cmath>
#include <numeric>

#include "core/array.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"

namespace tenon {
namespace {

using Column = std::vector<double>;
using Matrix = std::vector<Column>;

// Gives the results for one matrix of each operand, none of them empty. A list of values is a matrix of one row.
using Method = FunctionRef<std::vector<Matrix>(const std::vector<Matrix>& x)>;

Matrix matrix_at(const std::vector<double>& elements, const Extents& shape, std::size_t place) {
  const auto rows = static_cast<std::size_t>(shape[shape.size() - 2]), columns = static_cast<std::size_t>(shape.back());
  Matrix a(columns, Column(rows));
  for (std::size_t i = 0; i < rows; ++i)
    for (std::size_t j = 0; j < columns; ++j) a[j][i] = elements[(place * rows + i) * columns + j];
  return a;
}

// It is NaN if any entry is not finite.
double greatest_in(const Matrix& a) {
  double greatest = 0;
  for (const Column& column : a)
    for (const double entry : column) {
      if (!std::isfinite(entry)) return NAN;
      greatest = std::max(greatest, std::abs(entry));
    }
  return greatest;
}

void for_each_matrix(const Tensors& x, const Tensors& y, Method method) {
  if (x[0].size() == 0 || x.back().size() == 0) {
    for (const Tensor& result : y) copy_elements(result, Tensor::zeros(result.shape(), result.dtype()));
    return;
  }
  const auto count = static_cast<std::size_t>(count_of(part_of(x[0].shape(), 0, x[0].shape().size() - 2)));
  std::vector<std::vector<double>> operands, results(y.size());
  for (const Tensor& operand : x) operands.push_back(operand.to_vector<double>());
  for (std::size_t place = 0; place < count; ++place) {
    std::vector<Matrix> matrices;
    for (std::size_t i = 0; i < x.size(); ++i) matrices.push_back(matrix_at(operands[i], x[i].shape(), place));
    if (std::isnan(greatest_in(matrices[0]))) {
      for (std::size_t i = 0; i < y.size(); ++i)
        results[i].insert(results[i].end(), static_cast<std::size_t>(y[i].size()) / count, NAN);
      continue;
    }
    matrices = method(matrices);
    for (std::size_t i = 0; i < y.size(); ++i)
      for (std::size_t row = 0; row < matrices[i][0].size(); ++row)
        for (const Column& column : matrices[i]) results[i].push_back(column[row]);
  }
  for (std::size_t i = 0; i < y.size(); ++i)
    copy_elements(y[i], Tensor::from(results[i], y[i].shape()).astype(y[i].dtype()));
}

double dot_of(const Column& x, const Column& y) { return std::inner_product(x.begin(), x.end(), y.begin(), 0.0); }

double length_of(const Column& x) {
  return std::accumulate(x.begin(), x.end(), 0.0, [](double sofar, double entry) { return std::hypot(sofar, entry); });
}

void divide(Column& x, double divisor) {
  for (double& entry : x) entry /= divisor;
}

void add_multiple(Column& x, double factor, const Column& other) {
  for (std::size_t i = 0; i < x.size(); ++i) x[i] += factor * other[i];
}

Matrix identity(std::size_t rows, std::size_t columns) {
  Matrix a(columns, Column(rows, 0));
  for (std::size_t j = 0; j < columns; ++j) a[j][j] = 1;
  return a;
}

// The v for which I - v v' clears x below entry j, and leaves what lies above that.
Column reflector_for(Column x, std::size_t j) {
  std::fill_n(x.begin(), j, 0);
  if (length_of(part_of(x, j + 1)) == 0) return x[j] = 0, x;
  divide(x, std::copysign(length_of(x), x[j]));
  x[j] += 1;
  divide(x, std::sqrt(x[j]));
  return x;
}

// Q and R.
std::vector<Matrix> qr_of(Matrix a) {
  const std::size_t rows = a[0].size(), count = std::min(rows, a.size());
  const auto reflect = [](Matrix& matrix, const Column& v) {
    for (Column& column : matrix) add_multiple(column, -dot_of(v, column), v);
  };
  Matrix reflectors, q = identity(rows, count);
  for (std::size_t j = 0; j < count; ++j) {
    reflect(a, reflectors.emplace_back(reflector_for(a[j], j)));
    if (a[j][j] < 0) {
      q[j][j] = -1;
      for (Column& column : a) column[j] = -column[j];
    }
  }
  for (std::size_t j = count; j-- > 0;) reflect(q, reflectors[j]);
  for (std::size_t j = 0; j < a.size(); ++j) {
    a[j].resize(std::min(j + 1, count));
    a[j].resize(count, 0);
  }
  return {q, a};
}

// Turns pairs of columns until all are orthogonal, and gives the product of the turns.
Matrix orthogonalise(Matrix& a) {
  const double tolerance = std::sqrt(static_cast<double>(a[0].size())) * std::numeric_limits<double>::epsilon();
  Matrix turns = identity(a.size(), a.size());
  bool has_turned = true;
  for (int sweep = 0; sweep < Svd::most_sweeps && std::exchange(has_turned, false); ++sweep)
    for (std::size_t q = 1; q < a.size(); ++q)
      for (std::size_t p = 0; p < q; ++p) {
        const double pp = dot_of(a[p], a[p]), qq = dot_of(a[q], a[q]), pq = dot_of(a[p], a[q]);
        if (std::min(pp, qq) <= Svd::negligible_square || std::abs(pq) <= tolerance * std::sqrt(pp * qq)) continue;
        has_turned = true;
        const double angle = std::atan(2 * pq / (qq - pp)) / 2, c = std::cos(angle), s = std::sin(angle);
        for (Matrix* matrix : {&a, &turns})
          for (std::size_t i = 0; i < (*matrix)[p].size(); ++i) {
            double &x = (*matrix)[p][i], &y = (*matrix)[q][i];
            y = s * std::exchange(x, c * x - s * y) + c * y;
          }
      }
  return turns;
}

Matrix transposed(const Matrix& a) {
  Matrix rows(a[0].size());
  for (const Column& column : a)
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(column[i]);
  return rows;
}

// U, the values and V. Once the columns of A V are orthogonal, U is their Q, which is orthonormal at any rank.
std::vector<Matrix> svd_of(const Matrix& matrix) {
  const bool is_wide = matrix.size() > matrix[0].size();
  const double scale = std::ldexp(1.0, std::ilogb(std::max(greatest_in(matrix), std::numeric_limits<double>::min())));
  Matrix a = is_wide ? transposed(matrix) : matrix;
  for (Column& column : a) divide(column, scale);
  const Matrix turns = orthogonalise(a);
  AxisList order = axis_range(0, static_cast<int>(a.size()));
  std::ranges::stable_sort(order, std::greater(), [&](int j) { return length_of(at(a, j)); });

  Matrix u = qr_of(picked(a, order))[0], values, v = picked(turns, order);
  if (is_wide) std::swap(u, v);
  for (std::size_t j = 0; j < order.size(); ++j) {
    values.push_back({length_of(at(a, order[j])) * scale});
    double largest = 0;
    for (const double entry : v[j])
      if (std::abs(entry) * Eigh::tie > std::abs(largest)) largest = entry;
    if (largest < 0) divide(u[j], -1), divide(v[j], -1);
  }
  return {u, values, v};
}

}  // namespace

void Qr::reference(const Tensors& x, const Tensors& y) {
  for_each_matrix(x, y, [](const std::vector<Matrix>& a) { return qr_of(a[0]); });
}

void Svd::reference(const Tensors& x, const Tensors& y) {
  for_each_matrix(x, y, [](const std::vector<Matrix>& a) { return svd_of(a[0]); });
}

void SingularValues::reference(const Tensors& x, const Tensor& y) {
  for_each_matrix(x, {y}, [](const std::vector<Matrix>& a) { return std::vector<Matrix>{svd_of(a[0])[1]}; });
}

void LeastSquares::reference(const Tensors& x, const Tensor& y) const {
  for_each_matrix(x, {y}, [&](const std::vector<Matrix>& operands) {
    const Matrix &a = operands[0], &b = operands[1];
    const std::vector<Matrix> factors = svd_of(a);
    const Matrix &u = factors[0], &values = factors[1], &v = factors[2];
    const double least = values[0][0] * cutoff(y.dtype(), std::max(std::ssize(a), std::ssize(a[0])));
    Matrix solution(b.size(), Column(a.size(), 0));
    for (std::size_t side = 0; side < b.size(); ++side)
      for (std::size_t j = 0; j < values.size(); ++j)
        add_multiple(solution[side], dot_of(u[j], b[side]) / (values[j][0] > least ? values[j][0] : infinity), v[j]);
    return std::vector<Matrix>{solution};
  });
}

}  // namespace tenon
