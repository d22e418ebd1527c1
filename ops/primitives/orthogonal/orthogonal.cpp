// Types, forms and derivatives. No formula here asks whether a matrix is tall or wide, since names may leave that open.
#include "ops/primitives/orthogonal/orthogonal.hpp"

#include <cmath>

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/guarding.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

Dim shorter_side(const Var& a) { return min_of(a.dim(-2), a.dim(-1)); }
Dim longer_side(const Var& a) { return max_of(a.dim(-2), a.dim(-1)); }

// With the dtype and the leading axes of `a`.
Type stacked_like(const Var& a, const Shape& each) {
  return {a.dtype(), joined(part_of(a.shape(), 0, a.shape().size() - 2), each)};
}

// A' B.
Var transposed_times(const Var& a, const Var& b) { return matmul(matrix_transpose(a), b); }

// A factor for a derivative that may not exist. Unlike a `where` on the derivative, it is linear, so it transposes.
Var one_or_nan(const Var& exists, DType dtype) { return where(exists, 1, full(NAN, {dtype, {}})); }

// The error that storing and factorising `a` leave in its factors, as a fraction of their size.
Var rounding_of(const Var& a) {
  return 2 * epsilon_of(a.dtype()) + full(4 * longer_side(a), {a.dtype(), {}}) * epsilon_of(f64);
}

// A row with the singular values of `a`, and NaN for those that are zero but for rounding.
Var divisors_from(const Var& values, const Var& a) {
  return expand_dims(values * one_or_nan(values > rounding_of(a) * first_of(values), a.dtype()), -2);
}

// For an op whose last operand is a right side, each column of which stands alone.
void guard_columns(Guarding& given, Hazard hazard) {
  const std::size_t right_side = given.x.size() - 1;
  if (given.sole_linear() != right_side) return;
  const int rows = given.x[right_side].rank() - 2;
  given.derive_result(right_side, [&](const Var& mask) { return masks::any_along(mask, {rows}); });
  given.pending = guard_for(hazard, Hazard::singular, given.result);
}

void check_matrices(const Form& form, std::size_t count) {
  form.operands(count);
  form.floats();
  form.one_dtype();
  form.require(form.x[0].rank() >= 2, "matrices");
}

}  // namespace

Var first_of(const Var& values) { return sum(where(emit(Iota{values.dim(-1)}) == 0, values, 0), -1, keepdims); }

// ---- QR ----

Types Qr::infer(const Vars& x) {
  const Var& a = x[0];
  return {stacked_like(a, {a.dim(-2), shorter_side(a)}), stacked_like(a, {shorter_side(a), a.dim(-1)})};
}

void Qr::check(const Form& form) { check_matrices(form, 1); }

double Qr::flops(const Node& node) {
  const Var& a = node.operands[0];
  return 4 * element_count(a.shape()) * element_count({shorter_side(a)});
}

// On the first k columns R is square. There M = Q' dA R^-1 is the sum of Q' dQ, which is antisymmetric, and dR R^-1,
// which is upper triangular. A column of A that lies in the span of those before it leaves its column of Q free, so
// from there on the factors have no derivative.
Vars Qr::jvp(const Jvp& given) {
  const Var &a = given.x[0], &da = given.dx[0], &q = given.y[0], &r = given.y[1];
  const Dim count = q.dim(-1);
  const auto first_columns = [&](const Var& m) { return narrowed(m, m.rank() - 1, 0, count); };
  const Var square = first_columns(r), on_diagonal = eye(count, boolean);
  const Var is_lost = !(sum(where(on_diagonal, square, 0), -2) > rounding_of(a) * sum(abs(square), -2));
  const Var is_free = cumsum(is_lost, -1) > 0, exists = one_or_nan(!is_free, a.dtype());

  const Var divisor = matrix_transpose(where(on_diagonal & expand_dims(is_free, -2), 1, square));
  const auto divided = [&](const Var& m) {
    return matrix_transpose(emit(Solve{Solve::Part::lower}, {divisor, matrix_transpose(first_columns(m))}));
  };
  const Var projected = transposed_times(q, da), m = divided(projected);
  const Var below = tril(m, -1), above = matrix_transpose(below);
  return {(divided(da) - matmul(q, triu(m) + above)) * expand_dims(exists, -2),
          triu((projected - matmul(below - above, r)) * expand_dims(exists, -1))};
}

