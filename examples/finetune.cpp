// Fine-tunes an image classifier from an ONNX file on Fashion-MNIST, under a new last layer.
//
// Give it any model from [batch, channels, height, width] to [batch, features], such as a ResNet-18 that PyTorch
// exported. Without one, it first makes a small one, which has learned the same clothes upside down.
#include <tenon/tenon.hpp>

#include <cstdio>

#include "fashion_mnist.hpp"
#include "support/settings.hpp"

using namespace tenon;

namespace {

Var as_images(const Var& bytes) { return reshape(bytes / 255, {-1, 1, side, side}); }

train::Trainer trainer_for(const std::function<Var(const Var&)>& classify, const Vars& weights, double rate,
                           const Examples& examples, const train::TrainerOptions& options) {
  const auto objective = [&](const Vars& batch, const nn::Mode&) -> Vars {
    const Var logits = classify(as_images(batch[0]));
    return {nn::cross_entropy(logits, batch[1]), nn::accuracy(logits, batch[1])};
  };
  const auto update = [&](const Var& loss, const train::Clock& clock) {
    return train::adam(weights, grad(loss, weights), {.lr = rate * train::cosine_decay(clock, {.warmup = 20})});
  };
  return {objective, update, {examples.images, examples.labels}, options};
}

void write_pretrained_model(const std::filesystem::path& path, const Examples& examples) {
  const nn::Store store;
  const nn::Conv2d conv(store["conv"], 1, 8, 3, {.padding = 1});
  const nn::Linear hidden(store["hidden"], 8 * pixels / 4, 64), head(store["head"], 64, classes);
  const auto features = [&](const Var& x) {
    return relu(hidden(reshape(max_pool2d(relu(conv(x)), 2), {x.dim(0), -1})));
  };
  const auto classify = [&](const Var& x) { return head(features(flip(x, 2))); };
  trainer_for(classify, store.parameters(), 3e-3, examples, {.quiet = true}).fit();
  const Var images = input("images", f32, {"batch", 1, side, side});
  save_onnx(path, compile({images}, {features(images)}));
}

// Exporters also store plain numbers, and batch norm's running statistics, as initialisers.
Vars trainable_weights_of(const Graph& model) {
  Vars weights = compile(model.inputs, {model.outputs.at(0)}).state();
  std::erase_if(weights, [](const Var& weight) {
    return weight.rank() == 0 || weight.name().find("running_") != std::string::npos;
  });
  return weights;
}

// The grey images are stretched to the size and the channels that the model takes, unless it takes any.
Var features_of(const Graph& model, const Var& images) {
  const auto extent = [&](int axis) { return model.inputs.at(0).dim(axis).known().value_or(axis == 1 ? 1 : side); };
  const Var resized = nn::resize(images, {extent(2), extent(3)}, {.mode = nn::Interpolation::linear});
  return outputs_for(model, {repeat(resized, extent(1), 1)}).at(0);
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  DataSource source;
  std::filesystem::path path;
  std::vector<Option> options = source.options();
  options.push_back({"--model", &path, "The ONNX file. The default is to make pretrained.onnx"});
  settings.parse(argc, argv, "Fine-tunes an ONNX model on Fashion-MNIST.", options);
  const auto [training, test] = source.read();
  // A deep network would lose what it has learned at the rate that suits the small one.
  const double rate = path.empty() ? 1e-3 : 1e-4;
  if (path.empty()) write_pretrained_model(path = "pretrained.onnx", training);

  const Graph model = load_onnx(path);
  const nn::Store store(settings.seed);
  const nn::Linear head(store["head"], model.outputs.at(0).dim(-1).known().value_or(0), classes);
  Vars weights = trainable_weights_of(model);
  for (const Var& weight : store.parameters()) weights.push_back(weight);

  const auto classify = [&](const Var& images) { return head(features_of(model, images)); };
  train::Trainer trainer = trainer_for(classify, weights, rate, training, settings.applied_to({}));
  settings.fit(trainer);
  std::printf("test accuracy %.2f%%\n", 100 * trainer.evaluate({test.images, test.labels})["accuracy"]);
} catch (const std::exception& error) {
  return report(error);
}
