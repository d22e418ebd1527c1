// A small model to train, in f64 so that runs which should agree do so closely.
#pragma once

#include <gmock/gmock.h>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {

struct Classifier {
  // With `has_state` it has batch statistics and dropout too.
  explicit Classifier(bool has_state = false, std::uint64_t seed = 1) : store(seed, f64), uses_state(has_state) {}

  static Tensors examples(std::int64_t count = 50, int seed = 1) {
    const Tensor features = noise({count, 3}, seed).astype(f64);
    return {features, eval(cast(constant(features)[{Slice{}, 0}] > 0, i64))};
  }

  train::Objective objective() const {
    return [this](const Vars& batch, const nn::Mode& mode) -> Vars {
      const Var hidden = tanh(first(batch[0]));
      const Var logits = last(uses_state ? nn::dropout(norm(hidden, mode), 0.2, mode) : hidden);
      return {nn::cross_entropy(logits, batch[1]), nn::accuracy(logits, batch[1])};
    };
  }
  // Clipping makes it depend on the whole gradient, and on its scale.
  train::UpdateRule rule() const {
    return [weights = store.parameters()](const Var& loss, const train::Clock& clock) {
      const Vars gradients = train::clip_by_norm(grad(loss, weights, Disconnected::zero), 0.5);
      return train::sgd(weights, gradients, {.lr = 0.3 * train::cosine_decay(clock), .momentum = 0.5});
    };
  }
  template <class Data = Tensors>
  train::Trainer trainer(train::TrainerOptions options, const Data& data = examples()) const {
    options.quiet = true;
    return {objective(), rule(), data, options};
  }
  std::vector<double> weights() const { return first.weight.value().to_vector<double>(); }

  nn::Store store;
  nn::Linear first{store["first"], 3, 6};
  nn::BatchNorm norm{store["norm"], 6};
  nn::Linear last{store["last"], 6, 2};
  bool uses_state;
};

inline auto is_close_to(const std::vector<double>& expected) {
  return ::testing::Pointwise(::testing::DoubleNear(1e-11), expected);
}

}  // namespace tenon::testing
