// Least squares through a QR factorisation, whose Q is never formed:
//
//     tall    A  = Q R     x = R^+ Q' b
//     wide    A' = Q R     x = Q R'^+ b
//
// If R is surely of full rank, its pseudo-inverse is a triangular solve. Only otherwise does it take an SVD.
#include <cmath>

#include "backends/cpu/linalg/orthogonal/factorisations.hpp"

namespace tenon::cpu::linalg {
namespace {

double sum_of_squares(const Vectors& a) { return orthogonal_routines().dot(a.data, a.data, a.count * a.row); }

// The product of the Frobenius norms of R and its inverse is at least the ratio of its extreme singular values. The
// diagonal alone can hide that ratio.
bool has_full_rank(const Blocks<double>& blocks, const Vectors& triangle, double cutoff, Arena arena) {
  constexpr std::int64_t strip = 96;
  const std::int64_t size = triangle.count;
  const Triangle<double> lower{readable(triangle), size};
  const Vectors inverse = arena.zeros(blocks, size, size);
  for (std::int64_t i = 0; i < size; ++i) inverse(i, i) = 1;
  // Each strip of columns is zero above its own square.
  for (std::int64_t j = 0; j < size; j += strip)
    blocks.solve(lower.part(j, size - j), inverse.from(j, j), std::min(strip, size - j));
  // The margin allows for the rounding in the inverse. A zero on the diagonal gives NaN or infinity, which fails.
  return 2 * cutoff * std::sqrt(sum_of_squares(triangle) * sum_of_squares(inverse)) < 1;
}

// The first entries of each side become their product with R^+, or with its transpose. The triangle is destroyed.
void divide_by_svd(const Blocks<double>& blocks, const Vectors& triangle, bool transposes, const Vectors& sides,
                   double cutoff, Arena arena) {
  const std::int64_t size = triangle.count;
  const SingularVectors found{arena.zeros(blocks, size, size), arena.zeros(blocks, size + 1, size + 1)};
  double* const values = arena.list(size);
  square_svd(blocks, triangle, values, &found, arena);
  const double least = cutoff * *std::max_element(values, values + size);
  for (std::int64_t j = 0; j < size; ++j) values[j] = values[j] > least ? 1 / values[j] : 0;

  const Matrix<const double> from = readable(transposes ? found.right : found.left),
                             to = readable(transposes ? found.left : found.right);
  const Vectors negated = arena.zeros(blocks, sides.count, size);
  blocks.subtract({negated, readable(sides), from.transposed(), sides.count, size, size});
  for (std::int64_t i = 0; i < sides.count; ++i)
    for (std::int64_t j = 0; j < size; ++j) negated(i, j) *= values[j];
  blocks.clear(sides, sides.count, size);
  blocks.subtract({sides, readable(negated), to, sides.count, size, size});
}

}  // namespace

void least_squares(const Blocks<double>& blocks, const Rectangle& a, const Rectangle& b, const Matrix<double>& x,
                   double cutoff, Arena arena) {
  const auto [entries, length, count] = a.made_tall();
  const Vectors columns = arena.columns_of(blocks, entries, length, count);
  const double scale = normalise(columns);
  if (std::isnan(scale)) return fill_with_nan(x, a.columns, b.columns);
  const Vectors triangle = arena.zeros(blocks, count, count), sides = arena.zeros(blocks, b.columns, length);
  triangularise(blocks, columns, triangle, arena);

  blocks.copy(b.entries.transposed(), sides, b.columns, b.rows);
  if (!a.is_wide()) reflect(blocks, columns, 0, sides, Order::forward, arena);
  if (has_full_rank(blocks, triangle, cutoff, arena)) {
    const Matrix<const double> lower = readable(triangle);
    blocks.solve({a.is_wide() ? lower : lower.transposed(), count, a.is_wide()}, sides.transposed(), b.columns);
  } else {
    divide_by_svd(blocks, triangle, a.is_wide(), sides, cutoff, arena);
  }
  if (a.is_wide()) reflect(blocks, columns, 0, sides, Order::backward, arena);
  for (std::int64_t j = 0; j < b.columns; ++j) orthogonal_routines().scale(&sides(j, 0), a.columns, 1 / scale);
  blocks.copy(readable(sides).transposed(), x, a.columns, b.columns);
}

std::int64_t least_squares_scratch_elements(std::int64_t rows, std::int64_t columns, std::int64_t sides) {
  const std::int64_t count = std::min(rows, columns), length = std::max(rows, columns);
  const std::int64_t for_svd =
      Arena::room(2 * count + 2, count + 1) + std::max(square_svd_scratch_elements(count), Arena::room(sides, count));
  return Arena::room(count + sides, length) + Arena::room(count, count) +
         std::max(for_svd, reflect_scratch_elements(sides));
}

}  // namespace tenon::cpu::linalg
