// Householder's reflections, and the QR factorisation that is made of them.
#include <cmath>

#include "backends/cpu/linalg/orthogonal/factorisations.hpp"
#include "backends/cpu/linalg/orthogonal/tuning.hpp"

namespace tenon::cpu::linalg {
namespace {

namespace tuned = tuning::orthogonal;

// Squares far below this would lose digits to underflow.
constexpr double negligible = 1e-200;

// Its inverse is a normal number too.
double power_of_two_near(double magnitude) {
  return std::ldexp(1.0, std::ilogb(std::clamp(magnitude, std::numeric_limits<double>::min(), 0x1p1022)));
}

// `tail` is the sum of the squares after the first.
double finish_reflector(double* x, std::int64_t count, double tail) {
  const double head = x[0];
  if (tail <= negligible) return std::fill_n(x, count, 0.0), head;
  const double length = std::copysign(std::sqrt(head * head + tail), head);
  x[0] += length;
  orthogonal_routines().scale(x, count, 1 / std::sqrt(length * x[0]));
  return -length;
}

// Each column of a QR factorisation keeps its digits, whatever its size beside the others.
double make_reflector_at_any_scale(double* x, std::int64_t count) {
  const OrthogonalRoutines& routines = orthogonal_routines();
  const double tail = routines.dot(x + 1, x + 1, count - 1), whole = x[0] * x[0] + tail;
  if (whole > 1e-100 && whole < 1e100) return finish_reflector(x, count, tail);
  const double scale = power_of_two_near(routines.greatest(x, count));
  routines.scale(x, count, 1 / scale);
  return make_reflector(x, count) * scale;
}

void reflect_one_by_one(const Vectors& reflectors, std::int64_t first, const Vectors& z, Order order) {
  const OrthogonalRoutines& routines = orthogonal_routines();
  const std::int64_t end = round_up(reflectors.length, loop_unit);
  for (std::int64_t turn = 0; turn < reflectors.count; ++turn) {
    const std::int64_t i = order == Order::forward ? turn : reflectors.count - 1 - turn;
    const std::int64_t start = loop_start(first + i), top = order == Order::backward_on_diagonal ? i : 0;
    routines.reflect_rows(&reflectors(i, start), z.from(top, start), z.count - top, end - start);
  }
}

// With the reflectors as the rows of V, each z loses c V, where c solves  G c = V z. G has a unit diagonal, and the
// lower triangle of V V' going forward or the upper going backward. Updates only subtract, so both sides are negated.
void reflect_as_block(const Blocks<double>& blocks, const Vectors& reflectors, std::int64_t first, const Vectors& z,
                      bool is_forward, Arena arena) {
  const std::int64_t count = reflectors.count, start = loop_start(first), width = reflectors.length - start;
  const Matrix<const double> v = readable(reflectors.from(0, start));
  const Vectors g = arena.zeros(blocks, count, count), c = arena.zeros(blocks, z.count, count);
  blocks.subtract({g, v, v.transposed(), count, count, width, true});
  for (std::int64_t i = 0; i < count; ++i) g(i, i) = -1;
  blocks.subtract({c, readable(z.from(0, start)), v.transposed(), z.count, count, width});
  blocks.solve({is_forward ? readable(g) : readable(g).transposed(), count, is_forward}, c.transposed(), z.count);
  blocks.subtract({z.from(0, start), readable(c), v, z.count, width, count});
}

// Factorises some columns, which all earlier reflectors have reached. Splitting them puts most work in products.
void triangularise_columns(const Blocks<double>& blocks, const Vectors& a, const Vectors& triangle, std::int64_t first,
                           std::int64_t last, Arena arena) {
  while (first < last) {
    const std::int64_t count = last - first;
    const bool splits = count > tuned::panel_columns && a.length - first >= tuned::least_block_length;
    const std::int64_t cut = splits ? std::min(first_half(count), tuned::reflectors_at_once) : 1;
    if (splits) {
      triangularise_columns(blocks, a, triangle, first, first + cut, arena);
    } else {
      double* const column = &a(first, 0);
      std::copy_n(column, first, &triangle(first, 0));
      std::fill_n(column, first, 0.0);
      triangle(first, first) = make_reflector_at_any_scale(column + first, a.length - first);
    }
    reflect(blocks, a.part(first, cut), first, a.part(first + cut, count - cut), Order::forward, arena);
    first += cut;
  }
}

}  // namespace

double make_reflector(double* x, std::int64_t count) {
  return finish_reflector(x, count, orthogonal_routines().dot(x + 1, x + 1, count - 1));
}

void reflect(const Blocks<double>& blocks, const Vectors& reflectors, std::int64_t first, const Vectors& z, Order order,
             Arena arena) {
  // G costs as much as reflecting as many vectors as the block has reflectors.
  const std::int64_t most =
      z.count < 4 * tuned::reflectors_at_once ? tuned::reflectors_at_once / 2 : tuned::reflectors_at_once;
  const std::int64_t steps = ceil_div(reflectors.count, most);
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::int64_t i = (order == Order::forward ? step : steps - 1 - step) * most;
    const Vectors some = reflectors.part(i, std::min(most, reflectors.count - i));
    const Vectors reached = order == Order::backward_on_diagonal ? z.part(i, z.count - i) : z;
    if (some.count < tuned::panel_columns || reached.count < tuned::least_block_rows ||
        some.length - first - i < tuned::least_block_length) {
      reflect_one_by_one(some, first + i, reached, order);
    } else {
      reflect_as_block(blocks, some, first + i, reached, order == Order::forward, arena);
    }
  }
}

