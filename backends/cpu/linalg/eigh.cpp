// The eigensystem of a symmetric matrix, in three steps.
//
//   1. Reduce.     Reflections H = I - v v' make it tridiagonal: the kth clears row k beyond its first neighbour.
//   2. Solve.      tridiagonal.cpp finds that matrix's eigenvectors.
//   3. Reflect.    They go back through the reflections, in blocks that are products.
//
// Eigenvectors are rows until the end.
#include <cmath>
#include <numeric>

#include "backends/cpu/linalg/factorisations.hpp"
#include "backends/cpu/linalg/tuning.hpp"
#include "ops/primitives/linalg.hpp"

namespace tenon::cpu::linalg {
namespace {

namespace tuned = tuning::linalg;

double dot(const Routines<double>& routines, const double* x, const double* y, std::int64_t count) {
  double negated = 0;
  routines.subtract_image({x, 0}, 1, count, y, &negated);
  return -negated;
}

// The power of two that brings the greatest entry near 1; or NaN, if any is not finite.
double scale_of(const Routines<double>& routines, const Matrix<const double>& a, std::int64_t size) {
  const Matrix<const double> by_rows = a.column == 1 ? a : a.transposed();
  double greatest = std::numeric_limits<double>::min();
  for (std::int64_t i = 0; i < size; ++i) {
    const double* const row = &by_rows(i, 0);
    greatest = std::max(greatest, std::abs(row[routines.find_pivot(row, size)]));
    if (std::isnan(dot(routines, row, row, size)) || std::isinf(greatest)) return std::nan("");
  }
  return std::ldexp(1.0, std::ilogb(greatest));
}

// Turns x into the v, of length root 2 or else 0, that reflects it onto its first axis. Gives where it lands.
double make_reflector(const Routines<double>& routines, double* x, std::int64_t count) {
  constexpr double negligible = 1e-200;  // Squares far below this would lose digits to underflow.
  const double head = x[0], tail = dot(routines, x + 1, x + 1, count - 1);
  if (tail <= negligible) return std::fill_n(x, count, 0.0), head;
  const double length = std::copysign(std::sqrt(head * head + tail), head);
  x[0] += length;
  routines.divide(x, count, std::sqrt(length * x[0]));
  return -length;
}

// H A H = A - v w' - w v', where w = A v - (v' A v / 2) v. Memory sets the pace, so each pass over the triangle both
// applies the last reflection and forms A v for the next. Row k is left holding its v.
void tridiagonalise(const Blocks<double>& blocks, const Matrix<double>& a, std::int64_t size, double* diagonal,
                    double* beside, double* scratch) {
  const Routines<double>& routines = blocks.routines;
  const EigenRoutines& eigen = all_routines().eigen;
  const std::int64_t padded = round_up(size, symmetric_block);
  double *const u = scratch, *const w = u + a.row, *const v = w + a.row;
  const Matrix<double> sums{v + a.row, a.row};
  std::fill_n(scratch, 3 * a.row, 0.0);
  // Parts keep their blocks from pass to pass, so those stay in one core's cache.
  const std::int64_t most_parts = std::clamp<std::int64_t>(size / tuned::rows_per_part / 2 * 2, 2, tuned::most_parts);
  for (std::int64_t k = 0; k < size; ++k) {
    double* const row = &a(k, 0);
    const double u_of_row = u[k], w_of_row = w[k];
    for (std::int64_t j = k; j < size; ++j) row[j] -= u_of_row * w[j] + w_of_row * u[j];
    diagonal[k] = row[k];
    const std::int64_t next = k + 1, rest = size - next;
    if (rest == 0) break;
    std::fill_n(row, next, 0.0);
    beside[k] = make_reflector(routines, row + next, rest);
    u[k] = w[k] = v[k] = 0;
    std::copy_n(row + next, rest, v + next);

    const std::int64_t top = next / symmetric_block, parts = rest < tuned::rows_per_part ? 1 : most_parts;
    const SymmetricPass pass{a.data, a.row, padded, u, w, v};
    parallel_for(blocks.workers, parts, [&](std::int64_t part, std::byte*) {
      std::fill(&sums(part, top * symmetric_block), &sums(part, padded), 0.0);
      for (std::int64_t block = top / parts * parts + part; block * symmetric_block < padded; block += parts)
        if (block >= top) eigen.symmetric_rows(pass, block * symmetric_block, &sums(part, 0));
    });
    double* const image = sums.data;
    for (std::int64_t part = 1; part < parts; ++part)
      for (std::int64_t j = next; j < size; ++j) image[j] += image[part * sums.row + j];
    const double half = dot(routines, v + next, image + next, rest) / 2;
    for (std::int64_t j = next; j < size; ++j) w[j] = image[j] - half * v[j];
    std::copy_n(v + next, rest, u + next);
  }
}

// With some reflectors as the rows of V, their product in reverse is  I - V' G^-1 V, where G is the lower triangle of
// V V' with ones on its diagonal. Updates only subtract, so G, G^-1 V and Z V' all appear negated.
void reflect_back(const Blocks<double>& blocks, const Matrix<const double>& reflectors, const Matrix<double>& z,
                  std::int64_t size, double* scratch) {
  constexpr std::int64_t most = tuned::reflectors_at_once;
  const Matrix<double> g{scratch, most}, projections{g.data + most * most, most};
  const Matrix<double> weighted{projections.data + size * most, padded_row(size)};
  for (std::int64_t last = size - 2; last > 0;) {
    const std::int64_t first = (last - 1) / most * most, count = last - first, width = size - first;
    const Matrix<const double> v = reflectors.from(first, first);
    std::fill_n(scratch, (most + size) * most, 0.0);
    blocks.subtract({g, v, v.transposed(), count, count, width, true});
    for (std::int64_t i = 0; i < count; ++i) g(i, i) = -1;
    blocks.tiles.copy(v, weighted, count, width);
    blocks.solve({readable(g), count}, weighted, width);
    blocks.subtract({projections, readable(z.from(0, first)), v.transposed(), size, count, width});
    blocks.subtract({z.from(0, first), readable(projections), readable(weighted), size, width, count});
    last = first;
  }
}

void fix_sign_and_copy(const double* vector, double* to, std::int64_t size) {
  double largest = 0;
  for (std::int64_t i = 0; i < size; ++i)
    if (std::abs(vector[i]) * Eigh::tie > std::abs(largest)) largest = vector[i];
  const double sign = largest < 0 ? -1 : 1;
  for (std::int64_t i = 0; i < size; ++i) to[i] = sign * vector[i];
}

std::int64_t square_elements(std::int64_t size) { return round_up(size, symmetric_block) * padded_row(size); }

}  // namespace

void eigh(const Blocks<double>& blocks, const Matrix<const double>& a, std::int64_t size, double* values,
          const Matrix<double>& vectors, double* scratch) {
  const std::int64_t row = padded_row(size);
  const Matrix<double> work{scratch, row}, z{work.data + square_elements(size), row};
  double *const diagonal = z.data + square_elements(size), *const beside = diagonal + row, *const rest = beside + row;
  const auto give_up = [&] {
    std::fill_n(values, size, std::nan(""));
    for (std::int64_t i = 0; i < size; ++i) std::fill_n(&vectors(i, 0), size, std::nan(""));
  };

  const double scale = scale_of(blocks.routines, a, size);
  if (std::isnan(scale)) return give_up();
  blocks.copy(a.transposed(), work, size, size);
  std::fill(&work(size, 0), z.data, 0.0);
  for (std::int64_t i = 0; i < size; ++i) {
    std::fill(&work(i, size), &work(i, row), 0.0);
    blocks.routines.divide(&work(i, i), size - i, scale);
    for (std::int64_t j = i - i % symmetric_block; j < i; ++j) work(i, j) = work(j, i);
  }
  tridiagonalise(blocks, work, size, diagonal, beside, rest);
  if (!tridiagonal_eigh(blocks, diagonal, beside, size, z, rest)) return give_up();
  reflect_back(blocks, readable(work), z, size, rest);

  auto* const order = reinterpret_cast<std::int64_t*>(rest);
  std::iota(order, order + size, 0);
  std::sort(order, order + size, [&](auto i, auto j) { return std::pair(diagonal[i], i) < std::pair(diagonal[j], j); });
  parallel_ranges(blocks.workers, size, 4 * size, [&](std::int64_t first, std::int64_t last, std::byte*) {
    for (std::int64_t j = first; j < last; ++j) {
      values[j] = diagonal[order[j]] * scale;
      fix_sign_and_copy(&z(order[j], 0), &work(j, 0), size);
    }
  });
  blocks.copy(readable(work).transposed(), vectors, size, size);
}

std::int64_t eigh_scratch_elements(std::int64_t size) {
  const std::int64_t row = padded_row(size), most = tuned::reflectors_at_once;
  return 2 * square_elements(size) + 2 * row +
         std::max({(3 + tuned::most_parts) * row, tridiagonal_scratch_elements(size), most * (most + size + row)});
}

}  // namespace tenon::cpu::linalg
