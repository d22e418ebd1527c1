// Types, forms and derivatives. The reference code is in linalg_reference.cpp.
#include "ops/primitives/linalg.hpp"

#include <cmath>

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/guarding.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/indexing.hpp"

namespace tenon {
namespace {

std::string which(std::int64_t matrix, std::int64_t count) {
  return count == 1 ? "the matrix" : fmt::format("matrix {} of {}", matrix, count);
}

Var identity_like(const Var& square) { return eye(square.dim(-1), boolean); }

void check_squares(const Form& form, std::size_t count) {
  form.operands(count);
  form.floats();
  form.require(form.x[0].rank() >= 2 && form.x[0].dim(-1) == form.x[0].dim(-2), "square matrices");
}

// For operands that end with a matrix and a right side. Each column of that stands alone, so the result can be guarded.
void guard_columns(Guarding& given, Solve::Part part, OnFailure on_failure = OnFailure::throws) {
  const std::size_t right_side = given.x.size() - 1;
  if (given.sole_linear() != right_side) return;
  const int rows = given.x[right_side].rank() - 2;
  given.derive_result(right_side, [&](const Var& mask) {
    if (part == Solve::Part::whole) return masks::any_along(mask, {rows});
    return any_so_far(mask, {Combine::sum, rows, part == Solve::Part::upper});
  });
  const Hazard hazard = on_failure == OnFailure::throws ? hazard_of_factor(given.x[right_side - 1]) : Hazard::singular;
  given.pending = guard_for(hazard, Hazard::singular, given.result);
}

}  // namespace

Traits traits_for(OnFailure on_failure) {
  return {.can_fail = on_failure == OnFailure::throws, .has_poles = on_failure == OnFailure::gives_nan};
}

std::string_view Solve::name() const {
  if (on_failure == OnFailure::gives_nan)
    return part == Part::whole ? "solve_or_nan" : part == Part::lower ? "solve_lower_or_nan" : "solve_upper_or_nan";
  return part == Part::whole ? "solve" : part == Part::lower ? "solve_lower" : "solve_upper";
}

bool Solve::is_lost(double pivot, double cancelled, std::int64_t size) {
  return std::isfinite(cancelled) &&
         std::abs(pivot) <= static_cast<double>(size) * std::numeric_limits<double>::epsilon() * cancelled;
}

void Solve::refuse(std::int64_t matrix, std::int64_t count) {
  fail<NumericError>("{} is singular", which(matrix, count));
}

Var Solve::jvp(const Jvp& given) const {
  Var through_a;
  if (const Var& da = given.dx[0]; is_set(da))
    through_a = -matmul(part == Part::whole ? da : part == Part::lower ? tril(da) : triu(da), given.y[0]);
  return emit(*this, {given.x[0], sum_of(through_a, given.dx[1])});
}

Vars Solve::transpose(const Transposing& given) const {
  if (given.linear[0]) fail_not_linear(name());
  const Part mirrored = part == Part::whole ? part : part == Part::lower ? Part::upper : Part::lower;
  return {Var(), emit(Solve{mirrored, on_failure}, {matrix_transpose(given.x[0]), given.cotangents[0]})};
}

Var Solve::batch(const Batching& given) const {
  if (given.batched[0]) return emit(*this, all_with_lanes(given));
  // One matrix for all lanes is factorised once: they become more columns.
  const int last = given.x[1].rank() - 1;
  const Var b = moved_axis(given.x[1], 0, last);
  const Shape wide = joined(part_of(b.shape(), 0, b.shape().size() - 2), {b.dim(-2) * given.lanes});
  return moved_axis(reshaped(emit(*this, {given.x[0], reshaped(b, wide)}), b.shape()), last, 0);
}

void Solve::check(const Form& form) {
  check_squares(form, 2);
  form.one_dtype();
  const Var &a = form.x[0], &b = form.x[1];
  form.require(b.rank() == a.rank() && with_item(b.shape(), b.rank() - 1, a.dim(-1)) == a.shape(),
               "a right side that fits");
}

void Solve::guard(Guarding& given) const { guard_columns(given, part, on_failure); }

double Solve::flops(const Node& node) const {
  const Var& a = node.operands[0];
  const double substitution = element_count(node.types[0].shape) * element_count({a.dim(-1)});
  return part == Part::whole ? 2 * (Cholesky::flops(node) + substitution) : substitution;
}

void Cholesky::check(const Form& form) { check_squares(form, 1); }

double Cholesky::flops(const Node& node) {
  const Var& a = node.operands[0];
  return element_count(a.shape()) * element_count({a.dim(-1)}) / 3;
}

void Cholesky::refuse(std::int64_t matrix, std::int64_t count) {
  fail<NumericError>("{} is not positive definite", which(matrix, count));
}

Var Cholesky::jvp(const Jvp& given) { return emit(CholeskyDerivative{false}, {given.y[0], given.dx[0]}); }

// Differentiating either equation leaves the same equation for the result's tangent, with another right side.
Var CholeskyDerivative::jvp(const Jvp& given) const {
  Var through_factor;
  if (const Var& dl = given.dx[0]; is_set(dl))
    through_factor = -2 * matmul(given.y[0], adjoint ? tril(dl) : matrix_transpose(tril(dl)));
  return emit(*this, {given.x[0], sum_of(through_factor, given.dx[1])});
}

Vars CholeskyDerivative::transpose(const Transposing& given) const {
  if (given.linear[0]) fail_not_linear(name());
  return {Var(), emit(CholeskyDerivative{!adjoint}, {given.x[0], given.cotangents[0]})};
}

void CholeskyDerivative::check(const Form& form) {
  check_squares(form, 2);
  form.require(type_of(form.x[0]) == type_of(form.x[1]), "a factor and a matrix of its type");
}

// Column j of the factor depends only on entries that lie in a row or a column up to j.
void CholeskyDerivative::guard(Guarding& given) const {
  if (given.sole_linear() != 1) return;
  const int columns = given.x[1].rank() - 1, rows = columns - 1;
  const auto with_mirror = [](const Var& mask) {
    return is_set(mask) ? masks::either(mask, matrix_transpose(mask)) : mask;
  };
  given.derive_result(1, [&](const Var& mask) {
    const Var reached =
        any_so_far(masks::any_along(adjoint ? mask : with_mirror(mask), {rows}), {Combine::sum, columns, adjoint});
    return adjoint ? with_mirror(reached) : reached;
  });
  given.pending = guard_for(hazard_of_factor(given.x[0]), Hazard::singular, given.result);
}

void Lu::check(const Form& form) { check_squares(form, 1); }

Types Lu::infer(const Vars& x) { return {type_of(x[0]), {i64, part_of(x[0].shape(), 0, x[0].shape().size() - 1)}}; }

Var Lu::lower_factor(const Var& factors) { return where(identity_like(factors), 1, factors); }

Var Lu::with_rows(const Var& x, const Var& rows) {
  Vars operands{x};
  for (const int axis : axis_range(0, rows.rank() - 1)) operands.push_back(positions_along(rows.shape(), axis));
  return emit(Gather{}, joined(operands, {rows}));
}

// M = L^-1 dA[rows] U^-1 is the sum of L^-1 dL, which lies below the diagonal, and dU U^-1, which does not.
Vars Lu::jvp(const Jvp& given) {
  const Var &factors = given.y[0], lower = lower_factor(factors);
  const Solve divide{Solve::Part::lower};
  const Var left = emit(divide, {lower, with_rows(given.dx[0], given.y[1])});
  const Var m = matrix_transpose(emit(divide, {matrix_transpose(factors), matrix_transpose(left)}));
  return {matmul(tril(lower), tril(m, -1)) + matmul(triu(m), triu(factors)), Var()};
}

void LogAbsDet::check(const Form& form) { check_squares(form, 1); }

Var LogAbsDet::jvp(const Jvp& given) {
  const Var& a = given.x[0];
  const Var inverse = emit(Solve{Solve::Part::whole}, {a, conformed(identity_like(a), type_of(a))});
  return sum(matrix_transpose(inverse) * given.dx[0], {-2, -1});
}

void Eigh::check(const Form& form) { check_squares(form, 1); }

Types Eigh::infer(const Vars& x) {
  return {{x[0].dtype(), part_of(x[0].shape(), 0, x[0].shape().size() - 1)}, type_of(x[0])};
}

Vars Eigh::jvp(const Jvp& given) {
  const Var &values = given.y[0], &vectors = given.y[1];
  const Var moved = matmul(given.dx[0], vectors);
  return {sum(vectors * moved, -2), emit(Resolvent{}, {given.x[0], values, vectors, moved})};
}

// Q ((Q^T B) / gaps), where gaps[i, j] = w[j] - w[i]. Values that differ by no more than their rounding are equal.
Var Resolvent::lowered(const Vars& x) {
  const Var &values = x[1], &vectors = x[2], &b = x[3];
  if (product_of(b.shape()) == 0) return b;
  constexpr double f64_epsilon = std::numeric_limits<double>::epsilon();
  const double epsilon = epsilon_of(b.dtype());
  const Var of_factorising = full(4 * b.dim(-1), {b.dtype(), {}}) * f64_epsilon;
  const Var sizes = expand_dims(abs(values), -2), largest = amax(sizes, -1, keepdims);
  const Var rounding = 16 * epsilon * sizes + (2 * epsilon + of_factorising) * largest;
  const Var gaps = expand_dims(values, -2) - expand_dims(values, -1);
  const Var weights = where(identity_like(b), 0, where(abs(gaps) > rounding, 1 / gaps, NAN));
  return matmul(vectors, matmul(matrix_transpose(vectors), b) * weights);
}

void Resolvent::reference(const Tensors& x, const Tensor& y) {
  Vars operands;
  for (const Tensor& operand : x) operands.push_back(placeholder({operand.dtype(), operand.shape()}));
  copy_elements(y, evaluate({operands, {lowered(operands)}}, x)[0]);
}

// For one column, with S = (w - A)^+ and x = S b:   dx = S (db + (dA - dw) x - dq (q . b)) - q (dq . x).
Var Resolvent::jvp(const Jvp& given) const {
  const Var &q = given.x[2], &b = given.x[3], &x = given.y[0];
  const Var &da = given.dx[0], &dw = given.dx[1], &dq = given.dx[2];
  Var moved = given.dx[3];
  if (is_set(da)) moved = sum_of(moved, matmul(da, x));
  if (is_set(dw)) moved = sum_of(moved, -(expand_dims(dw, -2) * x));
  if (is_set(dq)) moved = sum_of(moved, -(dq * sum(q * b, -2, keepdims)));
  const Var across = emit(*this, with_item(given.x, 3, moved));
  return is_set(dq) ? across - q * sum(dq * x, -2, keepdims) : across;
}

Vars Resolvent::transpose(const Transposing& given) const {
  if (given.linear[0] || given.linear[1] || given.linear[2]) fail_not_linear(name());
  return with_item(Vars(4), 3, emit(*this, with_item(given.x, 3, given.cotangents[0])));
}

void Resolvent::check(const Form& form) {
  check_squares(form, 4);
  const Type& matrix = type_of(form.x[0]);
  form.require(types_of(form.x) == joined(joined(Types{matrix}, Eigh::infer(form.x)), {matrix}),
               "a matrix, its values and vectors, and a right side of its type");
}

void Resolvent::guard(Guarding& given) { guard_columns(given, Solve::Part::whole); }

}  // namespace tenon
