// LoRA, against the same graphs with W + (alpha / rank) B A in place of each weight.
#include <gmock/gmock.h>

#include "graph/traverse.hpp"
#include "support/check.hpp"

namespace tenon::testing {
namespace {

nn::Mode evaluation() { return nn::Mode::evaluation(); }

// Of rank 2 and scale 3, as if it had been trained.
nn::LoRA trained(const nn::Store& store, const std::vector<std::string>& targets, double dropout = 0) {
  nn::LoRA lora(store, targets, {.rank = 2, .alpha = 6, .dropout = dropout});
  for (const Var& factor : lora.adapters().parameters())
    factor.set_value(eval(store.rng().normal(factor.shape(), f64) / 4).astype(factor.dtype()));
  return lora;
}

Var with_full_changes(const Var& output, const nn::Store& store, const nn::LoRA& lora) {
  const std::map<std::string, Var> factors = lora.adapters().variables();
  std::vector<std::pair<Var, Var>> changed;
  for (const auto& [name, weight] : store.variables()) {
    const std::string layer = name.ends_with(".weight") ? name.substr(0, name.size() - 7) : name;
    if (!factors.contains(layer + ".lora_A.weight")) continue;
    const Var a = reshape(factors.at(layer + ".lora_A.weight"), {2, -1});
    const Var b = reshape(factors.at(layer + ".lora_B.weight"), {-1, 2});
    changed.emplace_back(weight, weight + 3 * reshape(matmul(b, a), weight.shape()));
  }
  return replace({output}, changed)[0];
}

// Values and gradients, and then the merged model.
void expect_adapts(const Var& output, const nn::Store& store, const std::vector<std::string>& targets,
                   Location where = Location::current()) {
  const nn::LoRA lora = trained(store, targets);
  const Var adapted = lora(output, evaluation()), expected = with_full_changes(output, store, lora);
  const Vars factors = lora.adapters().parameters();
  expect_all_same(grad(sum(sin(adapted)), factors), grad(sum(sin(expected)), factors), 1e-10, where);
  const Tensor before = value_of(expected);
  expect_close(value_of(adapted), before, 1e-11, where);
  lora.merge();
  expect_close(value_of(output), before, 1e-11, where);
  expect_close(value_of(adapted), before, 1e-11, where);
}

TEST(LoRA, StartsAsPeftDoesAndFreezesTheModel) {
  const nn::Store store;
  const nn::Linear query(store["attn"]["q"], 400, 3), other(store["attn"]["seq"], 3, 3);
  const nn::LoRA lora(store, {"q"});
  EXPECT_TRUE(store.parameters().empty());
  const std::map<std::string, Var> factors = lora.adapters().variables();
  ASSERT_EQ(factors.size(), 2);
  expect_type(factors.at("attn.q.lora_A.weight"), "f32[8, 400]");
  expect_values(amax(abs(factors.at("attn.q.lora_A.weight"))), {1.0 / 20}, 2e-4);
  expect_values(factors.at("attn.q.lora_B.weight"), Numbers(24, 0));
}

TEST(LoRA, AdaptsAttentionAndTiedEmbeddings) {
  const nn::Store store(1, f64);
  const nn::Embedding words(store["words"], 5, 4);
  const nn::MultiheadAttention attention(store["attention"], 4, 2);
  const nn::Linear head(store["head"].tie("weight", words.weight), 4, 5);
  const Var x = words(fed(Tensor::from<int>({0, 3, 3, 1, 4, 2}, {2, 3}), {"batch", "length"}));
  const Var output = head(attention(attention(x, evaluation()), x, x, evaluation()));
  expect_adapts(output, store, {"words", "head", "in_proj_weight", "out_proj"});
}

TEST(LoRA, AdaptsConvolutionsAndProductsWrittenByHand) {
  const nn::Store store(1, f64);
  const nn::Conv2d plane(store["plane"], 2, 3, 3, {.stride = 2, .padding = 1});
  const nn::Conv1d line(store["line"], 3, 4, 2);
  const Var w = store.parameter("w", store.rng().normal({4, 3}));
  const Var x = sum(line(sum(plane(noisy({2, 2, 5, 5}, 1)), 2)), 2);
  const Var by_hand = vmap([&](const Vars& row) { return Vars{matmul(w, matmul(row[0], w))}; }, {x})[0];
  expect_adapts(by_hand + transpose(w)[integers({2, 0})], store, {"plane", "line", "w"});
}

TEST(LoRA, AdaptsGroupedTransposedAndVolumeConvolutions) {
  const nn::Store store(1, f64);
  const nn::Conv2d depthwise(store[0], 2, 6, 2, {.groups = 2});
  const nn::ConvTranspose2d grouped(store[1], 6, 6, 2, {.stride = 2, .groups = 3}), plain(store[2], 6, 2, 2);
  const nn::Conv3d volume(store[3], 2, 4, 2, {.groups = 2});
  const nn::ConvTranspose1d line(store[4], 4, 2, 2, {.groups = 2});
  const Var image = plain(grouped(depthwise(fed(value_of(noisy({2, 2, 3, 3}, 1)), {"batch", 2, "height", 3}))));
  expect_adapts(line(sum(volume(stack({image, sin(image), cos(image)}, 2)), {2, 3})), store, {"weight"});
}

TEST(LoRA, AdaptsAPlainVariableThatALayerIsTiedTo) {
  const nn::Store store(1, f64);
  const nn::Linear layer(store["fc"].tie("weight", shared(value_of(noisy({2, 3}, 1)))), 3, 2);
  expect_adapts(layer(noisy({4, 3}, 2)), store, {"fc"});
}

TEST(LoRA, ReachesIntoLoopsAndBranches) {
  const nn::Store store(1, f64);
  const nn::GRU gru(store["gru"], 3, 3);
  const nn::Linear layer(store["layer"], 3, 3);
  const auto inner = [&](const Vars& x) { return Vars{gru(layer(x[0]), evaluation()).outputs}; };
  const Var x = recompute(inner, {noisy({2, 4, 3}, 1)})[0];
  const Var output = cond(sum(square(x)) > 0, [&] { return Vars{layer(x)}; }, [&] { return Vars{x}; })[0];
  expect_adapts(output, store, {"gru", "layer"});
}

TEST(LoRA, TrainingFormsNothingOfAWeightsSize) {
  const nn::Store store;
  const nn::Linear layer(store["fc"], 31, 37);
  const nn::LoRA lora(store, {"fc"});
  const Var loss = sum(square(lora(layer(input("x", f32, {5, 31})), evaluation())));
  for (const NodePtr& node : topological_order(grad(loss, lora.adapters().parameters())))
    EXPECT_TRUE(extent_of(product_of(node->types[0].shape)) < std::int64_t{31} * 37 || node->op->traits().view ||
                node == node_of(layer.weight));
}

TEST(LoRA, DropsOnlyTheAdaptersInputAndAnewAtEachStep) {
  const nn::Store store;
  const Var w = store.parameter("w", ones({1, 1}));
  const nn::LoRA lora(store, {"w"}, {.rank = 1, .alpha = 1, .dropout = 0.5});
  for (const Var& factor : lora.adapters().parameters()) factor.set_value(Tensor::full({1, 1}, 1));
  const auto step = [&](const Vars&, const Vars& items) { return Step{{}, {matmul(w, items[0])}}; };
  const Var output = scan(step, {}, {ones({400, 1})}).outputs[0];
  expect_values(lora(output, evaluation()), Numbers(400, 2));
  const Numbers dropped = numbers_of(lora(output, nn::Mode::training(Rng(1))));
  EXPECT_THAT(dropped, ::testing::Each(::testing::AnyOf(1, 3)));
  EXPECT_NEAR(static_cast<double>(std::ranges::count(dropped, 1)), 200, 40);
}

TEST(LoRA, RunningStatisticsFollowTheAdaptedValues) {
  const nn::Store store(1, f64);
  const nn::Linear layer(store["fc"], 3, 2);
  const nn::BatchNorm norm(store["norm"], 2, {.momentum = 1});
  const nn::LoRA lora = trained(store, {"fc"});
  store["norm"].unfreeze();
  const Var x = layer(constant(value_of(noisy({6, 3}, 1))));
  const nn::Mode mode = nn::Mode::training(Rng(1));
  compile({}, {lora(norm(x, mode), mode)}, {.updates = mode.updates()})();
  expect_same(norm.running_mean, mean(with_full_changes(x, store, lora), 0));
}

TEST(LoRA, RefusesWhatItWouldGetWrong) {
  const nn::Store store;
  const nn::Linear layer(store["fc"], 2, 2);
  EXPECT_ERROR(GraphError, "the target \"c\" is not", nn::LoRA(store, {"fc", "c"}));
  EXPECT_ERROR(ShapeError, "the rank must be at least 1", nn::LoRA(store, {"fc"}, {.rank = 0}));
  EXPECT_EQ(store.parameters().size(), 2);
  const nn::LoRA lora(store, {"fc"});
  const Var y = layer(ones({2}));
  EXPECT_ERROR(GraphError, "\"fc.weight\" is used as an operand of exp", lora(exp(layer.weight), evaluation()));
  EXPECT_ERROR(GraphError, "is used as a result", lora(layer.weight, evaluation()));
  EXPECT_ERROR(GraphError, "has these adapters already", lora(lora(y, evaluation()), evaluation()));
  lora.merge();
  EXPECT_ERROR(GraphError, "have been merged", lora.merge());
  EXPECT_ERROR(GraphError, "have been merged", lora(y, evaluation()));
}

}  // namespace
}  // namespace tenon::testing
