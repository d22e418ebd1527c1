// Trains a convolutional network, with batch norm and dropout, on Fashion-MNIST.
#include <tenon/tenon.hpp>

#include <cstdio>

#include "fashion_mnist.hpp"
#include "support/settings.hpp"

using namespace tenon;

namespace {

struct Cnn {
  nn::Store store;
  nn::Conv2d conv1{store["conv1"], 1, 16, 3, {.padding = 1, .bias = false}};
  nn::Conv2d conv2{store["conv2"], 16, 32, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm norm1{store["norm1"], 16}, norm2{store["norm2"], 32};
  nn::Linear fc1{store["fc1"], 32 * (side / 4) * (side / 4), 128}, fc2{store["fc2"], 128, classes};

  Var operator()(const Var& images, const nn::Mode& mode) const {
    Var x = reshape(images / 255, {-1, 1, side, side});
    x = relu(max_pool2d(norm1(conv1(x), mode), 2));
    x = relu(max_pool2d(norm2(conv2(x), mode), 2));
    return fc2(nn::dropout(relu(fc1(reshape(x, {x.dim(0), -1}))), 0.2, mode));
  }
};

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 5};
  DataSource source;
  settings.parse(argc, argv, "Trains a convolutional network on Fashion-MNIST with AdamW.", source.options());
  const auto [training, test] = source.read();
  const Cnn model{nn::Store(settings.seed)};

  const auto objective = [&](const Vars& batch, const nn::Mode& mode) -> Vars {
    const Var logits = model(batch[0], mode);
    return {nn::cross_entropy(logits, batch[1]), nn::accuracy(logits, batch[1])};
  };
  const auto update = [weights = model.store.parameters()](const Var& loss, const train::Clock& clock) {
    return train::adamw(weights, grad(loss, weights), {.lr = 3e-3 * train::cosine_decay(clock, {.warmup = 50})});
  };
  train::Trainer trainer(objective, update, {training.images, training.labels},
                         settings.applied_to({.batch_size = 64}));
  settings.fit(trainer);
  std::printf("test accuracy %.2f%%\n", 100 * trainer.evaluate({test.images, test.labels})["accuracy"]);
} catch (const std::exception& error) {
  return report(error);
}
