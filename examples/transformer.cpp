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

  // Each call reads one character, adds its keys and values to the caches, and draws the next.
  const Var character = input("character", i32, {}), position = input("position", i32, {});
  Updates caches;
  const Var next = sample(model.after(character, position, caches), temperature, Rng(settings.seed));
  const Function step = compile({character, position}, {next}, {.updates = caches});

  // The model knows no position beyond its context, so each round starts again at 0 on the passage's last half.
  std::vector<int> passage = text.validation.slice(0, 0, 1).slice(1, 0, context / 2).to_vector<int>();
  for (int round = 0; round < 12; ++round) {
    for (std::size_t i = 0; i < context; ++i) {
      const Tensor drawn = step(passage[i], i)[0];
      if (i + 1 < passage.size()) continue;
      std::cout << text.alphabet[drawn.item<std::size_t>()];
      passage.push_back(drawn.item<int>());
    }
    passage.erase(passage.begin(), passage.end() - context / 2);
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  return report(error);
}
