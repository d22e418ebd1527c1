// Trains a character-level transformer on a text, and writes more of it.
#include <tenon/tenon.hpp>

#include "support/settings.hpp"
#include "text.hpp"

using namespace tenon;

namespace {

constexpr std::int64_t context = 64, width = 64;

struct Block {
  explicit Block(const nn::Store& part) : store(part) {}

  nn::Store store;
  nn::LayerNorm norm1{store["norm1"], width}, norm2{store["norm2"], width};
  nn::MultiheadAttention attention{store["self_attn"], width, 4};
  nn::Linear up{store["linear1"], width, 4 * width}, down{store["linear2"], 4 * width, width};

  Var operator()(Var x, const nn::Mode& mode) const {
    x += attention(norm1(x), mode, {.causal = true});
    return x + down(gelu(up(norm2(x))));
  }
};

struct Transformer {
  nn::Store store;
  std::int64_t symbols;
  nn::Embedding characters{store["characters"], symbols, width}, positions{store["positions"], context, width};
  std::vector<Block> blocks{Block(store["blocks"][0]), Block(store["blocks"][1])};
  nn::LayerNorm norm{store["norm"], width};
  nn::Linear head{store["head"], width, symbols};

  Var operator()(const Var& text, const nn::Mode& mode) const {
    Var x = characters(text) + positions.weight;
    for (const Block& block : blocks) x = block(x, mode);
    return head(norm(x));
  }
};

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 3};
  std::filesystem::path path = TENON_SOURCE_DIR "/backends";
  double temperature = 0.7;
  settings.parse(argc, argv, "Trains a character-level transformer on a text, and writes more of it.",
                 {{"--text", &path, "A text file, or a directory of them"},
                  {"--temperature", &temperature, "How freely to write; 0 takes the likeliest character"}});
  const Text text(path, context);
  const Transformer model{nn::Store(settings.seed), std::ssize(text.alphabet)};

  const auto update = [weights = model.store.parameters()](const Var& loss, const train::Clock& clock) {
    return train::adamw(weights, train::clip_by_norm(grad(loss, weights), 1),
                        {.lr = 1e-2 * train::cosine_decay(clock, {.warmup = clock.steps / 20})});
  };
  train::Trainer trainer(next_character(model), update, {text.training},
                         settings.applied_to({.batch_size = 16, .validation = {text.validation}}));
  settings.fit(trainer);

  // Each call draws a character, and slides the window over it.
  const Var window = shared(text.validation.slice(0, 0, 1).slice(1, 0, context));
  const Var next = sample(model(window, nn::Mode::evaluation())[{Slice{}, Slice{-1}}], temperature, Rng(settings.seed));
  const Function write =
      compile({}, {next}, {.updates = {{window, concatenate({window[{ellipsis, Slice{1}}], next}, 1)}}});
  for (int i = 0; i < 400; ++i) std::cout << text.alphabet[write()[0].item<std::size_t>()];
  std::cout << '\n';
} catch (const std::exception& error) {
  return report(error);
}
