// Attention's options, rotary embeddings and the transformer layers. PyTorch's values are from transformer_fixtures.py.
#include <complex>

#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

const nn::Mode& evaluation() {
  static const nn::Mode mode = nn::Mode::evaluation();
  return mode;
}

struct Transformers : ::testing::Test {
  Var given(const std::string& name) const { return fed(pytorch.at(name)).named(name); }

  void expect_as_pytorch(const std::string& name, const Var& result, const Vars& wrt) const {
    expect_close(value_of(result), pytorch.at(name), 1e-12);
    const Tensors gradients = values_of(grad(sum(sin(result)), wrt));
    for (std::size_t i = 0; i < wrt.size(); ++i) {
      SCOPED_TRACE(name + "/" + wrt[i].name());
      expect_close(gradients[i], pytorch.at(name + "/" + wrt[i].name()), 1e-11);
    }
  }

  NamedTensors pytorch = load_named(TENON_SOURCE_DIR "/tests/nn/fixtures/transformers.safetensors");
};

// The bias hides one key from all, and all from one query.
TEST_F(Transformers, AttentionWithABiasAScaleAndGroupedHeadsIsPyTorchs) {
  const Var query = given("query"), key = given("key"), value = given("value"), bias = given("bias");
  expect_as_pytorch("biased", nn::attention(query, key, value, {.bias = bias, .scale = 0.3, .enable_gqa = true}),
                    {query, key, value, bias});
  expect_as_pytorch("causal", nn::attention(query, key, value, {.causal = true, .bias = bias, .enable_gqa = true}),
                    {query, key, value, bias});
}

TEST_F(Transformers, LayersLoadPyTorchsWeightsAndGiveItsValues) {
  const nn::TransformerLayerOptions unusual{
      .dim_feedforward = 5, .activation = gelu, .layer_norm_eps = 0.1, .norm_first = true, .bias = false};
  for (const std::string variant : {"usual", "unusual"}) {
    const auto options = variant == "usual" ? nn::TransformerLayerOptions{.dim_feedforward = 5} : unusual;
    const nn::Store store(1, f64);
    const nn::TransformerEncoderLayer encoder(store["encoder"], 6, 2, options);
    const nn::TransformerDecoderLayer decoder(store["decoder"], 6, 2, options);
    NamedTensors weights;
    for (const auto& [name, weight] : pytorch)
      if (name.starts_with(variant + ".")) weights[name.substr(variant.size() + 1)] = weight;
    store.load_state_dict(weights);

    const Var x = given("x"), memory = given("memory"), lengths = integers({2, 4}, Extents{2, 1, 1, 1});
    const Var encoded = encoder(x, evaluation(), {.visible = arange(4) < lengths});
    Vars wrt = store.parameters();
    wrt.insert(wrt.end(), {x, memory});
    expect_as_pytorch(variant,
                      decoder(encoded, memory, evaluation(), {.causal = true}, {.visible = arange(3) < lengths}), wrt);
  }
}

TEST(TransformerLayer, DropsOutWhatEachPartAddsOnlyInTraining) {
  const nn::TransformerDecoderLayer layer(
      nn::Store(1, f64), 4, 2, {.dim_feedforward = 8, .dropout = 1, .norm_first = true, .key_value_heads = 1});
  const Var x = noisy({2, 3, 4}, 1);
  expect_same(layer(x, x, nn::Mode::training(Rng(1))), x);
  EXPECT_GT(numbers_of(amax(abs(layer(x, x, evaluation()) - x)))[0], 0.01);
}

TEST(Attention, IgnoresABiasWhereAMaskHides) {
  const Var x = noisy({3, 2}, 1), bias = noisy({3, 3}, 2), earlier = tril(ones({3, 3}, boolean));
  const Var expected = nn::attention(x, x, x, {.bias = where(earlier, bias, -inf)});
  expect_same(nn::attention(x, x, x, {.causal = true, .bias = where(earlier, bias, nan)}), expected);
  expect_same(nn::attention(x, x, x, {.visible = earlier, .bias = where(earlier, bias, inf)}), expected);
  expect_same(nn::attention(x, x, x, {.scale = 0}), broadcast_to(mean(x, 0), {3, 2}));
}

