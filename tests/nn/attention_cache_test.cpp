// A sequence that goes through an AttentionCache in pieces gives what it gives whole.
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using Model = std::function<Var(const Var& x, const std::optional<nn::AttentionCache>& cache)>;

// A model on [batch, length, features], compiled with a cache.
struct Decoder {
  Decoder(const Model& model, std::int64_t capacity, const Tensor& like) : cache(capacity) {
    const Var x = input("x", like.dtype(), {like.shape()[0], "new", like.shape()[2]}), y = model(x, cache);
    step = compile({x}, {y}, {.updates = cache.updates({y})});
  }
  std::int64_t length() const { return cache.length().value().item<std::int64_t>(); }

  void expect_in_pieces(const Tensor& x, const Tensor& whole, const Extents& pieces, double tolerance) const {
    for (const std::int64_t count : pieces) {
      const std::int64_t start = length();
      SCOPED_TRACE(start);
      expect_close(step(x.slice(1, start, start + count).clone())[0], whole.slice(1, start, start + count), tolerance);
      EXPECT_EQ(length(), start + count);
    }
  }

  nn::AttentionCache cache;
  Function step;
};

Var causal(const Var& x, const std::optional<nn::AttentionCache>& cache) {
  return nn::attention(x, 2 * x, x + 1, {.causal = true, .cache = cache});
}

// Pages are 101 long here, so pieces end before, on and after their edges, and the last page has unused rows.
TEST(AttentionCache, ServesLayersWithGroupedHeadsAndRotaryPositions) {
  for (const DType dtype : {f32, f64}) {
    const nn::Store store(1, dtype);
    const nn::TransformerEncoderLayer first(store[0], 8, 4, {.dim_feedforward = 8, .key_value_heads = 2});
    const nn::TransformerDecoderLayer second(store[1], 8, 2, {.dim_feedforward = 8});
    const Var memory = constant(noise({2, 3, 8}, 2, 1, dtype));
    const Model model = [&](const Var& x, const std::optional<nn::AttentionCache>& cache) {
      const auto options = [&](int layer) {
        return nn::AttentionOptions{.causal = true,
                                    .rotary = nn::RotaryOptions{},
                                    .cache = cache ? std::optional((*cache)[layer]) : std::nullopt};
      };
      return second(first(x, nn::Mode::evaluation(), options(0)), memory, nn::Mode::evaluation(), options(1));
    };
    const Tensor x = noise({2, 301, 8}, 1, 1, dtype);
    Decoder(model, 301, x)
        .expect_in_pieces(x, value_of(model(fed(x), {})), {0, 100, 1, 1, 0, 130, 68, 1}, dtype == f32 ? 2e-5 : 1e-12);
  }
}

// The second sequence is padded on the left by more than a page, so its first queries see nothing.
TEST(AttentionCache, TakesMasksAndBiasesOverItsCapacity) {
  const Model model = [](const Var& x, const std::optional<nn::AttentionCache>& cache) {
    const Var keys = arange(cache ? 151 : x.dim(1)), own = expand_dims(arange(x.dim(1)), 1);
    const Var distance = (cache ? own + cache->length() : own) - keys;
    return nn::attention(x, x, x,
                         {.causal = true,
                          .visible = keys >= constant(Tensor::from<int>({0, 90}, {2, 1, 1})),
                          .bias = where(distance == 3, -inf, -0.125 * distance),
                          .scale = 900,  // Far beyond what exp can take.
                          .cache = cache});
  };
  const Tensor x = noise({2, 140, 3}, 1, 1, f64);
  Decoder(model, 151, x).expect_in_pieces(x, value_of(model(fed(x), {})), {80, 1, 57, 1, 1}, 1e-11);
}

TEST(AttentionCache, WithoutCausalShowsAllTheNewKeysAndHasDerivatives) {
  const nn::AttentionCache cache(200);
  const Var past = noisy({130, 2}, 1), x = noisy({3, 2}, 2), all = concatenate({past, x});
  const Var filled = nn::attention(past, past, past, {.cache = cache});
  values_of({filled}, {.updates = cache.updates({filled})});
  const Var visible = reshape(arange(2) > 0, {2, 1}), query = x[Slice{1}];
  const auto three_orders = [&](const Var& y) {
    const Var slope = grad(sum(sin(y)), x);
    return Vars{y, slope, grad(sum(sin(slope)), x)};
  };
  expect_all_same(three_orders(nn::attention(query, x, x, {.visible = visible, .cache = cache})),
                  three_orders(nn::attention(query, all, all, {.visible = visible})));
}

TEST(AttentionCache, WhenFullThrowsAndLosesNothing) {
  const Tensor x = noise({1, 6, 2}, 1, 1, f64), whole = value_of(causal(fed(x), {}));
  const Decoder decoder(causal, 6, x);
  decoder.expect_in_pieces(x, whole, {4}, 1e-13);
  EXPECT_ERROR(IndexError, "a cache that is full", decoder.step(Tensor::full({1, 3, 2}, nan, f64)));
  EXPECT_ERROR(IndexError, "a cache that is full", decoder.step(Tensor::full({1, 30, 2}, nan, f64)));
  EXPECT_EQ(decoder.length(), 4);
  decoder.expect_in_pieces(x, whole, {1, 1}, 1e-13);
  EXPECT_ERROR(IndexError, "a cache that is full", decoder.step(x.slice(1, 0, 1)));
}

