// Diagonals and cross products.
#include <tenon/linalg.hpp>

#include "ops/linalg/spectral.hpp"

namespace tenon::linalg {

Var diag(Operand x, int offset) {
  const Site site("diag", x);
  if (x->rank() != 1 && x->rank() != 2)
    fail<ShapeError>("it takes a vector or a matrix, and not {}; use vmap for a batch", str(x->shape()));
  if (offset == std::numeric_limits<int>::min()) fail<ShapeError>("the offset {} is out of range", offset);
  const int above = std::max(offset, 0), below = std::max(-offset, 0);
  if (x->rank() == 2) return diagonal((*x)[{Slice{below}, Slice{above}}]);
  return pad(diagonal_matrices(hardened(*x)), {{below, above}, {above, below}});
}

Var cross(Operand a, Operand b, int axis) {
  const Site site("cross", a, b);
  const auto components_of = [&](const Var& x) {
    const int along = axis_of(axis, x);
    if (x.dim(along) != 3) fail<ShapeError>("axis {} of {} must have an extent of 3", axis, str(x.shape()));
    Vars components;
    for (const int i : {0, 1, 2}) components.push_back(squeeze(narrowed(x, along, i, 1), along));
    return components;
  };
  const Vars u = components_of(*a), v = components_of(*b);
  return stack({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]}, axis);
}

}  // namespace tenon::linalg
