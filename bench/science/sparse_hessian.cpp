// The tridiagonal Hessian of a chain, as the entries of its lower triangle. sparse_hessian.py is the same work.
#include "../recipe.hpp"

namespace bench {

// Rosenbrock's function. The first result's time includes finding the pattern and colouring it.
Recipe sparse_hessian_of_chain(const Extents& sizes) {
  return pure({noise({sizes[0]}, 1, 1, f64)}, [](const Vars& in) {
    const Var head = in[0][Slice{{}, -1}], tail = in[0][Slice{1}];
    const Var cost = sum(100 * square(tail - square(head)) + square(1 - head));
    return Vars{sparse_hessian(cost, in[0], {.lower_triangle = true}).values};
  });
}

}  // namespace bench
