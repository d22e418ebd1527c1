// Models from PyTorch's two exporters, which fixtures.py wrote.
#include "support/check.hpp"

namespace tenon::testing {
namespace {

constexpr const char* folder = TENON_SOURCE_DIR "/tests/onnx/fixtures/";

class FromPyTorch : public ::testing::TestWithParam<std::string> {
 protected:
  static Graph model() { return load_onnx(folder + GetParam() + ".onnx"); }
  static Tensor saved(const std::string& what) {
    return load_named(std::string(folder) + "results.npz").at(GetParam().substr(0, GetParam().find('.') + 1) + what);
  }
};

TEST_P(FromPyTorch, GivesItsValuesAndGradientsAtOtherSizes) {
  const auto [inputs, outputs, updates] = model();
  const Tensors found = compile(inputs, {outputs[0], grad(sum(square(outputs[0])), inputs[0])})(saved("x"));
  expect_close(found[0], saved("y"), 1e-5);
  expect_close(found[1], saved("gradient"), 1e-5);
}

TEST_P(FromPyTorch, HasSecondDerivatives) {
  const Graph graph = model();
  const Var cost = sum(square(graph.outputs[0])), &x = graph.inputs[0];
  const Tensors found =
      compile({x}, {hvp(cost, x, sin(x)), grad(sum(grad(cost, x) * stop_gradient(sin(x))), x)})(saved("x"));
  expect_close(found[0], found[1], 1e-4);
}

TEST_P(FromPyTorch, RunsOnValuesWithOtherExtents) {
  const Graph graph = model();
  Shape shape = saved("x").shape();
  shape[0] = "examples";
  const Var x = input("other", f32, shape), y = outputs_for(graph, {x})[0];
  EXPECT_EQ(y.dim(0), Dim("examples"));
  expect_close(compile({x}, {y})(saved("x"))[0], saved("y"), 1e-5);
  EXPECT_EQ(compile({x}, {y, outputs_for(graph, {-x})[0]}).state().size(), compile({x}, {y}).state().size());

  EXPECT_ERROR(TypeError, "the argument for", outputs_for(graph, {cast(x, f64)}));
  EXPECT_ERROR(ShapeError, "the argument for", outputs_for(graph, {x[0]}));
  EXPECT_ERROR(GraphError, "is given 2", outputs_for(graph, {x, x}));
}

TEST_P(FromPyTorch, SurvivesGraphText) {
  const Graph graph = parse_graph(to_text(model(), {.state = true}));
  expect_close(compile(graph.inputs, graph.outputs)(saved("x"))[0], saved("y"), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Exports, FromPyTorch,
                         ::testing::Values("cnn.torchscript", "cnn.dynamo", "recurrent.torchscript", "recurrent.dynamo",
                                           "transformer.torchscript", "transformer.dynamo", "control.torchscript",
                                           "branch.dynamo"));

}  // namespace
}  // namespace tenon::testing
