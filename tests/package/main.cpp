// Trains a 784-256-128-10 perceptron to find ten patterns under noise, and catches one of the library's errors.
#include <tenon/tenon.hpp>

#include <iostream>

int main() try {
  using namespace tenon;
  Rng rng(0);
  const Var labels = mod(arange(2000), 10), images = rng.normal({10, 784})[labels] + 3 * rng.normal({2000, 784});
  const Tensors data = compile({}, {images, labels})();

  const nn::Store store;
  const nn::Linear fc1(store["fc1"], 784, 256), fc2(store["fc2"], 256, 128), fc3(store["fc3"], 128, 10);
  const auto objective = [&](const Vars& batch, const nn::Mode&) -> Vars {
    const Var logits = fc3(relu(fc2(relu(fc1(batch[0])))));
    return {nn::cross_entropy(logits, batch[1]), nn::accuracy(logits, batch[1])};
  };
  const auto update = [weights = store.parameters()](const Var& loss, const train::Clock&) {
    return train::adam(weights, grad(loss, weights));
  };
  train::Trainer trainer(objective, update, data, {.epochs = 2, .batch_size = 128});
  trainer.fit();
  try {
    std::cout << fc1(labels);
    return 1;
  } catch (const ShapeError&) {
    return trainer.evaluate(data)["accuracy"] > 0.95 ? 0 : 1;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
