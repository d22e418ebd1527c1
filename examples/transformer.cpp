// Trains a character-level transformer on a text, and writes more of it.
#include <tenon/tenon.hpp>

#include "support/settings.hpp"
#include "text.hpp"
#include "transformer.hpp"

using namespace tenon;
using transformer::context;

int main(int argc, char** argv) try {
  Settings settings{.epochs = 3};
  std::filesystem::path path = TENON_SOURCE_DIR "/backends";
  double temperature = 0.7;
  settings.parse(argc, argv, "Trains a character-level transformer on a text, and writes more of it.",
                 {{"--text", &path, "A text file, or a directory of them"},
                  {"--temperature", &temperature, "How freely to write; 0 takes the likeliest character"}});
  const Text text(path, context);
  const transformer::Model model{nn::Store(settings.seed), std::ssize(text.alphabet)};

  const auto update = [weights = model.store.parameters()](const Var& loss, const train::Clock& clock) {
    return train::adamw(weights, train::clip_by_norm(grad(loss, weights), 1),
                        {.lr = 1e-2 * train::cosine_decay(clock, {.warmup = clock.steps / 20})});
  };
  train::Trainer trainer(next_character(model), update, {text.training},
                         settings.applied_to({.batch_size = 16, .validation = {text.validation}}));
  settings.fit(trainer);

  // Each call reads some characters, adds their keys and values to the cache, and draws the next.
  const nn::AttentionCache cache(context);
  const Var characters = input("characters", i32, {1, "length"});
  const Var logits = model(characters, nn::Mode::evaluation(), &cache)[{Slice{}, Slice{-1}}];
  const Var next = sample(logits, temperature, Rng(settings.seed));
  const Function step = compile({characters}, {next}, {.updates = cache.updates({next})});

  // The model has seen no more than its context, so each round starts again on the half that the last one wrote.
  std::vector<int> passage = text.validation.slice(0, 0, 1).slice(1, 0, context / 2).to_vector<int>();
  for (int round = 0; round < 12; ++round) {
    cache.reset();
    Tensor unread = Tensor::from(passage, {1, context / 2});
    for (int& character : passage) {
      unread = step(unread)[0];
      character = unread.item<int>();
      std::cout << text.alphabet[unread.item<std::size_t>()];
    }
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  return report(error);
}
