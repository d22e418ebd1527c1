// Trains a multilayer perceptron on Fashion-MNIST with Adam.
#include <CLI/CLI.hpp>
#include <tenon/tenon.hpp>

#include <cmath>
#include <cstdio>
#include <iostream>

#include "fashion_mnist.hpp"
#include "progress.hpp"

using namespace tenon;

namespace {

constexpr std::int64_t batch_size = 128;
constexpr double first_rate = 2e-3;

struct Mlp {
  Vars parameters;  // Each layer's weights, then its biases.

  Mlp(const Extents& widths, Rng& rng) {
    for (std::size_t layer = 1; layer < widths.size(); ++layer) {
      const std::int64_t in = widths[layer - 1], out = widths[layer];
      const Var weights = rng.normal({in, out}) * std::sqrt(2 / static_cast<double>(in));
      parameters.push_back(shared(eval(weights), "w" + std::to_string(layer)));
      parameters.push_back(shared(Tensor::zeros({out}), "b" + std::to_string(layer)));
    }
  }

  Var logits(const Var& images) const {
    Var x = cast(images, f32) / 255;
    for (std::size_t i = 0; i < parameters.size(); i += 2)
      x = matmul(i == 0 ? x : relu(x), parameters[i]) + parameters[i + 1];
    return x;
  }
};

struct Options {
  std::optional<std::filesystem::path> data;
  int epochs = 20;
  std::uint32_t seed = 1;
  bool generated = false, graph = false;
};

void run(const Options& options) {
  const auto [training, test] = options.generated ? generated_problem() : fashion_mnist(options.data);
  const std::int64_t count = training.labels.size();
  Rng rng(options.seed);
  const Mlp model({pixels, 256, 128, classes}, rng);

  // Named extents let one function serve both sets, and the short batch at the end of an epoch.
  const Var images = input("images", u8, {"examples", pixels}), labels = input("labels", u8, {"examples"});
  const Var rows = input("rows", i64, {"batch"}), rate = input("rate", f32, {});

  const Var loss = nn::cross_entropy(model.logits(images[rows]), labels[rows]).named("loss");
  const Updates adam = train::adam(model.parameters, grad(loss, model.parameters), {.lr = rate});
  const Function step = compile({images, labels, rows, rate}, {loss}, {.updates = adam});
  const Function accuracy = compile({images, labels}, {100 * mean(argmax(model.logits(images), 1) == labels)});
  const Function shuffle = compile({}, {argsort(rng.uniform({count}))});

  if (options.graph) {
    std::cout << step.text({training.images, training.labels, Tensor::zeros({batch_size}, i64), Tensor::zeros({})});
    return;
  }

  Progress progress(options.epochs, count);
  for (int epoch = 0; epoch < options.epochs; ++epoch) {
    const Tensor order = shuffle()[0];
    for (std::int64_t start = 0; start < count; start += batch_size) {
      const Tensor batch = order.slice(0, start, start + batch_size);
      const Tensors results = step(training.images, training.labels, batch, first_rate * progress.fraction_left());
      progress.advance(batch.size(), results[0].item<double>());
    }
  }
  std::printf("test accuracy %.2f%%\n", accuracy(test.images, test.labels)[0].item<double>());
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("Trains a 784-256-128-10 perceptron on Fashion-MNIST with Adam.");
  auto* data = app.add_option("--data", options.data, "The directory with the four IDX files")->type_name("DIR");
  app.add_flag("--generated", options.generated, "Train on a small generated problem instead")->excludes(data);
  app.add_option("--epochs", options.epochs, "Passes over the data")->capture_default_str()->check(CLI::Range(1, 9999));
  app.add_option("--seed", options.seed, "Decides the first weights and the shuffling")->capture_default_str();
  app.add_flag("--graph", options.graph, "Print the optimised graph of a training step, and stop");
  CLI11_PARSE(app, argc, argv);
  run(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "mlp: %s\n", error.what());
  return 1;
}
