// Trains a character-level LSTM on a text, and writes more of it.
#include <tenon/tenon.hpp>

#include "support/settings.hpp"
#include "text.hpp"

using namespace tenon;

namespace {

constexpr std::int64_t length = 64, width = 32, hidden = 128;

struct Model {
  nn::Store store;
  std::int64_t symbols;
  nn::Embedding characters{store["characters"], symbols, width};
  nn::LSTM lstm{store["lstm"], width, hidden};
  nn::Linear head{store["head"], hidden, symbols};

  Var operator()(const Var& text, const nn::Mode& mode) const { return head(lstm(characters(text), mode).outputs); }
};

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 3};
  std::filesystem::path path = TENON_SOURCE_DIR "/backends";
  double temperature = 0.7;
  settings.parse(argc, argv, "Trains a character-level LSTM on a text, and writes more of it.",
                 {{"--text", &path, "A text file, or a directory of them"},
                  {"--temperature", &temperature, "How freely to write; 0 takes the likeliest character"}});
  const Text text(path, length);
  const Model model{nn::Store(settings.seed), std::ssize(text.alphabet)};

  const auto update = [weights = model.store.parameters()](const Var& loss, const train::Clock& clock) {
    return train::adam(weights, train::clip_by_norm(grad(loss, weights), 1), {.lr = 1e-2 * train::cosine_decay(clock)});
  };
  train::Trainer trainer(next_character(model), update, {text.training},
                         settings.applied_to({.batch_size = 16, .validation = {text.validation}}));
  settings.fit(trainer);

  // Each call takes one step from the last character, and keeps the LSTM's state for the next call.
  const Var last = shared(Tensor::zeros({1, 1}, i32));
  const Var h = shared(Tensor::zeros({1, 1, hidden})), c = shared(Tensor::zeros({1, 1, hidden}));
  const auto [outputs, state] = model.lstm(model.characters(last), nn::Mode::evaluation(), {.initial = {h, c}});
  const Var next = sample(model.head(outputs), temperature, Rng(settings.seed));
  const Function write = compile({}, {last}, {.updates = {{last, next}, {h, state[0]}, {c, state[1]}}});
  for (int i = 0; i < 400; ++i) std::cout << text.alphabet[write()[0].item<std::size_t>()];
  std::cout << '\n';
} catch (const std::exception& error) {
  return report(error);
}