TEST(Attention, GroupedHeadsAreRepeatedOnesToSecondOrderAndUnderVmap) {
  for (const std::int64_t length : {1, 70}) {
    const Var query = fed(noise({2, 4, length, 2}, 1, 1, f64), {"batch", 4, "length", 2});
    const Var key = fed(noise({2, 2, length, 2}, 2, 1, f64), {"batch", 2, "length", 2});
    const nn::AttentionOptions options{.causal = true, .bias = key[{0, 0, Slice{}, 0}], .enable_gqa = true};
    const Var grouped = nn::attention(query, key, 2 * key, options);
    const Var repeated = nn::attention(query, repeat(key, 2, 1), 2 * repeat(key, 2, 1), options);
    const auto second_order = [&](const Var& y) { return grad(sum(sin(grad(sum(sin(y)), key))), key); };
    const auto each = [&](const Vars& x) { return Vars{nn::attention(x[0], x[1], 2 * x[1], options)}; };
    expect_same(second_order(grouped), second_order(repeated), 1e-10);
    expect_same(vmap(each, {query, key})[0], repeated);
  }
}

TEST(Attention, GroupedHeadsTakeNoMoreMemoryThanOthersAndSkipHiddenKeys) {
  const auto gradient_with = [](std::int64_t heads, std::int64_t width) {
    const Var query = fed(noise({1, 8, 1024, width}, 1)), key = fed(noise({1, heads, 1024, width}, 2));
    const Var value = fed(noise({1, heads, 1024, width}, 3)), slope = fed(noise({8, 1, 1024}, 4));
    const Var y = nn::attention(query, key, value, {.causal = true, .bias = slope, .enable_gqa = true});
    return Planned(grad(sum(square(y)), {query, key, value}), {.device = Device::cpu()});
  };
  for (const std::int64_t width : {16, 256}) {
    const Planned grouped = gradient_with(2, width);
    EXPECT_TRUE(grouped.fires("skip-masked"));
    EXPECT_LE(grouped.bytes(), gradient_with(8, width).bytes() + width * 2 * 8 * 1024 * 4);  // Gradients by head.
  }
}

TEST(Attention, ReadsBackFromTextWithItsNewAttributes) {
  const Var x = input("x", f64, {"length", 2}), bias = input("bias", f64, {"length"});
  const Graph graph{{x, bias}, {nn::attention(x, x, x, {.visible = bias > -0.5, .bias = bias, .scale = 2})}};
  const Graph read = parse_graph(to_text(graph));
  const Tensors arguments{noise({3, 2}, 1, 1, f64), noise({3}, 2, 1, f64)};
  expect_close(compile(read.inputs, read.outputs)(arguments)[0], compile(graph.inputs, graph.outputs)(arguments)[0], 0);
}

TEST(Attention, RefusesWhatDoesNotFit) {
  const Var query = noisy({6, 3, 2}, 1), key = noisy({2, 3, 2}, 2), four = noisy({4, 3, 2}, 3);
  EXPECT_ERROR(ShapeError, "attention", nn::attention(query, key, key));
  EXPECT_ERROR(ShapeError, "6 heads of queries do not divide among 4",
               nn::attention(query, four, four, {.enable_gqa = true}));
  EXPECT_ERROR(ShapeError, "keys have 2 heads but values have 4",
               nn::attention(query, key, four, {.enable_gqa = true}));
  EXPECT_ERROR(ShapeError, "a mask has 2 heads",
               nn::attention(query, key, key, {.bias = zeros({2, 3, 3}), .enable_gqa = true}));
  EXPECT_ERROR(ShapeError, "[..., heads, length, width]", nn::attention(key[0], key, key, {.enable_gqa = true}));
  EXPECT_ERROR(TypeError, "a mask goes in `visible`", nn::attention(key, key, key, {.bias = ones({3, 3}, boolean)}));
  EXPECT_ERROR(ShapeError, "4 heads do not divide among 3",
               nn::MultiheadAttention(nn::Store(), 8, 4, {.key_value_heads = 3}));
  EXPECT_ERROR(ShapeError, "takes 4 features", nn::TransformerEncoderLayer(nn::Store(), 4, 2)(key, evaluation()));
}

