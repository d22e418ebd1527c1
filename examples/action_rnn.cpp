// Trains a recurrent net with one weight matrix for each action to know where it is in a walled room, from its moves
// alone. The matrices are picked by plain indexing; the optimiser makes that one product for each action.
#include <tenon/tenon.hpp>

#include <cstdio>

#include "support/settings.hpp"

using namespace tenon;

namespace {

constexpr std::int64_t side = 5, actions = 4, hidden = 64;

// Random moves from a corner, and the cell after each: two of i64[count, length].
Tensors walks(std::int64_t count, std::int64_t length, Rng rng) {
  const Var moves = cast(actions * rng.uniform({length, count}), i64);
  const Var offsets = constant(Tensor::from<std::int64_t>({0, 1, 0, -1, 1, 0, -1, 0}, {actions, 2}));
  const auto walk = [&](const Vars& place, const Vars& move) -> Step {
    const Var next = clip(place[0] + offsets[move[0]], 0, side - 1);
    return {{next}, {side * next[{ellipsis, 0}] + next[{ellipsis, 1}]}};
  };
  return compile({}, {transpose(moves), transpose(scan(walk, {zeros({count, 2}, i64)}, {moves}).outputs[0])})();
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 10};
  settings.parse(argc, argv, "Trains a recurrent net with one weight matrix for each action to track its position.");

  const nn::Store store(settings.seed);
  const Var weight = store.parameter("weight", nn::orthogonal(store.rng(), {actions, hidden, hidden}));
  const Var bias = store.parameter("bias", zeros({actions, hidden}));
  const nn::Linear head(store["head"], hidden, side * side);

  const auto objective = [&](const Vars& batch, const nn::Mode&) -> Vars {
    const auto step = [&](const Vars& state, const Vars& action) -> Step {
      const Var next = tanh(einsum("bij,bj->bi", {weight[action[0]], state[0]}) + bias[action[0]]);
      return {{next}, {next}};
    };
    const Var states = scan(step, {zeros({batch[0].dim(0), hidden})}, {transpose(batch[0])}).outputs[0];
    const Var logits = head(reshape(states, {-1, hidden})), cells = reshape(transpose(batch[1]), {-1});
    return {nn::cross_entropy(logits, cells), nn::accuracy(logits, cells)};
  };
  const auto update = [weights = store.parameters()](const Var& loss, const train::Clock& clock) {
    return train::adam(weights, train::clip_by_norm(grad(loss, weights), 1), {.lr = 1e-2 * train::cosine_decay(clock)});
  };
  train::Trainer trainer(objective, update, walks(10000, 30, Rng(100)), settings.applied_to({.batch_size = 64}));
  settings.fit(trainer);
  std::printf("test accuracy %.2f%%\n", 100 * trainer.evaluate(walks(1000, 30, Rng(101)))["accuracy"]);
} catch (const std::exception& error) {
  return report(error);
}
