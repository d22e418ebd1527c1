// The signed determinant, read from the factors of  A[rows] = L U.
#include <tenon/linalg.hpp>

#include <cmath>

#include "ops/custom_rules.hpp"
#include "ops/linalg.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::linalg {
namespace {

struct Pivots {
  Var values;  // The diagonal of U.
  Var sign;    // Of the determinant. It is 0 if a pivot was lost, after which the others mean nothing.
};

Pivots pivots_of(const Var& a) {
  const Vars factors = emit_all(Lu{}, {a});
  const Var& rows = factors[1];
  Vars operands{factors[0]};
  for (const int axis : axis_range(0, rows.rank())) operands.push_back(positions_along(rows.shape(), axis));
  const Var values = emit(Gather{}, joined(operands, {operands.back()}));
  const Var inversions = sum(triu(expand_dims(rows, -1) > expand_dims(rows, -2)), {-2, -1});
  const Var signs = where(any_true(values == 0, -1), 0, prod(sign(values), -1) * (1 - 2 * mod(inversions, 2)));
  // Elimination may stop at a lost pivot before it meets a NaN.
  return {values, where(any_true(isnan(a), {-2, -1}), NAN, signs)};
}

Var determinant(const Vars& x) {
  const Pivots pivots = pivots_of(x[0]);
  const Var sizes = abs(pivots.values), product = prod(sizes, -1);
  // A partial product may leave the range of floats where the whole does not.
  const Var size = where(isfinite(product) & (product != 0), product, exp(sum(log(sizes), -1)));
  return where(pivots.sign == 0, 0, pivots.sign * size);
}

bool has_at_most(int rows, const Var& a) { return a.dim(-1).known() && extent_of(a.dim(-1)) <= rows; }

// Up to three rows they are a short polynomial, which is right at singular matrices too.
Var small_cofactors(const Var& a) {
  const std::int64_t size = extent_of(a.dim(-1));
  if (size < 2) return ones_like(a);
  const auto ahead = [&](int down, int across) { return roll(roll(a, -down, -2), -across, -1); };
  if (size == 2) return where(eye(2, boolean), ahead(1, 1), -ahead(1, 1));
  return ahead(1, 1) * ahead(2, 2) - ahead(1, 2) * ahead(2, 1);
}

// det(A) A^-T, and NaN where the determinant is 0. The inverse comes from the factors that gave the determinant, so
// that the error of a tiny pivot cancels.
Var cofactors_by_inverse(const Var& a, const Var& det) {
  const Var scale = expand_dims(det, {-2, -1}), is_regular = isfinite(scale) & (scale != 0);
  const Var identity = conformed(eye(a.dim(-1), boolean), type_of(a));
  const Vars factors = emit_all(Lu{}, {where(is_regular, a, identity)});
  const Var halfway =
      emit(Solve{Solve::Part::lower}, {Lu::lower_factor(factors[0]), Lu::with_rows(identity, factors[1])});
  const Var inverse = emit(Solve{Solve::Part::upper}, {factors[0], halfway});
  return scale * where(is_regular, 1, full(NAN, {a.dtype(), {}})) * matrix_transpose(inverse);
}

Var tangent_of_determinant(const Vars& x, const Var& det, const Vars& dx) {
  const Var& a = x[0];
  return sum((has_at_most(3, a) ? small_cofactors(a) : cofactors_by_inverse(a, det)) * dx[0], {-2, -1});
}

}  // namespace

// In f64, since the derivatives of a determinant may fit in an f32 where it does not.
Var det(Operand a) {
  const Site site("det", a);
  const Var matrix = checked_square(*a), wide = as_dtype(matrix, f64);
  // Expanding by a row is quicker. With three rows it cancels more than elimination, which the spare digits cover.
  const bool expands = matrix.dim(-1) != 0 && has_at_most(matrix.dtype() == f32 ? 3 : 2, matrix);
  const Var result = expands ? sum(narrowed(wide * small_cofactors(wide), wide.rank() - 2, 0, 1), {-2, -1})
                             : with_rop(determinant, tangent_of_determinant, {wide});
  return promoted_to(result, {matrix.dtype(), result.shape()});
}

SignedLog slogdet(Operand a) {
  const Site site("slogdet", a);
  const Var matrix = checked_square(*a), size = logabsdet(matrix);
  return {where(size == -infinity, 0, pivots_of(emit(StopGradient{}, {matrix})).sign), size};
}

}  // namespace tenon::linalg
