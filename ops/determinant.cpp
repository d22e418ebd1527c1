// The signed determinant, read from the factors of  A[rows] = L U.
#include <tenon/control.hpp>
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

Var tangent_if_regular(const Vars& x, const Var& det, const Vars& dx) {
  return sum(cofactors_by_inverse(x[0], det) * dx[0], {-2, -1});
}

// Zeros, whose derivatives are NaN.
Var zeros_without_slope(const Var& a) {
  const auto unknown = [](const Vars&, const Var& y, const Vars& dx) {
    return expanded(sum(dx[0], {-2, -1}, keepdims) * NAN, y.shape());
  };
  return with_rop([](const Vars& x) { return zeros_like(x[0]); }, unknown, {a});
}

// Along a constant E of rank one, cofactors are linear. So those of A are the mean of those of A + E and A - E, and so
// are all their derivatives. An E made of the null vectors makes both regular. If A lacks more than one rank, its
// cofactors are 0.
Var cofactors_if_singular(const Var& a) {
  const auto scale_along = [](const Var& m, int axis) {
    const Var total = sum(abs(m), axis, keepdims);
    return where(total == 0, 1, total);
  };
  // Rows and columns are brought to one size, so that the SVD takes no small one for zero.
  const Var fixed = emit(StopGradient{}, {a}), of_rows = scale_along(fixed, -1);
  const Var of_columns = scale_along(fixed / of_rows, -2);
  const auto [u, values, vt] = svd(fixed / of_rows / of_columns);
  const Dim size = a.dim(-1);
  const Var from_last = flip(arange(size), 0);
  const auto last = [&](const Var& m, int back) { return sum(where(from_last == back, m, 0), -1, keepdims); };
  const Var least_kept = expand_dims(last(values, 1), -1) + (full(size, {i64, {}}) == 1);
  const Var lacks_one = least_kept > full(4 * size, {f64, {}}) * std::numeric_limits<double>::epsilon();
  const Var step = least_kept * of_rows * last(u, 0) * (matrix_transpose(last(matrix_transpose(vt), 0)) * of_columns);

  const Var middle = where(lacks_one, a, 0), both = stack({middle + step, middle - step});
  const Var around = cofactors_by_inverse(both, with_rop(determinant, tangent_if_regular, {both}));
  return where(lacks_one, mean(around, 0), zeros_without_slope(where(lacks_one, 0, a)));
}

Var large_cofactors(const Var& a, const Var& det) {
  const Var is_singular = expand_dims(det == 0, {-2, -1});
  const Vars of_singular = cond(
      any_true(is_singular), [&] { return Vars{cofactors_if_singular(where(is_singular, a, 0))}; },
      [&] { return Vars{zeros_like(a)}; });
  return where(is_singular, of_singular[0], cofactors_by_inverse(a, det));
}

Var tangent_of_determinant(const Vars& x, const Var& det, const Vars& dx) {
  const Var& a = x[0];
  return sum((has_at_most(3, a) ? small_cofactors(a) : large_cofactors(a, det)) * dx[0], {-2, -1});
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
