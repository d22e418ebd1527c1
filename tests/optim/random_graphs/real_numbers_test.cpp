// Random graphs of real numbers, compiled in several ways, called at several sizes, and held against the reference.
#include <gtest/gtest.h>

#include "optim/random_graphs/real_number_judge.hpp"

namespace tenon::testing {
namespace {

using Numbers = std::vector<double>;

void check_against_reference(const RealNumberGraph& graph, unsigned seed) {
  static const std::vector<std::string> passes = list_passes();
  const Function usual = compile(graph.inputs, graph.outputs);
  for (const Bindings& call : graph.calls) {
    RealNumberJudge judge(graph, call);
    std::vector<Function> functions{usual};
    if (&call == graph.calls.data()) {
      functions.push_back(compile(graph.inputs, graph.outputs, {.optimize = Optimize::none}));
      functions.push_back(compile(graph.inputs, graph.outputs, {.disable = {passes[seed / 3 % passes.size()]}}));
    }
    for (const Function& function : functions)
      ASSERT_EQ(judge.fault_in(function(judge.arguments)), "") << to_text(graph.outputs) << "became\n"
                                                               << function.text(judge.arguments);
  }
}

// The reference evaluator runs the same derivative graph, so it cannot see a wrong derivative rule. Differences can.
void check_against_differences(const RealNumberGraph& graph) {
  // Truncation errs by about step^2, and rounding by about 1e-16 / step, each times the size of the values.
  constexpr double step = 1e-5, tolerance = 1e-6;
  const Function function = compile(graph.inputs, graph.outputs);
  const Tensors arguments = graph.arguments(graph.calls.back());
  const Numbers direction = arguments.back().to_vector<double>();
  const auto results_at = [&](double distance) {
    Tensors moved = arguments;
    moved[0] = moved[0].clone();
    for (std::size_t i = 0; double& element : moved[0].data<double>()) element += distance * direction[i++];
    return function(moved);
  };
  const Tensors here = results_at(0), ahead = results_at(step), behind = results_at(-step);

  const auto expect_slope = [&](RealNumberGraph::Output of, const Numbers& slope) {
    const Numbers high = ahead[of].to_vector<double>(), low = behind[of].to_vector<double>();
    double size = 1;
    for (const double element : slope) size = std::max(size, std::abs(element));
    for (std::size_t i = 0; i < slope.size(); ++i)
      ASSERT_NEAR(slope[i], (high[i] - low[i]) / (2 * step), tolerance * size)
          << "in the derivative of element " << i << " of result " << of << " of\n"
          << to_text(graph.outputs);
  };
  const Numbers gradient = here[RealNumberGraph::gradient].to_vector<double>();
  expect_slope(RealNumberGraph::cost, {std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0)});
  expect_slope(RealNumberGraph::value, here[RealNumberGraph::value_tangent].to_vector<double>());
  expect_slope(RealNumberGraph::gradient, here[RealNumberGraph::gradient_tangent].to_vector<double>());
}

void check_graph(unsigned seed) {
  const RealNumberGraph graph(seed);
  check_against_reference(graph, seed);
  if (graph.is_differentiated && graph.dtype == f64) check_against_differences(graph);
}

TEST(RandomGraphs, OfRealNumbersGiveTheReferenceValuesHoweverTheyAreCompiled) {
  const Seeds seeds(200);
  for (unsigned seed = seeds.first; seed < seeds.end; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_NO_THROW(check_graph(seed));
    if (HasFailure()) return;
  }
}

}  // namespace
}  // namespace tenon::testing
