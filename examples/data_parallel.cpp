// The perceptron of mlp.cpp, with each batch shared among processes: mpirun -n 4 ./data_parallel
#include <tenon/mpi.hpp>
#include <tenon/tenon.hpp>

#include <cstdio>

#include "fashion_mnist.hpp"
#include "support/settings.hpp"

using namespace tenon;

int main(int argc, char** argv) try {
  Settings settings{.epochs = 20};
  DataSource source;
  settings.parse(argc, argv, "Trains mlp's perceptron on the ranks that mpirun starts.", source.options());
  const distributed::Group ranks = mpi::world();
  const auto [training, test] = source.read();

  const nn::Store store(settings.seed);
  const nn::Linear fc1(store["fc1"], pixels, 256), fc2(store["fc2"], 256, 128), fc3(store["fc3"], 128, classes);

  const auto objective = [&](const Vars& batch, const nn::Mode&) -> Vars {
    const Var logits = fc3(relu(fc2(relu(fc1(batch[0] / 255)))));
    return {nn::cross_entropy(logits, batch[1]), nn::accuracy(logits, batch[1])};
  };
  const auto update = [weights = store.parameters()](const Var& loss, const train::Clock& clock) {
    return train::adam(weights, grad(loss, weights), {.lr = 2e-3 * train::linear_decay(clock)});
  };
  train::Trainer trainer(objective, update, {training.images, training.labels},
                         settings.applied_to({.batch_size = 128, .ranks = ranks}));
  settings.fit(trainer, ranks.rank() == 0);
  if (ranks.rank() == 0)
    std::printf("test accuracy %.2f%%\n", 100 * trainer.evaluate({test.images, test.labels})["accuracy"]);
} catch (const std::exception& error) {
  return report(error);
}
