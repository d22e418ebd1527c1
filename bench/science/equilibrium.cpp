// A deep equilibrium layer's loss and gradient. equilibrium.py is the same work.
#include "../recipe.hpp"

namespace bench {

// The layer's output is the z with z = tanh(z w + x u + b). Both solves repeat their step to a tolerance of 1e-5.
Recipe equilibrium(const Extents& sizes) {
  const std::int64_t batch = sizes[0], width = sizes[1];
  const Tensors data{noise({batch, width}, 1), noise({batch, width}, 2)};
  return pure(joined(data, weights({{width, width}, {width, width}, {width}})), [](const Vars& in) {
    const Var &w = in[2], injected = matmul(in[0], in[3]) + in[4];
    const auto layer = [&](const Vars& z) { return Vars{tanh(matmul(z[0], w) + injected)}; };
    const Var loss = nn::mse(solvers::fixed_point(layer, {zeros_like(injected)}, {.tolerance = 1e-5})[0], in[1]);
    return joined({loss}, grad(loss, from(in, 2)));
  });
}

}  // namespace bench