// ---- Singular values and vectors ----

Types Svd::infer(const Vars& x) {
  const Var& a = x[0];
  const Dim count = shorter_side(a);
  return {stacked_like(a, {a.dim(-2), count}), stacked_like(a, {count}), stacked_like(a, {a.dim(-1), count})};
}

// Each v is an eigenvector of A'A, and u = A v / s. So a simple v has derivatives even where its s is 0, which has the
// kink of |x| and, like that, the slope 0.
Vars Svd::jvp(const Jvp& given) {
  const Var &a = given.x[0], &da = given.dx[0], &u = given.y[0], &s = given.y[1], &v = given.y[2];
  const Var moved = matmul(da, v), ds = sum(u * moved, -2);
  const Var dv = emit(GramResolvent{}, {a, s, v, transposed_times(da, matmul(a, v)) + transposed_times(a, moved)});
  return {(moved + matmul(a, dv) - u * expand_dims(ds, -2)) / divisors_from(s, a), ds * sign(s), dv};
}

Var SingularValues::jvp(const Jvp& given) {
  return Svd::jvp({given.x, emit_all(Svd{}, given.x), given.dx, given.transforms})[1];
}

// V ((V'B) / gaps), where gaps[i, j] = s[j]^2 - s[i]^2. Values are equal by the test of Resolvent. A wide matrix also
// has the value 0, on all that lies outside the span of V.
Var GramResolvent::lowered(const Vars& x) {
  const Var &a = x[0], &s = x[1], &v = x[2], &b = x[3];
  if (product_of(b.shape()) == 0) return b;
  const Var own = expand_dims(s, -2), others = expand_dims(s, -1), is_own = eye(s.dim(-1), boolean);
  const Var rounding = 16 * epsilon_of(a.dtype()) * own + rounding_of(a) * expand_dims(first_of(s), -1);
  const Var gaps = own - others, parts = transposed_times(v, b);
  const Var inside =
      parts / where(is_own, 1, own + others) * where(is_own, 0, where(abs(gaps) > rounding, 1 / gaps, NAN));
  if (is_nonnegative(a.dim(-2) - a.dim(-1))) return matmul(v, inside);

  const Var divisors = divisors_from(s, a), is_wide = full(a.dim(-1) - a.dim(-2), {i64, {}}) > 0;
  const Var outside = where(is_wide, (b - matmul(v, parts)) / divisors / divisors, 0);
  // A small value magnifies the rounding that the subtraction left inside the span, so that is taken out again.
  return outside + matmul(v, inside - transposed_times(v, outside));
}

void GramResolvent::reference(const Tensors& x, const Tensor& y) {
  Vars operands;
  for (const Tensor& operand : x) operands.push_back(placeholder({operand.dtype(), operand.shape()}));
  copy_elements(y, evaluate({operands, {lowered(operands)}}, x)[0]);
}

// Resolvent's rule, for the matrix A'A and the value |A v|^2. Unlike s, that is smooth at 0.
Var GramResolvent::jvp(const Jvp& given) const {
  const Var &a = given.x[0], &v = given.x[2], &b = given.x[3], &x = given.y[0];
  const Var &da = given.dx[0], &dv = given.dx[2];
  Var moved = given.dx[3];
  if (is_set(da)) {
    const Var of_matrix = transposed_times(da, matmul(a, x)) + transposed_times(a, matmul(da, x));
    moved = sum_of(moved, of_matrix - 2 * sum(matmul(a, v) * matmul(da, v), -2, keepdims) * x);
  }
  if (is_set(dv)) moved = sum_of(moved, -(dv * sum(v * b, -2, keepdims)));
  if (!is_set(moved)) return {};
  const Var across = emit(*this, with_item(given.x, 3, moved));
  return is_set(dv) ? across - v * sum(dv * x, -2, keepdims) : across;
}

Vars GramResolvent::transpose(const Transposing& given) const {
  if (given.linear[0] || given.linear[1] || given.linear[2]) fail_not_linear(name());
  return with_item(Vars(4), 3, emit(*this, with_item(given.x, 3, given.cotangents[0])));
}

