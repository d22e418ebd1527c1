#include "ops/linalg.hpp"

#include <tenon/linalg.hpp>

#include <cmath>

#include "ops/custom_rules.hpp"
#include "ops/primitives/linalg.hpp"

namespace tenon::linalg {
namespace {

// A matrix that is broadcast is factorised once: the right sides that share it become more columns.
Var solved_with_broadcasting(const Solve& solve, const Var& a, const Var& b) {
  const auto batch_of = [](const Var& m) { return part_of(m.shape(), 0, m.shape().size() - 2); };
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const int rows = static_cast<int>(batch.size()), columns = rows + 1;
  const auto stretched = [&](const Var& m) { return expanded(m, joined(batch, {m.dim(-2), m.dim(-1)})); };
  const Shape own = joined(Shape(batch.size() + 2 - a.shape().size(), 1), a.shape());
  AxisList shared = axis_range(0, rows);
  std::erase_if(shared, [&](int axis) { return at(own, axis) != 1 || at(batch, axis) == 1; });
  if (shared.empty()) return emit(solve, {stretched(a), stretched(b)});

  const AxisList apart = other_axes(shared, rows), order = joined(joined(joined(apart, {rows}), shared), {columns});
  const Var sides = permuted(stretched(b), order);
  const Shape front = part_of(sides.shape(), 0, apart.size() + 1), wide = part_of(sides.shape(), front.size());
  const Var matrices = expanded(reshaped(a, picked(own, joined(apart, {rows, columns}))), joined(front, {a.dim(-1)}));
  const Var solution = emit(solve, {matrices, reshaped(sides, joined(front, {product_of(wide)}))});
  AxisList back;
  for (const int axis : axis_range(0, columns + 1)) back.push_back(position_in(order, axis));
  return permuted(reshaped(solution, sides.shape()), back);
}

Var solved(const char* name, const Solve& solve, const Operand& matrix, const Operand& right_side) {
  const Site site(name, {{"matrix", matrix}, {"right side", right_side}});
  if (right_side->rank() == 0) fail<ShapeError>("the right side must be a vector or a matrix");
  const bool is_vector = right_side->rank() == 1;
  const Vars x = hardened(promoted({*matrix, is_vector ? expand_dims(right_side, 1) : *right_side}, true));
  const Var a = checked_square(x[0]), &b = x[1];
  if (a.dim(-1) != b.dim(-2))
    fail<ShapeError>("the matrix has {} rows but the right side has {}", str(a.dim(-1)), str(b.dim(-2)));
  const Var solution = solved_with_broadcasting(solve, a, b);
  return is_vector ? squeeze(solution, -1) : solution;
}

Solve::Part triangle_for(TriangularOptions options) { return options.lower ? Solve::Part::lower : Solve::Part::upper; }

Var inverse(const Operand& a, OnFailure on_failure) {
  const Site site("inv", a);
  const Var matrix = checked_square(*a);
  return solved("solve", {Solve::Part::whole, on_failure}, matrix, eye(matrix.dim(-1), boolean));
}

}  // namespace

Var checked_square(const Var& a) {
  if (a.rank() < 2 || a.dim(-1) != a.dim(-2))
    fail<ShapeError>("the last two axes of {} are not a square", str(a.shape()));
  return as_float(hardened(a));
}

// Halved first, so that the sum cannot overflow.
Var symmetric_part(const Var& a) {
  const Var half = checked_square(a) * 0.5;
  return half + matrix_transpose(half);
}

Var solve(Operand a, Operand b) { return solved("solve", {Solve::Part::whole}, a, b); }

Var solve_triangular(Operand a, Operand b, TriangularOptions options) {
  return solved("solve_triangular", {triangle_for(options)}, a, b);
}

Var inv(Operand a) { return inverse(a, OnFailure::throws); }

Var cholesky(Operand a) {
  const Site site("cholesky", a);
  return emit(Cholesky{}, {checked_square(*a)});
}

Var logabsdet(Operand a) {
  const Site site("logabsdet", a);
  return emit(LogAbsDet{}, {checked_square(*a)});
}

Eigensystem eigh(Operand a) {
  const Site site("eigh", a);
  const Vars system = emit_all(Eigh{}, {symmetric_part(*a)});
  return {system[0], system[1]};
}

// ---- The same, with NaN for a matrix that fails ----

Var or_nan::solve(Operand a, Operand b) { return solved("solve", {Solve::Part::whole, OnFailure::gives_nan}, a, b); }

Var or_nan::solve_triangular(Operand a, Operand b, TriangularOptions options) {
  return solved("solve_triangular", {triangle_for(options), OnFailure::gives_nan}, a, b);
}

Var or_nan::inv(Operand a) { return inverse(a, OnFailure::gives_nan); }

Var or_nan::cholesky(Operand a) {
  const Site site("cholesky", a);
  return emit(Cholesky{OnFailure::gives_nan}, {checked_square(*a)});
}

Var or_nan::logabsdet(Operand a) {
  const Site site("logabsdet", a);
  const auto tangent = [](const Vars& x, const Var&, const Vars& dx) {
    return sum(matrix_transpose(or_nan::inv(x[0])) * dx[0], {-2, -1});
  };
  return with_rop([](const Vars& x) { return linalg::logabsdet(x[0]); }, tangent, {checked_square(*a)});
}

SignedLog or_nan::slogdet(Operand a) {
  const Site site("slogdet", a);
  return {linalg::slogdet(a).sign, or_nan::logabsdet(a)};
}

// A factor passes its NaN on to derivatives, which a `where` would not.
Eigensystem or_nan::eigh(Operand a) {
  const Site site("eigh", a);
  const auto [values, vectors] = linalg::eigh(a);
  const Var one_or_nan = where(all_true(isfinite(a), {-2, -1}), 1, full(NAN, {values.dtype(), {}}));
  return {values * expand_dims(one_or_nan, -1), vectors * expand_dims(one_or_nan, {-2, -1})};
}

}  // namespace tenon::linalg
