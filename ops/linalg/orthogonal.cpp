// The public functions for matrices of any shape.
#include "ops/primitives/orthogonal/orthogonal.hpp"

#include <tenon/linalg.hpp>

namespace tenon::linalg {
namespace {

// As floats.
Var checked_matrix(const Var& a) {
  if (a.rank() < 2) fail<ShapeError>("{} is not a matrix or a stack of matrices", str(a.shape()));
  return as_float(hardened(a));
}

Shape batch_of(const Var& m) { return part_of(m.shape(), 0, m.shape().size() - 2); }
Var stretched_to(const Shape& batch, const Var& m) { return expanded(m, joined(batch, {m.dim(-2), m.dim(-1)})); }

}  // namespace

QrFactors qr(Operand a) {
  const Site site("qr", a);
  const Vars factors = emit_all(Qr{}, {checked_matrix(*a)});
  return {factors[0], factors[1]};
}

SingularSystem svd(Operand a) {
  const Site site("svd", a);
  const Vars factors = emit_all(Svd{}, {checked_matrix(*a)});
  return {factors[0], factors[1], matrix_transpose(factors[2])};
}

Var svdvals(Operand a) {
  const Site site("svdvals", a);
  return emit_all(Svd{}, {checked_matrix(*a)})[1];
}

Var lstsq(Operand a, Operand b, LstsqOptions options) {
  const Site site("lstsq", {{"matrix", a}, {"right side", b}});
  if (b->rank() == 0) fail<ShapeError>("the right side must be a vector or a matrix");
  if (options.rcond && !(*options.rcond >= 0 && *options.rcond < 1))
    fail<Error>("rcond must be in [0, 1), but is {}", *options.rcond);
  const bool is_vector = b->rank() == 1;
  const Vars x = hardened(promoted({*a, is_vector ? expand_dims(b, 1) : *b}, true));
  const Var matrix = checked_matrix(x[0]), &sides = x[1];
  if (matrix.dim(-2) != sides.dim(-2))
    fail<ShapeError>("the matrix has {} rows but the right side has {}", str(matrix.dim(-2)), str(sides.dim(-2)));

  // Leading axes along which the matrix is broadcast share one factorisation.
  const Shape batch = broadcast_shapes(batch_of(matrix), batch_of(sides));
  const Shape shape = batch_of(matrix);
  const Shape own(std::ranges::find_if(shape, [](const Dim& extent) { return extent != 1; }), shape.end());
  const Var matrices = stretched_to(part_of(batch, batch.size() - own.size()),
                                    reshaped(matrix, joined(own, {matrix.dim(-2), matrix.dim(-1)})));
  const Var solution = LeastSquares{options.rcond.value_or(-1)}.on_shared_matrix(matrices, stretched_to(batch, sides));
  return is_vector ? squeeze(solution, -1) : solution;
}

}  // namespace tenon::linalg
