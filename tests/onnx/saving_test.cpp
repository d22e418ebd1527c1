// What a saved model holds. check_exports.py holds its values against ONNX Runtime's.
#include <gmock/gmock.h>

#include "formats/onnx/export/lowering.hpp"
#include "formats/onnx/export/save.hpp"
#include "formats/onnx/protobuf/codec.hpp"
#include "ops/catalog.hpp"
#include "support/check.hpp"
#include "support/folder.hpp"
#include "support/ranks.hpp"
#include "support/sized_models.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

template <class Item>
std::vector<std::string> names_of(const std::vector<Item>& items) {
  std::vector<std::string> names;
  for (const Item& item : items) names.push_back(item.name);
  return names;
}

class SavingOnnx : public InFolder {
 protected:
  std::filesystem::path path() const { return at("model.onnx"); }

  onnx::Subgraph saved(const Function& function) const {
    save_onnx(path(), function);
    return onnx::decode_model(contents_of(path())).value_or(onnx::Model()).graph;
  }

  // But for its constants.
  std::string ops_of(const Function& function) const {
    std::string ops;
    for (const onnx::Operation& operation : saved(function).operations)
      if (operation.op != "Constant") ops += (ops.empty() ? "" : " ") + operation.op;
    return ops;
  }
  std::string ops_of(const Var& x, const Var& y) const { return ops_of(compile({x}, {y})); }

  void expect_reloaded_same(const Function& function, const Tensors& arguments) const {
    const Graph graph = load_onnx(path());
    const Tensors expected = function(arguments), found = compile(graph.inputs, graph.outputs)(arguments);
    ASSERT_EQ(found.size(), expected.size());
    for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], expected[i], 1e-4);
  }

  nn::Store store;
  const Var rows = input("rows", f32, {"batch", 4}), images = input("images", f32, {"batch", 2, 8, 8});
};

TEST_F(SavingOnnx, WritesEachLayerAsTheOpThatReadersExpect) {
  const nn::Linear hidden(store["hidden"], 4, 8), head(store["head"], 8, 3);
  EXPECT_EQ(ops_of(rows, softmax(head(relu(hidden(rows))))), "Gemm Relu Gemm Softmax");
  EXPECT_EQ(ops_of(rows, log_softmax(gelu(hidden(rows)))), "Gemm Gelu LogSoftmax");
  EXPECT_EQ(ops_of(rows, nn::LayerNorm(store["norm"], 4)(rows)), "LayerNormalization");
  EXPECT_EQ(ops_of(rows, clip(rows, 0, 6)), "Clip");
  EXPECT_EQ(ops_of(rows, minimum(maximum(rows, 0), 6)), "Clip");
  const Var point = input("point", f32, {4});
  EXPECT_EQ(ops_of(point, hidden(point)), "Unsqueeze Gemm Squeeze");
  EXPECT_EQ(ops_of(rows, nn::layer_norm(rows)), "LayerNormalization");

  const Var features = nn::Conv2d(store["conv"], 2, 4, 3)(images);
  EXPECT_EQ(ops_of(images, nn::BatchNorm(store["batch"], 4)(features, nn::Mode::evaluation())),
            "Conv BatchNormalization");
  EXPECT_EQ(ops_of(images, avg_pool2d(features, 2)), "Conv AveragePool");
  EXPECT_EQ(ops_of(images, max_pool2d(features, 2)), "Conv IsNaN Cast MaxPool Cast MaxPool Where");
  EXPECT_EQ(ops_of(images, nn::ConvTranspose2d(store["up"], 2, 4, 3, {.stride = 2})(images)), "ConvTranspose");

  const Var sequences = input("sequences", f32, {"batch", 2, 4}), tokens = input("tokens", i64, {"batch"});
  EXPECT_EQ(ops_of(sequences, nn::Conv1d(store["line"], 2, 4, 3)(sequences)), "Conv");
  EXPECT_EQ(ops_of(sequences, hidden(sequences)), "Transpose MatMul Add");
  EXPECT_EQ(ops_of(tokens, take(hidden.weight, tokens, 1)), "Gather");
  EXPECT_EQ(ops_of(tokens, nn::Embedding(store["table"], 9, 4)(tokens)), "Less Where Gather");
}

