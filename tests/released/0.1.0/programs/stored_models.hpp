// The code that a user needs both to write the stored files and to open them again.
#pragma once

#include "expect.hpp"

namespace released {

// x^3, as a primitive of the user's own.
inline Primitive cube_primitive() {
  const auto infer = [](const Vars& x) { return TensorType{f64, x[0].shape()}; };
  const auto kernel = [](const Tensors& x, const Tensor& y) {
    std::ranges::transform(x[0].data<double>(), y.data<double>().begin(), [](double e) { return e * e * e; });
  };
  return {"cube", {infer, kernel, [](const Vars& x, const Var&, const Vars& dx) { return 3 * square(x[0]) * dx[0]; }}};
}

// Both of its stores call their variables "weight" and "bias", and so do those of the update rule after them. They
// have the same shapes, so only their place in the checkpoint tells them apart. The same goes for the two generators.
struct TwinClassifier {
  explicit TwinClassifier(std::uint64_t seed)
      : left_store(seed, f64), right_store(seed + 1, f64), store(seed + 2, f64) {}

  nn::Store left_store, right_store, store;
  nn::Linear left{left_store, 3, 4}, right{right_store, 3, 4};
  nn::BatchNorm norm{store["norm"], 4};
  nn::Linear head{store["head"], 4, 2};
  Rng jitter{11}, gain{12};

  // Three epochs of four steps, the last of each with a ragged batch.
  train::Trainer trainer(const Path& checkpoint = {}) {
    const auto objective = [&](const Vars& batch, const nn::Mode& mode) {
      Var x = batch[0];
      if (mode.is_training()) {
        x += 0.125 * jitter.normal(x.shape(), f64);
        x *= 1 + 0.125 * gain.uniform(x.shape(), f64);
      }
      const Var logits = head(nn::dropout(norm(tanh(left(x)) * sigmoid(right(x)), mode), 0.25, mode));
      return Vars{nn::cross_entropy(logits, batch[1]), mean(square(logits)).named("spread")};
    };
    const auto rule = [&](const Var& loss, const train::Clock& clock) {
      const Vars weights = parameters();
      return train::adam(weights, grad(loss, weights), {.lr = 0.03125 * train::cosine_decay(clock)});
    };
    const auto examples = [](std::int64_t count, int seed) {
      const Tensor features = scattered({count, 3}, seed);
      return Tensors{features, eval(cast(sum(constant(features), 1) > 0, i64))};
    };
    return {objective,
            rule,
            examples(29, 1),
            {.epochs = 3,
             .batch_size = 8,
             .seed = 5,
             .validation = examples(6, 2),
             .checkpoint = checkpoint,
             .quiet = true}};
  }

  Vars parameters() const {
    Vars all;
    for (const nn::Store& part : {left_store, right_store, store})
      for (const Var& parameter : part.parameters()) all.push_back(parameter);
    return all;
  }

  // Every variable that the model can name, in one vector.
  Tensor snapshot() const {
    Vars parts{norm.running_mean, norm.running_var, norm.num_batches_tracked};
    for (const Var& parameter : parameters()) parts.push_back(parameter);
    for (Var& part : parts) part = cast(reshape(part, {-1}), f64);
    return eval(concatenate(parts));
  }
};

// The losses of every step, and then each epoch's metrics.
inline Tensor flattened(const train::History& history) {
  Numbers all = history.losses;
  for (const auto& epochs : {history.training, history.validation})
    for (const train::Metrics& metrics : epochs) all.insert(all.end(), {metrics.at("loss"), metrics.at("spread")});
  return tensor_of(all);
}

// Training without a Trainer, on variables that have no names.
struct OwnLoop {
  OwnLoop() {
    const Var x = input("x", f64, {"batch", 2});
    const Var loss = mean(square(x * scale + shift - rng.normal(x.shape(), f64)));
    const Vars weights{scale, shift};
    step = compile({x}, {loss}, {.updates = train::sgd(weights, grad(loss, weights), {.lr = 0.125, .momentum = 0.5})});
  }

  Var scale = shared(tensor_of({1, 2})), shift = shared(tensor_of({-1, 0.5}));
  Rng rng{4};
  train::Batches batches{{scattered({10, 2}, 3)}, {.size = 4, .seed = 6}};
  Function step;

  Vars state() const {
    Vars all = step.state();
    all.push_back(batches.state());
    return all;
  }
  Tensor losses_of_next_epoch() const {
    Numbers losses;
    for (const Tensors& batch : batches) losses.push_back(step(batch)[0].item<double>());
    return tensor_of(losses);
  }
};

// A list of tensors is stored as "result 0", "result 1" and so on.
inline void put_list(NamedTensors& archive, const std::string& kind, const Tensors& list) {
  for (std::size_t i = 0; i < list.size(); ++i) archive[kind + " " + std::to_string(i)] = list[i];
}
inline Tensors list_in(const NamedTensors& archive, const std::string& kind) {
  Tensors list;
  for (std::string key; archive.contains(key = kind + " " + std::to_string(list.size()));)
    list.push_back(archive.at(key));
  return list;
}

}  // namespace released
