#include "ops/primitives/linalg.hpp"

#include <tenon/linalg.hpp>

namespace tenon::linalg {
namespace {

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

Var solved(const char* name, Solve::Part part, const Operand& matrix, const Operand& right_side) {
  const Site site(name, {{"matrix", matrix}, {"right side", right_side}});
  if (right_side->rank() == 0) fail<ShapeError>("the right side must be a vector or a matrix");
  const bool is_vector = right_side->rank() == 1;
  const Vars x = hardened(promoted({*matrix, is_vector ? expand_dims(right_side, 1) : *right_side}, true));
  const Var a = checked_square(x[0]), &b = x[1];
  if (a.dim(-1) != b.dim(-2))
    fail<ShapeError>("the matrix has {} rows but the right side has {}", str(a.dim(-1)), str(b.dim(-2)));
  const auto batch_of = [](const Var& m) { return part_of(m.shape(), 0, m.shape().size() - 2); };
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const auto stretched = [&](const Var& m) { return expanded(m, joined(batch, {m.dim(-2), m.dim(-1)})); };
  const Var solution = emit(Solve{part}, {stretched(a), stretched(b)});
  return is_vector ? squeeze(solution, -1) : solution;
}

}  // namespace

Var solve(Operand a, Operand b) { return solved("solve", Solve::Part::whole, a, b); }

Var solve_triangular(Operand a, Operand b, TriangularOptions options) {
  return solved("solve_triangular", options.lower ? Solve::Part::lower : Solve::Part::upper, a, b);
}

Var inv(Operand a) {
  const Site site("inv", a);
  const Var matrix = checked_square(*a);
  return solve(matrix, eye(matrix.dim(-1), boolean));
}

Var cholesky(Operand a) {
  const Site site("cholesky", a);
  return emit(Cholesky{}, {symmetric_part(*a)});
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

}  // namespace tenon::linalg
