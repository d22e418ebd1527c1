// What load_onnx makes of initialisers, symbolic dimensions, functions and control flow. The node tests cover the ops.
#include <fmt/core.h>

#include "onnx/models.hpp"

namespace tenon::onnx {
namespace {

using testing::expect_type;
using testing::Numbers;

TEST_F(Loading, FloatInitialisersAreSharedAndOthersAreConstants) {
  const Graph graph = load(model_of({port("x", {"batch", 2}), port("w", {2})},
                                    {stored(Tensor::from<float>({2, 3}, {2}), "w"), ints("shape", {-1})},
                                    {{"Mul", {"x", "w"}, {"product"}}, {"Reshape", {"product", "shape"}, {"y"}}}));
  ASSERT_EQ(graph.inputs.size(), 1);
  expect_type(graph.outputs[0], "f32[2*batch]");
  EXPECT_EQ(graph.outputs[0].name(), "y");
  const Vars state = compile(graph.inputs, graph.outputs).state();
  ASSERT_EQ(state.size(), 1);
  EXPECT_EQ(state[0].name(), "w");
  state[0].set_value(Tensor::from<float>({5, 7}, {2}));
  EXPECT_EQ(run(graph, {counting({2, 2})}), (Numbers{0, 7, 10, 21}));
}

TEST_F(Loading, HalvesAreWorkedInF32AndOnlyOutputsAreRounded) {
  Model model = model_of({port("x", {3}, Element::float16)}, {StoredTensor{"w", Element::float16, {}, {}, {0x4000}}},
                         {{"Mul", {"x", "w"}, {"y"}}});
  model.graph.outputs = {port("y", {3}, Element::float16)};
  const Graph graph = load(model);
  const Tensor x = Tensor::from<float>({1024.25F, 40000, 0}, {3});
  EXPECT_EQ(run(graph, {x}), (Numbers{2048, testing::inf, 0}));
  EXPECT_EQ(run({graph.inputs, {grad(sum(graph.outputs[0]), graph.inputs[0])}}, {x}), (Numbers{2, 2, 2}));
}

TEST_F(Loading, ActivationsHaveTheirSlopesFarFromZero) {
  const Tensor x = Tensor::from<float>({-1e30F, 1e30F}, {2});
  const auto slopes_of = [&](const Operation& activation) {
    const Graph graph = load(model_of({port("x", {2})}, {}, {activation}));
    return run({graph.inputs, {grad(sum(graph.outputs[0]), graph.inputs[0])}}, {x});
  };
  EXPECT_EQ(slopes_of({"Gelu", {"x"}, {"y"}, {{"approximate", "tanh"}}}), (Numbers{0, 1}));
  EXPECT_EQ(slopes_of({"Elu", {"x"}, {"y"}}), (Numbers{0, 1}));
  EXPECT_EQ(slopes_of({"LeakyRelu", {"x"}, {"y"}}), (Numbers{0.01F, 1}));
}

// To [floor(n * 0.5), 2 * m / 2, -1].
TEST_F(Loading, ArithmeticOnShapesFoldsIntoExtents) {
  const Graph graph =
      load(model_of({port("x", {"n", "m"})}, {ints("0", {0}), ints("1", {1}), ints("2", {2}), one_float("half", 0.5)},
                    {{"Shape", {"x"}, {"shape"}},
                     {"Gather", {"shape", "0"}, {"n"}},
                     {"Cast", {"n"}, {"real"}, {{"to", 1}}},
                     {"Mul", {"real", "half"}, {"scaled"}},
                     {"Cast", {"scaled"}, {"rows"}, {{"to", 7}}},
                     {"Slice", {"shape", "1", "2"}, {"m"}},
                     {"Mul", {"m", "m"}, {"area"}},
                     {"Div", {"area", "2"}, {"columns"}},
                     {"Concat", {"rows", "columns"}, {"target"}, {{"axis", 0}}},
                     {"ConstantOfShape", {"target"}, {"y"}}}));
  EXPECT_EQ(graph.outputs[0].shape(), (Shape{Dim("n") / 2, Dim("m") * Dim("m") / 2}));
}

// PyTorch writes `expand` so, with a test of each extent for -1.
TEST_F(Loading, AClampedExtentIsKnownNotToBeNegative) {
  for (const std::int64_t start : {0, 1}) {
    const Graph graph = load(model_of({port("x", {"n"})},
                                      {ints("start", {start}), ints("3", {3}), ints("-1", {-1}), one_float("one", 1)},
                                      {{"Slice", {"x", "start", "3"}, {"head"}},
                                       {"Shape", {"head"}, {"shape"}},
                                       {"Equal", {"shape", "-1"}, {"keeps"}},
                                       {"Where", {"keeps", "3", "shape"}, {"target"}},
                                       {"Expand", {"one", "target"}, {"y"}}}));
    EXPECT_EQ(std::ssize(run(graph, {counting({2})})), 2 - start);
    EXPECT_EQ(std::ssize(run(graph, {counting({9})})), 3 - start);
  }
}

TEST_F(Loading, ADimensionMayHaveToEqualAQuotient) {
  const Graph graph = load(model_of({port("a", {"n"}), port("b", {"m"})}, {ints("pairs", {-1, 2}), ints("1", {1})},
                                    {{"Reshape", {"b", "pairs"}, {"rows"}},
                                     {"ReduceSum", {"rows", "1"}, {"sums"}, {{"keepdims", 0}}},
                                     {"Add", {"a", "sums"}, {"y"}}}));
  EXPECT_EQ(run(graph, {counting({2}), counting({4})}), (Numbers{1, 6}));
  EXPECT_ERROR(ShapeError, "a", run(graph, {counting({3}), counting({4})}));
}

TEST_F(Loading, ABoundThatTurnsOutNegativeCountsFromTheEnd) {
  const Graph graph =
      load(model_of({port("x", {"n"})}, {ints("0", {0}), ints("5", {5})},
                    {{"Shape", {"x"}, {"n"}}, {"Sub", {"n", "5"}, {"end"}}, {"Slice", {"x", "0", "end"}, {"y"}}}));
  EXPECT_EQ(run(graph, {counting({7})}), (Numbers{0, 1}));
  EXPECT_EQ(run(graph, {counting({4})}), (Numbers{0, 1, 2}));
}

TEST_F(Loading, TheFirstOrLastItemOfANamedAxisBroadcasts) {
  const auto without = [&](std::int64_t start, std::int64_t end) {
    const Model model = model_of({port("x", {"n"})}, {ints("start", {start}), ints("end", {end})},
                                 {{"Slice", {"x", "start", "end"}, {"item"}}, {"Sub", {"x", "item"}, {"y"}}});
    return run(load(model), {counting({3})});
  };
  EXPECT_EQ(without(0, 1), (Numbers{0, 1, 2}));
  EXPECT_EQ(without(-1, std::numeric_limits<std::int64_t>::max()), (Numbers{-2, -1, 0}));
}

// (n - 5) / 2 + 4, whose quotient rounds towards zero.
TEST_F(Loading, AQuotientOfUnknownSignFolds) {
  const Graph graph = load(model_of({port("x", {"n"})}, {ints("5", {5}), ints("2", {2}), ints("4", {4})},
                                    {{"Shape", {"x"}, {"n"}},
                                     {"Sub", {"n", "5"}, {"excess"}},
                                     {"Div", {"excess", "2"}, {"half"}},
                                     {"Add", {"half", "4"}, {"length"}},
                                     {"ConstantOfShape", {"length"}, {"y"}}}));
  EXPECT_EQ(run(graph, {counting({2})}).size(), 3);
  EXPECT_EQ(run(graph, {counting({8})}).size(), 5);
}

TEST_F(Loading, DimensionsThatMustBeEqualBecomeOne) {
  const Graph graph = load(model_of({port("a", {"n", {}}), port("b", {"other", 3})}, {}, {{"Add", {"a", "b"}, {"y"}}}));
  expect_type(graph.inputs[0], "f32[n, 3]");
  expect_type(graph.inputs[1], "f32[n, 3]");
  EXPECT_ERROR(ShapeError, "n", run(graph, {counting({2, 3}), counting({4, 3})}));
}

// Each layer shows that its own input has the extents of the one before.
TEST_F(Loading, ManyDimensionsBecomeOneInALongModel) {
  constexpr int layers = 600;
  Model model = model_of({port("h0", {"n", "m"})}, {}, {});
  for (int i = 0; i < layers; ++i) {
    const std::string cache = fmt::format("cache{}", i);
    model.graph.inputs.push_back(port(cache, {-1, -1}));
    model.graph.operations.push_back({"Add", {fmt::format("h{}", i), cache}, {fmt::format("h{}", i + 1)}});
  }
  model.graph.outputs = {Port{fmt::format("h{}", layers)}};
  expect_type(load(model).inputs.back(), "f32[n, m]");
}

TEST_F(Loading, DimensionsThatShareALetterOfAnEinsumBecomeOne) {
  const Graph graph = load(model_of({port("a", {"b", "n", "k"}), port("c", {-1, -1, 2})}, {},
                                    {{"Einsum", {"a", "c"}, {"y"}, {{"equation", "...ik, ...kj -> ...ij"}}}}));
  expect_type(graph.inputs[1], "f32[b, k, 2]");
  EXPECT_EQ(run(graph, {counting({1, 1, 2}), counting({1, 2, 2})}), (Numbers{2, 3}));
}

TEST_F(Loading, CachesMayNameTheirDimensionsApart) {
  const auto cache = [](const char* name) { return port(name, {-1, 1, -1, 2}); };
  const Graph attention = load(model_of({cache("q"), cache("k"), cache("v"), cache("old_k"), cache("old_v")}, {},
                                        {{"Attention", {"q", "k", "v", "", "old_k", "old_v"}, {"y"}}}));
  const Tensor now = counting({1, 1, 1, 2}), none = Tensor::zeros({1, 1, 0, 2});
  EXPECT_EQ(run(attention, {now, now, now, none, none}), (Numbers{0, 1}));

  const Graph writing = load(model_of({cache("old"), cache("new"), port("at", {-1}, Element::int64)}, {},
                                      {{"TensorScatter", {"old", "new", "at"}, {"y"}}}));
  EXPECT_EQ(run(writing, {counting({1, 1, 2, 2}), now, Tensor::from<std::int64_t>({1}, {1})}), (Numbers{0, 1, 0, 1}));
}

TEST_F(Loading, TheStepOfARangeMayBeAnExtent) {
  const auto up_to = [&](const std::string& limit) {
    return load(model_of({port("x", {"n", "m"})}, {one_int("0", 0), one_int("1", 1), one_int("7", 7)},
                         {{"Shape", {"x"}, {"shape"}},
                          {"Gather", {"shape", "1"}, {"m"}},
                          {"Size", {"x"}, {"size"}},
                          {"Range", {"0", limit, "m"}, {"y"}}}));
  };
  expect_type(up_to("size").outputs[0], "i64[n]");
  EXPECT_EQ(run(up_to("size"), {counting({2, 3})}), (Numbers{0, 3}));
  EXPECT_EQ(run(up_to("7"), {counting({2, 3})}), (Numbers{0, 3, 6}));
}

TEST_F(Loading, OptionsFixSizesAndInputs) {
  const Model model =
      model_of({port("x", {"n", -1}), port("shape", {1}, Element::int64)}, {}, {{"Reshape", {"x", "shape"}, {"y"}}});
  EXPECT_ERROR(FileError, "\"shape\" decides a shape", load(model));
  const NamedTensors flat{{"shape", Tensor::from<std::int64_t>({-1}, {1})}};
  const Graph graph = load(model, {.sizes = {{"n", 4}}, .fixed_inputs = flat});
  ASSERT_EQ(graph.inputs.size(), 1);
  expect_type(graph.outputs[0], "f32[4*x_1]");
  EXPECT_ERROR(FileError, "no input has the dimension \"m\"", load(model, {.sizes = {{"m", 4}}}));
  EXPECT_ERROR(FileError, "no input \"z\"", load(model, {.fixed_inputs = {{"z", counting({1})}}}));
  EXPECT_ERROR(TypeError, "\"shape\"", load(model, {.fixed_inputs = {{"shape", counting({1})}}}));
}

TEST_F(Loading, NarrowingAnIntegerDropsItsHighBits) {
  const Tensor x = Tensor::from<std::int64_t>({-1, (std::int64_t{1} << 32) + 300}, {2});
  const auto cast_to = [&](int element) {
    return run(load(model_of({port("x", {2}, Element::int64)}, {}, {{"Cast", {"x"}, {"y"}, {{"to", element}}}})), {x});
  };
  EXPECT_EQ(cast_to(6), (Numbers{-1, 300}));
  EXPECT_EQ(cast_to(2), (Numbers{255, 44}));
}

TEST_F(Loading, AFunctionTakesItsCallersAttributes) {
  Model model = model_of(
      {port("x", {2})}, {},
      {{"Leak", {"x"}, {"h"}, {{"slope", 0.5F}}, "", "mine"}, {"Leak", {"h"}, {"y"}, {{"slope", 3.0F}}, "", "mine"}});
  const Operation leak{"LeakyRelu", {"a"}, {"b"}, {{"alpha", CallersAttribute{"slope"}}}};
  model.functions.push_back({"mine", Subgraph{"Leak", {Port{"a"}}, {Port{"b"}}, {}, {leak}}});
  EXPECT_EQ(run(load(model), {Tensor::from<float>({-2, 2}, {2})}), (Numbers{-3, 2}));
}

// A weight is no constant, so both sides stay.
TEST_F(Loading, ABranchOnAWeightFollowsItsNewValue) {
  const auto side = [](const char* op) { return body({"side", {}, {Port{"z"}}, {}, {{op, {"x"}, {"z"}}}}); };
  const Graph graph =
      load(model_of({port("x", {1})}, {one_float("w", 1)},
                    {{"Cast", {"w"}, {"test"}, {{"to", 9}}},
                     {"If", {"test"}, {"y"}, {{"then_branch", side("Neg")}, {"else_branch", side("Abs")}}}}));
  EXPECT_EQ(run(graph, {Tensor::full({1}, 2)}), Numbers{-2});
  compile(graph.inputs, graph.outputs).state().at(0).set_value(Tensor::scalar<float>(0));
  EXPECT_EQ(run(graph, {Tensor::full({1}, 2)}), Numbers{2});
}

// The body's inputs are "i", "on" and "carry", and it must make "next".
Operation loop(const std::string& limit, const std::string& goes_on, std::vector<Operation> operations) {
  const Subgraph step{
      "step", {Port{"i"}, Port{"on"}, Port{"carry"}}, {Port{goes_on}, Port{"next"}}, {}, std::move(operations)};
  return {"Loop", {limit, "yes", "x"}, {"y"}, {{"body", body(step)}}};
}
StoredTensor yes() { return stored(Tensor::scalar<bool>(true), "yes"); }

TEST_F(Loading, ALoopStopsAtItsLimitOrItsCondition) {
  const Operation doubling =
      loop("limit", "is_small", {{"Add", {"carry", "carry"}, {"next"}}, {"Less", {"next", "bound"}, {"is_small"}}});
  const Model model =
      model_of({port("x", {}), port("limit", {}, Element::int64)}, {yes(), one_float("bound", 100)}, {doubling});
  const auto doubled = [](const Graph& graph, float x, std::int64_t limit) {
    return run(graph, {Tensor::scalar<float>(x), Tensor::scalar<std::int64_t>(limit)});
  };
  const Graph graph = load(model);
  EXPECT_EQ(doubled(graph, 1, 50), Numbers{128});
  EXPECT_EQ(doubled(graph, 1, 3), Numbers{8});
  EXPECT_EQ(doubled(graph, 1, -1), Numbers{1});
  EXPECT_EQ(doubled({graph.inputs, {grad(graph.outputs[0], graph.inputs[0])}}, 3, 50), Numbers{64});
  EXPECT_ERROR(LimitError, "4", doubled(load(model, {.max_loop_steps = 4}), 1, 50));
}

TEST_F(Loading, ALoopWhoseCarryGrowsIsWrittenOut) {
  const Operation growing = loop("limit", "on", {{"Concat", {"carry", "x"}, {"next"}, {{"axis", 0}}}});
  expect_type(load(model_of({port("x", {"n"})}, {yes(), one_int("limit", 3)}, {growing})).outputs[0], "f32[4*n]");
}

TEST_F(Loading, ASliceMayStartWhereALoopHasGotTo) {
  const Operation adding = loop("steps", "on",
                                {{"Add", {"i", "0"}, {"start"}},
                                 {"Add", {"start", "2"}, {"end"}},
                                 {"Slice", {"data", "start", "end"}, {"pair"}},
                                 {"Add", {"carry", "pair"}, {"next"}}});
  const Graph graph =
      load(model_of({port("x", {2}), port("data", {"n"})}, {yes(), ints("0", {0}), ints("2", {2}), one_int("1", 1)},
                    {{"Size", {"data"}, {"n"}}, {"Sub", {"n", "1"}, {"steps"}}, adding}));
  EXPECT_EQ(run(graph, {Tensor::zeros({2}), counting({5})}), (Numbers{6, 10}));
}

}  // namespace
}  // namespace tenon::onnx
