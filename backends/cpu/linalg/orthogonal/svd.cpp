// The singular value decomposition, in four steps. A wide matrix goes through them as its transpose.
//
//   1. Square.     A tall matrix gives way to the R of its QR factorisation.
//   2. Reduce.     Reflections from the left and the right, in turn, make that bidiagonal.
//   3. Solve.      bidiagonal.cpp finds the values and vectors.
//   4. Reflect.    The vectors go back through all the reflections, in blocks that are products.
#include <cmath>
#include <numeric>

#include "backends/cpu/linalg/orthogonal/factorisations.hpp"
#include "backends/cpu/linalg/orthogonal/tuning.hpp"
#include "ops/primitives/linalg.hpp"

namespace tenon::cpu::linalg {
namespace {

namespace tuned = tuning::orthogonal;

// Parts keep their columns from pass to pass, so those stay in one core's cache. The sum is left in the first image.
void run_pass(const Blocks<double>& blocks, const BidiagonalPass& pass, std::int64_t size, const Vectors& images) {
  const OrthogonalRoutines& routines = orthogonal_routines();
  const std::int64_t first = pass.step + 1, parts = size - first < tuned::columns_per_part ? 1 : images.count;
  const std::int64_t group = parts == 1 ? size : tuned::group_columns;
  parallel_for(blocks.workers, parts, [&](std::int64_t part, std::byte*) {
    std::fill(&images(part, pass.start), &images(part, pass.end), 0.0);
    for (std::int64_t j = (first / group / parts * parts + part) * group; j < size; j += parts * group)
      routines.bidiagonal_columns(pass, std::max(j, first), std::min(j + group, size), &images(part, 0));
  });
  for (std::int64_t part = 1; part < parts; ++part)
    for (std::int64_t i = pass.start; i < pass.end; ++i) images.data[i] += images.data[part * images.row + i];
}

// Step k clears column k below the diagonal with u, and then row k beyond its first neighbour with v. That makes A
// into  A - u y' - x v',  where y = A'u and x = A v - (y . v) u. Memory sets the pace, so one pass does all: v is the
// row but for its first entry and its scale, so A v follows from the image of the row, which grows as the row is found.
// The columns of `a` are left holding each u, and `right`, which is zero, gets each v.
void bidiagonalise(const Blocks<double>& blocks, const Vectors& a, const Vectors& right, double* diagonal,
                   double* above, Arena arena) {
  const std::int64_t size = a.count, end = round_up(size, loop_unit);
  const Vectors state = arena.zeros(blocks, 3, size);
  const Vectors images =
      arena.vectors(std::clamp<std::int64_t>(size / tuned::columns_per_part / 2 * 2, 2, tuned::most_parts), size);
  double *const x = &state(0, 0), *const y = &state(1, 0);
  const double *u = &state(2, 0), *v = u;
  for (std::int64_t k = 0; k < size; ++k) {
    double *const column = &a(k, 0), *const row = &right(k, 0);
    const double y_of_column = y[k], v_of_column = v[k];
    for (std::int64_t i = k; i < size; ++i) column[i] -= u[i] * y_of_column + x[i] * v_of_column;
    std::fill_n(column, k, 0.0);
    diagonal[k] = make_reflector(column + k, size - k);
    const std::int64_t next = k + 1, start = loop_start(k);
    if (next == size) break;

    run_pass(blocks, {a, start, end, k, u, x, v, column, y, row}, size, images);
    above[k] = make_reflector(row + next, size - next);
    u = column, v = row;
    // v = (row - above[k] e) / (-above[k] v[next]), where e is the next axis; or else v is zero.
    const double of_column = v[next] == 0 ? 0 : 1 / v[next], of_image = v[next] == 0 ? 0 : -of_column / above[k];
    const double overlap = orthogonal_routines().dot(y + next, v + next, size - next);
    const double *const image = images.data, *const next_column = &a(next, 0);
    for (std::int64_t i = start; i < size; ++i)
      x[i] = of_image * image[i] + of_column * next_column[i] - overlap * u[i];
  }
  above[size - 1] = 0;
}

double sign_of_largest(const double* vector, std::int64_t length) {
  double largest = 0;
  for (std::int64_t i = 0; i < length; ++i)
    if (std::abs(vector[i]) * Eigh::tie > std::abs(largest)) largest = vector[i];
  return largest < 0 ? -1 : 1;
}

// The vectors become the columns of `to`, in that order and with those signs. They pass through `room`.
void write_columns(const Blocks<double>& blocks, const Vectors& vectors, const std::int64_t* order, const double* signs,
                   const Vectors& room, const Matrix<double>& to) {
  const std::int64_t length = vectors.length;
  parallel_ranges(blocks.workers, vectors.count, length, [&](std::int64_t first, std::int64_t last, std::byte*) {
    for (std::int64_t j = first; j < last; ++j) {
      const double *const from = &vectors(order[j], 0), sign = signs[order[j]];
      std::transform(from, from + length, &room(j, 0), [=](double entry) { return sign * entry; });
    }
  });
  blocks.copy(readable(room).transposed(), to, length, vectors.count);
}

}  // namespace

void square_svd(const Blocks<double>& blocks, const Vectors& a, double* values, const SingularVectors* vectors,
                Arena arena) {
  const std::int64_t size = a.count;
  const Vectors right = arena.zeros(blocks, size, size);
  double* const above = arena.list(size);
  bidiagonalise(blocks, a, right, values, above, arena);
  bidiagonal_svd(blocks, values, above, size, vectors, arena);
  if (vectors == nullptr) return;
  reflect(blocks, a.part(0, size - 1), 0, vectors->left.part(0, size), Order::backward, arena);
  reflect(blocks, right.part(0, size - 1), 1, vectors->right.part(0, size), Order::backward, arena);
}

std::int64_t square_svd_scratch_elements(std::int64_t size) {
  return Arena::room(size + 1, size) + std::max({Arena::room(3 + tuned::most_parts, size),
                                                 bidiagonal_scratch_elements(size), reflect_scratch_elements(size)});
}

void svd(const Blocks<double>& blocks, const Rectangle& a, const Matrix<double>& u, double* values,
         const Matrix<double>& v, Arena arena) {
  const auto [entries, length, count] = a.made_tall();
  const bool has_vectors = u.data != nullptr, is_square = length == count;
  const Vectors columns = arena.columns_of(blocks, entries, length, count);
  const double scale = normalise(columns);
  if (std::isnan(scale)) {
    if (has_vectors) fill_with_nan(u, a.rows, count), fill_with_nan(v, a.columns, count);
    return fill_with_nan({values, 0}, 1, count);
  }
  const Vectors square = is_square ? columns : arena.zeros(blocks, count, count);
  if (!is_square) triangularise(blocks, columns, square, arena);
  if (!has_vectors) {
    square_svd(blocks, square, values, nullptr, arena);
    std::sort(values, values + count, std::greater());
    return orthogonal_routines().scale(values, count, scale);
  }

  const SingularVectors found{arena.zeros(blocks, count, length), arena.zeros(blocks, count + 1, count + 1)};
  double *const unsorted = arena.list(count), *const signs = arena.list(count);
  auto* const order = arena.list<std::int64_t>(count);
  square_svd(blocks, square, unsorted, &found, arena);
  if (!is_square) reflect(blocks, columns, 0, found.left, Order::backward, arena);

  std::iota(order, order + count, 0);
  std::sort(order, order + count,
            [&](auto i, auto j) { return std::pair(-unsorted[i], i) < std::pair(-unsorted[j], j); });
  const Vectors short_ones{found.right, count, count};
  const Vectors &of_u = a.is_wide() ? short_ones : found.left, &of_v = a.is_wide() ? found.left : short_ones;
  for (std::int64_t j = 0; j < count; ++j) {
    values[j] = unsorted[order[j]] * scale;
    signs[j] = sign_of_largest(&of_v(j, 0), of_v.length);
  }
  write_columns(blocks, of_u, order, signs, columns, u);
  write_columns(blocks, of_v, order, signs, columns, v);
}

std::int64_t svd_scratch_elements(std::int64_t rows, std::int64_t columns, bool has_vectors) {
  const std::int64_t count = std::min(rows, columns), length = std::max(rows, columns);
  const std::int64_t for_vectors = Arena::room(count, length) + Arena::room(count + 4, count + 1);
  return Arena::room(count, length) + (length == count ? 0 : Arena::room(count, count)) +
         (has_vectors ? for_vectors : 0) + square_svd_scratch_elements(count);
}

}  // namespace tenon::cpu::linalg
