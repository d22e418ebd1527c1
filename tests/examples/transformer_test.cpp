// The transformer example's cache.
#include "examples/transformer.hpp"

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

TEST(TransformerExample, GivesTheSameLogitsFromItsCacheAsFromTheWholeContext) {
  constexpr std::int64_t symbols = 11;
  const transformer::Model model{nn::Store(1), symbols};
  const nn::AttentionCache cache(transformer::context);
  const Var character = input("character", i64, {});
  const Var logits = model(reshape(character, {1, 1}), nn::Mode::evaluation(), &cache);
  const Function step = compile({character}, {logits}, {.updates = cache.updates({logits})});

  // The second text starts on a cache that the first has filled.
  for (const int seed : {1, 2}) {
    cache.reset();
    const Tensor text = labels({1, transformer::context}, symbols, seed);
    const Tensor whole = value_of(model(fed(text), nn::Mode::evaluation()));
    for (std::int64_t i = 0; const int next : text.to_vector<int>()) {
      expect_close(step(next)[0], whole.slice(1, i, i + 1), 1e-5);
      ++i;
    }
  }
}

}  // namespace
}  // namespace tenon::testing