// Each pair as a complex number, times e^(i angle).
Numbers turned_by_hand(Numbers row, double position, std::size_t width, double base, bool interleaved) {
  for (std::size_t i = 0; i < width / 2; ++i) {
    double &real = row[interleaved ? 2 * i : i], &imaginary = row[interleaved ? 2 * i + 1 : i + width / 2];
    const double angle = position * std::pow(base, -2 * static_cast<double>(i) / static_cast<double>(width));
    const std::complex turned = std::complex(real, imaginary) * std::polar(1.0, angle);
    real = turned.real();
    imaginary = turned.imag();
  }
  return row;
}

TEST(RotaryEmbedding, TurnsEachPairAndKeepsItsDigitsAtLargePositions) {
  const Numbers row{0.5, -1, 2, 0.25, 1, -0.75, 3, -2};
  for (const DType dtype : {f32, f64})
    for (const bool interleaved : {false, true})
      for (const int width : {8, 4})
        for (const int offset : {0, 20'000'001}) {
          const Var x = broadcast_to(typed(dtype, row), {2, 8});
          const Var y =
              nn::rotary_embedding(x, {.base = 500, .interleaved = interleaved, .width = width, .offset = offset});
          EXPECT_EQ(y.dtype(), dtype);
          expect_values(y[1], turned_by_hand(row, offset + 1, static_cast<std::size_t>(width), 500, interleaved),
                        dtype == f32 ? 5e-7 : 1e-8);
        }
}

TEST(RotaryEmbedding, TakesPositionsByBatchAndFrequencies) {
  const Var x = noisy({2, 2, 3, 4}, 1), starts = integers({5, 9}), positions = expand_dims(starts, 1) + arange(3);
  const Var expected = stack({nn::rotary_embedding(x[0], {.offset = 5}), nn::rotary_embedding(x[1], {.offset = 9})});
  expect_same(nn::rotary_embedding(x, {.positions = positions}), expected);
  expect_same(nn::rotary_embedding(x, {.offset = starts}), expected);
  expect_same(nn::rotary_embedding(x, {.positions = positions / 2, .frequencies = doubles({2, 0.02})}), expected);
  expect_same(nn::rotary_embedding(swapaxes(x, 1, 2), {.positions = expand_dims(positions, 2)}),
              swapaxes(expected, 1, 2));
  for (const bool interleaved : {false, true}) {
    const auto turned = [&](const Var& y) { return nn::rotary_embedding(y, {.interleaved = interleaved}); };
    // Its transpose turns back.
    const Var weights = noisy({2, 2, 3, 4}, 2);
    expect_same(grad(sum(turned(x) * weights), x),
                nn::rotary_embedding(weights, {.interleaved = interleaved, .positions = -arange(3)}));
    for (const std::int64_t length : {0, 3}) {
      const Tensor data = noise({length, 4}, 1, 1, f64);
      expect_close(value_of(turned(fed(data, {"length", "width"}))), value_of(turned(fed(data))), 1e-14);
    }
    EXPECT_ERROR(ShapeError, "", value_of(turned(fed(noise({2, 3}, 1), {"length", "width"}))));
  }
  EXPECT_ERROR(ShapeError, "in pairs", nn::rotary_embedding(x, {.width = 3}));
  EXPECT_ERROR(ShapeError, "6 of 4 features", nn::rotary_embedding(x, {.width = 6}));
  EXPECT_ERROR(ShapeError, "do not fit",
               nn::rotary_embedding(x[{ellipsis, Slice{0, 1}, Slice{}}], {.positions = arange(3)}));
  EXPECT_ERROR(ShapeError, "2 frequencies", nn::rotary_embedding(x, {.frequencies = doubles({1})}));
  EXPECT_ERROR(Error, "base must be positive", nn::rotary_embedding(x, {.base = 0}));
}

}  // namespace
}  // namespace tenon::testing
