// Writes the model that newton.c works on: a network that has learned where the hand of a two-link arm is, given the
// angles x of its joints. A model exported from PyTorch would serve as well.
#include <tenon/onnx.hpp>
#include <tenon/tenon.hpp>

#include <iostream>

using namespace tenon;

int main(int argc, char** argv) try {
  const nn::Store store;
  const nn::Linear first(store["first"], 2, 32), second(store["second"], 32, 32), last(store["last"], 32, 2);
  const auto network = [&](const Var& angles) { return last(tanh(second(tanh(first(angles))))); };

  Rng rng(1);
  const Var angles = 2 * rng.uniform({64, 2}), directions = cumsum(angles, 1);
  const Var loss = nn::mse(network(angles), stack({sum(cos(directions), 1), sum(sin(directions), 1)}, 1));
  const Function step =
      compile({}, {loss}, {.updates = train::adam(store.parameters(), grad(loss, store.parameters()), {.lr = 0.003})});
  for (int i = 0; i < 3000; ++i) step();

  const Var x = input("x", f32, {"batch", 2});
  save_onnx(argc > 1 ? argv[1] : "arm.onnx", compile({x}, {network(x).named("hand")}));
} catch (const std::exception& error) {
  std::cerr << "train_arm: " << error.what() << '\n';
  return 1;
}