std::int64_t reflect_scratch_elements(std::int64_t vectors) {
  return Arena::room(tuned::reflectors_at_once + vectors, tuned::reflectors_at_once);
}

void triangularise(const Blocks<double>& blocks, const Vectors& a, const Vectors& triangle, Arena arena) {
  const std::int64_t count = triangle.count;
  triangularise_columns(blocks, a, triangle, 0, count, arena);
  if (a.count > count) reflect(blocks, a.part(0, count), 0, a.part(count, a.count - count), Order::forward, arena);
}

double greatest_in(const Vectors& a) { return orthogonal_routines().greatest(a.data, a.count * a.row); }

double normalise(const Vectors& a) {
  const double greatest = greatest_in(a);
  if (std::isnan(greatest)) return greatest;
  const double scale = power_of_two_near(greatest);
  orthogonal_routines().scale(a.data, a.count * a.row, 1 / scale);
  return scale;
}

void fill_with_nan(const Matrix<double>& a, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t i = 0; i < rows; ++i) std::fill_n(&a(i, 0), columns, std::nan(""));
}

void qr(const Blocks<double>& blocks, const Rectangle& a, const Matrix<double>& q, const Matrix<double>& r,
        Arena arena) {
  const std::int64_t count = std::min(a.rows, a.columns);
  const Vectors columns = arena.columns_of(blocks, a.entries, a.rows, a.columns);
  if (std::isnan(greatest_in(columns))) return fill_with_nan(q, a.rows, count), fill_with_nan(r, count, a.columns);
  const Vectors triangle = arena.zeros(blocks, count, count), basis = arena.zeros(blocks, count, a.rows);
  triangularise(blocks, columns, triangle, arena);

  blocks.copy(readable(triangle).transposed(), r, count, count);
  if (a.is_wide())
    blocks.copy(readable(columns.from(count, 0)).transposed(), r.from(0, count), count, a.columns - count);
  for (std::int64_t i = 0; i < count; ++i) {
    basis(i, i) = r(i, i) < 0 ? -1 : 1;
    if (r(i, i) < 0) blocks.routines.negate(&r(i, i), a.columns - i);
  }
  reflect(blocks, columns.part(0, count), 0, basis, Order::backward_on_diagonal, arena);
  blocks.copy(readable(basis).transposed(), q, a.rows, count);
}

std::int64_t qr_scratch_elements(std::int64_t rows, std::int64_t columns) {
  const std::int64_t count = std::min(rows, columns);
  return Arena::room(columns + count, rows) + Arena::room(count, count) + reflect_scratch_elements(columns);
}

}  // namespace tenon::cpu::linalg
