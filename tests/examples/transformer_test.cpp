// The transformer example's cache.
#include "examples/transformer.hpp"

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

TEST(TransformerExample, GivesTheSameLogitsFromItsCacheAsFromTheWholeContext) {
  constexpr std::int64_t symbols = 11;
  const transformer::Model model{nn::Store(1), symbols};
  const Var character = input("character", i64, {}), position = input("position", i64, {});
  Updates caches;
  const Var logits = model.after(character, position, caches);
  const Function step = compile({character, position}, {logits}, {.updates = caches});

  // The second text starts on caches that the first has filled.
  for (const int seed : {1, 2}) {
    const Tensor text = labels({1, transformer::context}, symbols, seed);
    const Tensor whole = value_of(model(fed(text), nn::Mode::evaluation())[0]);
    for (std::int64_t i = 0; const int next : text.to_vector<int>()) {
      expect_close(step(next, i)[0], whole.slice(0, i, i + 1).reshape({symbols}), 1e-5);
      ++i;
    }
  }
}

}  // namespace
}  // namespace tenon::testing
