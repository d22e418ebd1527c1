// Fits a deep, narrow network to a wavy surface twice from the same start: Hessian-free, then with Adam for as long.
#include <tenon/tenon.hpp>

#include <chrono>
#include <cstdio>

#include "support/options.hpp"

using namespace tenon;

int main(int argc, char** argv) try {
  int steps = 200;
  parse_options(argc, argv, "Trains a network Hessian-free, and with Adam for as long.",
                {{"--steps", &steps, "Newton steps"}});

  const nn::Store store(1);
  const Var x = constant(eval(2 * store.rng().uniform({1024, 2}) - 1));
  const Var target = sin(5 * x[{ellipsis, Slice{0, 1}}]) * cos(4 * x[{ellipsis, Slice{1}}]);
  Var y = x;
  for (int i = 0; i < 4; ++i) y = tanh(nn::Linear(store[i], i == 0 ? 2 : 24, 24)(y));
  y = nn::Linear(store["out"], 24, 1)(y);
  const Var loss = nn::mse(y, target);
  const Vars weights = store.parameters();
  const NamedTensors start = store.state_dict();

  using Time = std::chrono::steady_clock;
  const Time::time_point began = Time::now();
  const curvature::Minimum found = curvature::newton_cg(
      {{}, loss, weights}, curvature::gauss_newton({}, loss, y, weights), {}, {.max_steps = steps, .tolerance = 0});
  const std::chrono::duration<double> taken = Time::now() - began;
  std::printf("Hessian-free  loss %.2e after %d steps and %d products, in %.2f s\n", found.cost, found.steps,
              found.products, taken.count());

  store.load_state_dict(start);
  const Var progress = input("progress", f64, {});
  const Function step =
      compile({progress}, {}, {.updates = train::adam(weights, grad(loss, weights), {.lr = 1e-2 * (1 - progress)})});
  int count = 0;
  for (const Time::time_point again = Time::now(); Time::now() - again < taken; ++count)
    step(std::min((Time::now() - again) / taken, 1.0));
  std::printf("Adam          loss %.2e after %d steps, in as long\n", eval(loss).item<double>(), count);
} catch (const std::exception& error) {
  return report(error);
}