void GramResolvent::check(const Form& form) {
  check_matrices(form, 4);
  const Types factors = Svd::infer(form.x);
  form.require(types_of(part_of(form.x, 1)) == Types{factors[1], factors[2], factors[2]},
               "a matrix, its singular values and right vectors, and a right side of their type");
}

void GramResolvent::guard(Guarding& given) { guard_columns(given, Hazard::singular); }

// ---- Least squares ----

Type LeastSquares::infer(const Vars& x) { return stacked_like(x[0], {x[0].dim(-1), x[1].dim(-1)}); }

void LeastSquares::check(const Form& form) const {
  check_matrices(form, 2);
  form.require(rcond < 1, "an rcond below 1");
  const Var &a = form.x[0], &b = form.x[1];
  form.require(b.rank() == a.rank() && with_item(b.shape(), b.rank() - 1, a.dim(-1)) == a.shape(),
               "a right side that fits");
}

// NumPy's, which allows for arithmetic in f64. An f32 was rounded before that, by an amount that hardly grows with
// size.
double LeastSquares::cutoff(DType dtype, std::int64_t longer_side) const {
  return rcond >= 0 ? rcond
                    : (dtype == f32 ? 4 * epsilon_of(f32) : 0) + static_cast<double>(longer_side) * epsilon_of(f64);
}

Var LeastSquares::cutoff(const Var& a) const {
  return cutoff(a.dtype(), 0) + full(rcond >= 0 ? Dim(0) : longer_side(a), {f64, {}}) * epsilon_of(f64);
}

// Golub and Pereyra's formula, which needs no singular vector and holds along any path that keeps the rank:
//
//     dx = A^+ (db - dA x)  +  A^+ A^+' dA' (b - A x)  +  (I - A^+ A) dA' A^+' x
Var LeastSquares::jvp(const Jvp& given) const {
  const Var &a = given.x[0], &b = given.x[1], &x = given.y[0];
  Var da = given.dx[0];
  if (!is_set(da)) return emit(*this, {a, given.dx[1]});
  if (rcond >= 0) {
    // The formula takes the values that were dropped to be zero.
    const Var s = emit(SingularValues{}, {emit(StopGradient{}, {a})}), largest = first_of(s);
    const Var drops_more = any_true((s <= rcond * largest) & (s > LeastSquares{}.cutoff(a) * largest), -1);
    da = da * expand_dims(one_or_nan(!drops_more, a.dtype()), {-2, -1});
  }
  const auto by_transpose = [&](const Var& side) { return emit(*this, {matrix_transpose(a), side}); };
  const Var turned = transposed_times(da, by_transpose(x));
  const Var through_a = by_transpose(transposed_times(da, b - matmul(a, x))) - matmul(da, x) - matmul(a, turned);
  return emit(*this, {a, sum_of(through_a, given.dx[1])}) + turned;
}

Vars LeastSquares::transpose(const Transposing& given) const {
  if (given.linear[0]) fail_not_linear(name());
  return {Var(), emit(*this, {matrix_transpose(given.x[0]), given.cotangents[0]})};
}

Var LeastSquares::on_shared_matrix(const Var& a, const Var& b) const {
  const int extra = b.rank() - a.rank(), columns = a.rank() - 1;
  const AxisList order = joined(joined(axis_range(extra, b.rank() - 1), axis_range(0, extra)), {b.rank() - 1});
  const Var sides = permuted(b, order);
  const Dim count = product_of(part_of(sides.shape(), static_cast<std::size_t>(columns)));
  const Var x = emit(*this, {a, reshaped(sides, with_item(a.shape(), columns, count))});
  AxisList back;
  for (const int axis : axis_range(0, b.rank())) back.push_back(position_in(order, axis));
  return permuted(reshaped(x, with_item(sides.shape(), columns - 1, a.dim(-1))), back);
}

Var LeastSquares::batch(const Batching& given) const {
  return given.batched[0] ? emit(*this, all_with_lanes(given)) : on_shared_matrix(given.x[0], given.x[1]);
}

void LeastSquares::guard(Guarding& given) { guard_columns(given, hazard_of_factor(given.x[0])); }

double LeastSquares::flops(const Node& node) {
  return Qr::flops(node) / 2 + 4 * element_count(node.operands[0].shape()) * element_count({node.operands[1].dim(-1)});
}

}  // namespace tenon