TEST(AttentionCache, ForgetsEvenNaNOnResetAndCanBeCutShort) {
  const Tensor x = noise({1, 6, 2}, 1, 1, f64), whole = value_of(causal(fed(x), {}));
  const Decoder decoder(causal, 6, x);
  std::ignore = decoder.step(Tensor::full({1, 6, 2}, nan, f64));
  decoder.cache.reset();
  decoder.expect_in_pieces(x, whole, {2, 1}, 1e-13);
  std::ignore = decoder.step(Tensor::full({1, 3, 2}, 50, f64));
  decoder.cache.length().set_value(Tensor::scalar<std::int64_t>(3));
  decoder.expect_in_pieces(x, whole, {1, 2}, 1e-13);
}

TEST(AttentionCache, ServesSeveralFunctions) {
  const nn::AttentionCache cache(8);
  const Var x = noisy({1, 4, 2}, 1), last = x[{Slice{}, Slice{3}}];
  const Var prompt = causal(x[{Slice{}, Slice{0, 3}}], cache), token = causal(last, cache);
  values_of({prompt}, {.updates = cache.updates({prompt})});
  expect_close(values_of({token}, {.updates = cache.updates({token})})[0], value_of(causal(x, {})).slice(1, 3, 4),
               1e-13);
}

TEST(AttentionCache, HoldsADecodersMemoryWhichIsThenGivenOnlyOnce) {
  const nn::TransformerDecoderLayer layer(nn::Store(1, f64), 4, 2, {.dim_feedforward = 4});
  const nn::AttentionCache cache(8);
  const Var x = input("x", f64, {2, 1, 4}), memory = input("memory", f64, {2, "source", 4});
  const Var y = layer(x, memory, nn::Mode::evaluation(), {}, {.cache = cache});
  const Function step = compile({x, memory}, {y}, {.updates = cache.updates({y})});
  const Tensor source = noise({2, 8, 4}, 1, 1, f64);
  for (const int call : {0, 1, 2}) {
    const Tensor token = noise({2, 1, 4}, 2 + call, 1, f64);
    expect_close(step(token, call == 0 ? source : Tensor::zeros({2, 0, 4}, f64))[0],
                 value_of(layer(fed(token), fed(source), nn::Mode::evaluation())), 1e-13);
  }
}

// Only the second layer is adapted, so the rebuilt graph has one attention as it was and one that is new.
TEST(AttentionCache, HoldsTheKeysOfAGraphThatLoRAHasRebuilt) {
  const nn::Store store(1, f64);
  const nn::MultiheadAttention first(store[0], 4, 2), second(store[1], 4, 2);
  const nn::LoRA lora(store, {"1.in_proj_weight"}, {.rank = 2});
  for (const Var& factor : lora.adapters().parameters()) factor.set_value(noise(factor.value().shape(), 3, 1, f64));
  const Model model = [&](const Var& x, const std::optional<nn::AttentionCache>& cache) {
    const nn::Mode mode = nn::Mode::evaluation();
    const auto part = [&](int layer) { return cache ? std::optional((*cache)[layer]) : std::nullopt; };
    return lora(second(first(x, mode, {.causal = true, .cache = part(0)}), mode, {.causal = true, .cache = part(1)}),
                mode);
  };
  const Tensor x = noise({2, 6, 4}, 1, 1, f64);
  Decoder(model, 6, x).expect_in_pieces(x, value_of(model(fed(x), {})), {3, 1, 2}, 1e-12);
}

// A NaN in any page that a step visits would reach its result.
TEST(AttentionCache, VisitsOnlyFilledPagesAndWritesInPlace) {
  const Tensor x = noise({2, 3, 16}, 1), token = x.slice(1, 0, 1).clone();
  const Decoder large(causal, 16384, x), small(causal, 256, x);
  EXPECT_LE(large.step.workspace_bytes({token}), small.step.workspace_bytes({token}));
  large.cache.length().set_value(Tensor::scalar<std::int64_t>(128));
  std::ignore = large.step(Tensor::full({2, 1, 16}, nan));
  large.cache.length().set_value(Tensor::scalar<std::int64_t>(0));
  large.expect_in_pieces(x, value_of(causal(fed(x), {})), {1, 1, 1}, 1e-6);
}

TEST(AttentionCache, RefusesMisuse) {
  const nn::AttentionCache cache(8);
  const Var x = noisy({1, 3, 2}, 1), y = causal(x, cache[0]);
  EXPECT_ERROR(ShapeError, "capacity must be at least 1", nn::AttentionCache(0));
  EXPECT_ERROR(GraphError, "no attention that was given this cache", cache.updates({x}));
  EXPECT_ERROR(GraphError, "cache.0 is used twice", cache.updates({causal(y, cache[0])}));
  EXPECT_ERROR(ShapeError, "cache.1 gains 2", cache.updates({causal(y[{Slice{}, Slice{1}}], cache[1])}));
  std::ignore = cache.updates({causal(y, cache[1])});
  EXPECT_ERROR(GraphError, "the same parts", cache.updates({y}));
  EXPECT_ERROR(ShapeError, "first used with another", causal(noisy({2, 3, 2}, 1), cache[0]));
  EXPECT_ERROR(ShapeError, "batch is none", causal(input("x", f64, {"batch", 1, 2}), cache[2]));
  EXPECT_ERROR(ShapeError, "must be the capacity, 8",
               nn::attention(x, x, x, {.bias = zeros({3, 3}), .cache = cache[0]}));
  EXPECT_ERROR(GraphError, "inside a loop",
               vmap([&](const Vars& lane) { return Vars{causal(lane[0], cache[3])}; }, {x}));
  const nn::TransformerDecoderLayer layer(nn::Store(1, f64), 2, 1, {.dim_feedforward = 2});
  EXPECT_ERROR(GraphError, "no dropout", layer(x, x, nn::Mode::training(Rng(1)), {.cache = cache[4]}));
}

}  // namespace
}  // namespace tenon::testing