TEST_F(SavingOnnx, DoesNotRepeatAProductToFoldItsBias) {
  const Var product = matmul(rows, store.parameter("w", ones({4, 3})));
  EXPECT_EQ(ops_of(compile({rows}, {product + store.parameter("b", ones({3})), product})), "MatMul Add");
}

TEST_F(SavingOnnx, LeavesBroadcastsToTheOpsThatMakeThem) {
  EXPECT_EQ(ops_of(rows, where(rows > 0, rows / sum(rows, 1, keepdims), 2)), "Less ReduceSum Div Where");
}

TEST_F(SavingOnnx, KeepsNamesAndNamedExtents) {
  const nn::Linear layer(store["layer"], 4, 3);
  const onnx::Subgraph graph = saved(compile({rows}, {layer(rows).named("logits"), concatenate({rows, rows})}));
  EXPECT_THAT(names_of(graph.inputs), ElementsAre("rows"));
  EXPECT_THAT(names_of(graph.outputs), ElementsAre("logits", "output_1"));
  EXPECT_THAT(names_of(graph.initialisers), UnorderedElementsAre("layer.weight", "layer.bias"));
  EXPECT_EQ(graph.inputs[0].shape, (std::vector<onnx::StatedExtent>{"batch", 4}));
  EXPECT_EQ(graph.outputs[1].shape, (std::vector<onnx::StatedExtent>{"2*batch", 4}));
}

TEST_F(SavingOnnx, MakesNamesUniqueText) {
  const Var a = input("x", f32, {}), b = input("x", f32, {}), c = input(std::string("\xFF\0", 2), f32, {});
  const Var d = input("", f32, {}), e = input("Mul_1", f32, {}), weight = shared(Tensor::zeros({}), "x");
  const onnx::Subgraph graph = saved(compile({a, b, c, d, e}, {a, (a * b * weight).named("input_3")}));
  EXPECT_THAT(names_of(graph.inputs), ElementsAre("x", "x_1", "\uFFFD_", "input_3_1", "Mul_1"));
  EXPECT_THAT(names_of(graph.outputs), ElementsAre("x_2", "input_3"));
  EXPECT_THAT(names_of(graph.initialisers), ElementsAre("x_3"));
  EXPECT_THAT(names_of(graph.operations), ElementsAre("Mul_2", "input_3", "x_2"));
}

TEST_F(SavingOnnx, RunsTheRewritesThatTheOptionsAllow) {
  const Var y = log(softmax(tanh(rows)));
  EXPECT_EQ(ops_of(rows, y), "Tanh LogSoftmax");
  EXPECT_EQ(ops_of(compile({rows}, {y}, {.optimize = Optimize::none})), "Tanh Softmax Log");
  EXPECT_EQ(ops_of(compile({rows}, {y}, {.disable = {"log-softmax"}})), "Tanh Softmax Log");
}

TEST_F(SavingOnnx, HasARuleForEveryBuiltInOp) {
  for (const CatalogEntry& entry : primitive_catalog()) {
    const Op& op = *entry.prototype;
    // Variables become parameters, and what was fused is spelled out, before any rule is asked. `transposed` goes
    // with the derivative rule that holds it.
    const bool is_gone = op.name() == "shared" || op.name() == "transposed" || op.name().starts_with("fused");
    EXPECT_EQ(onnx::exporting::can_lower(op), !is_gone && !op.traits().is_users) << op.name();
  }
}

