// Solves Poisson's equation on the unit square with a physics-informed network, and checks it against the exact answer.
#include <tenon/tenon.hpp>

#include <cstdio>
#include <numbers>

#include "support/options.hpp"

using namespace tenon;
using std::numbers::pi;

int main(int argc, char** argv) try {
  int steps = 1000;
  parse_options(argc, argv, "Solves Poisson's equation with a physics-informed network.",
                {{"--steps", &steps, "Steps of L-BFGS"}});

  const nn::Store store(1, f64);
  const nn::Linear fc1(store["fc1"], 2, 20), fc2(store["fc2"], 20, 20), fc3(store["fc3"], 20, 1);
  const Var points = input("points", f64, {"n", 2});
  // The first factor makes u zero on the boundary.
  const Var u = 16 * prod(points * (1 - points), 1) * squeeze(fc3(tanh(fc2(tanh(fc1(4 * points - 2))))), 1);
  const Var exact = sin(pi * points[{ellipsis, 0}]) * sin(2 * pi * points[{ellipsis, 1}]);
  const Var source = -5 * pi * pi * exact;
  const Var loss = nn::mse(laplacian(u, points, {.batch_axes = 1}), source);

  const auto show = [](const curvature::Minimum& so_far) {
    if (so_far.steps % 100 == 0) std::printf("step %4d  loss %.3e\n", so_far.steps, so_far.cost);
    return true;
  };
  const Tensor training = eval(store.rng().uniform({400, 2}, f64)), test = eval(store.rng().uniform({10000, 2}, f64));
  curvature::lbfgs({{points}, loss, store.parameters()}, {training}, {.max_steps = steps, .keep_going = show});
  std::printf("relative error %.5f\n",
              compile({points}, {l2_norm(u - exact) / l2_norm(exact)})(test)[0].item<double>());
} catch (const std::exception& error) {
  return report(error);
}