TEST_F(SavingOnnx, RefusesWhatItCannotSayAndKeepsTheOldFile) {
  written("model.onnx", "old");
  const Var count = shared(Tensor::zeros({}), "count");
  EXPECT_ERROR(GraphError, "updates \"count\"", save_onnx(path(), compile({}, {count}, {.updates = {{count, count}}})));
  EXPECT_ERROR(GraphError, "draws from an Rng", save_onnx(path(), compile({}, {Rng(1).normal({2})})));
  EXPECT_ERROR(GraphError, "gives the extent m", save_onnx(path(), compile({rows}, {rows * Dim("m")})));

  const Primitive mine("add", {[](const Vars& x) { return type_of(x[0]); }, [](const Tensors&, const Tensor&) {},
                               [](const Vars&, const Var&, const Vars& dx) { return dx[0]; }});
  const Vars in_branch = cond(sum(rows) > 0, [&] { return Vars{mine({rows})}; }, [&] { return Vars{rows}; });
  EXPECT_ERROR(GraphError, "the primitive \"add\" cannot be saved", save_onnx(path(), compile({rows}, in_branch)));
  on_ranks(2, [&](const distributed::Group& group) {
    EXPECT_ERROR(GraphError, "ONNX cannot hold a group", save_onnx(path(), compile({rows}, {all_reduce(rows, group)})));
  });
  EXPECT_EQ(contents_of(path()), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(SavingOnnx, GivesTheSameBytesEachTimeAndTheSameValuesOnceLoaded) {
  for (const SizedModel& model : SizedModel::all()) {
    if (model.name == "deep") continue;  // It magnifies rounding errors.
    SCOPED_TRACE(model.name);
    save_onnx(at("first.onnx"), model.compiled());
    const Function function = model.compiled();
    save_onnx(path(), function);
    EXPECT_TRUE(contents_of(path()) == contents_of(at("first.onnx")));
    expect_reloaded_same(function, model.arguments(5));
  }
}

TEST_F(SavingOnnx, LoadsBackWithTheSameVariables) {
  const Var y = nn::Linear(store["head"], 3, 2)(mean(max_pool2d(nn::Conv2d(store, 2, 3, 3)(images), 2), {2, 3})) * 0.5;
  const Function function = compile({images}, {y});
  save_onnx(path(), function);
  expect_reloaded_same(function, {noise({3, 2, 8, 8}, 1)});
  const Graph graph = load_onnx(path());
  std::vector<std::string> names;
  for (const Var& variable : compile(graph.inputs, graph.outputs).state()) names.push_back(variable.name());
  EXPECT_THAT(names, UnorderedElementsAre("weight", "bias", "head.weight", "head.bias"));
}

TEST_F(SavingOnnx, LoadsBackTheGradientOfALoopThatStopsEarly) {
  const auto grown = [](const Vars& h) { return Vars{h[0] + square(h[0])}; };
  const Var last = while_loop([](const Vars& h) { return sum(h[0]) < 20; }, grown, {rows}, 100)[0];
  const Function function = compile({rows}, {grad(sum(last), rows)});
  save_onnx(path(), function);
  expect_reloaded_same(function, {noise({2, 4}, 1)});
}

TEST_F(SavingOnnx, PutsLargeTensorsBesideAModelThatCannotHoldThem) {
  const Var hidden = nn::Linear(store, 4, 700)(rows);
  const Function function = compile({rows}, {matmul(hidden, constant(noise({700, 3}, 1)))});
  onnx::exporting::save(path(), function, {onnx::decode_model, onnx::encode_model}, 10'000);
  EXPECT_LT(file_size(path()), 4096U);
  EXPECT_EQ(file_size(at("model.onnx.data")), 6 * 4096U);
  expect_reloaded_same(function, {noise({2, 4}, 2)});
}

TEST_F(SavingOnnx, NestsBodiesOnlyAsDeepAsTheyCanBeRead) {
  const std::function<Vars(int)> nested = [&](int depth) {
    if (depth == 0) return Vars{-rows};
    return cond(sum(rows) < depth, [&] { return nested(depth - 1); }, [&] { return Vars{rows}; });
  };
  EXPECT_FALSE(saved(compile({rows}, nested(31))).operations.empty());
  EXPECT_ERROR(LimitError, "limit of 31 deep", save_onnx(path(), compile({rows}, nested(32))));
}

TEST_F(SavingOnnx, TakesAGraphOfAnyDepth) {
  Var y = rows;
  for (int i = 0; i < 20'000; ++i) y = sin(y);
  EXPECT_EQ(saved(compile({rows}, {y})).operations.size(), 20'000U);
}

}  // namespace
}  // namespace tenon::testing
