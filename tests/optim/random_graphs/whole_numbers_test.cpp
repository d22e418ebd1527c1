// Random graphs of whole numbers, compiled in several ways and held against the reference evaluator.
#include "optim/random_graphs/whole_number_graph.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

void check_graph(unsigned seed) {
  const WholeNumberGraph graph(seed);
  Vars all = graph.outputs;
  Tensors old_state;
  for (const Update& update : graph.updates) {
    all.push_back(update.value);
    old_state.push_back(update.target.value());
  }
  const Tensors expected = reference_values_of(all);
  static const std::vector<std::string> passes = list_passes();
  for (CompileOptions options : {CompileOptions{},
                                 {.machine_code = false},
                                 {.optimize = Optimize::none},
                                 {.disable = {passes[seed / 2 % passes.size()]}}}) {
    options.updates = graph.updates;
    // Regrouping products moves NaN and infinity about, and rows that are never touched cannot catch them.
    if (!graph.finite)
      options.disable.insert(options.disable.end(), {"order-contractions", "add-rows", "subtract-rows", "skip-zeros"});
    Tensors found = values_of(graph.outputs, options);
    for (std::size_t i = 0; i < old_state.size(); ++i) {
      found.push_back(graph.updates[i].target.value());
      graph.updates[i].target.set_value(old_state[i]);
    }
    for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], expected[i], 1e-9);
    ASSERT_FALSE(::testing::Test::HasFailure()) << to_text(all) << "became\n" << Planned(graph.outputs, options).text();
  }
  if (seed % 10 != 0) return;
  const Planned planned(graph.outputs, {.updates = graph.updates});
  EXPECT_EQ(bisect(planned.function, planned.arguments).value_or(Firing()).reason, "");
  // The plan, through its text, is compiled again.
  const Graph plan = parse_graph(to_text(trace_passes(planned.function, planned.arguments).back().graph));
  Tensors arguments = planned.arguments;
  for (const Var& variable : planned.function.state()) arguments.push_back(variable.value());
  const Tensors again = compile(plan.inputs, plan.outputs)(arguments);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) expect_close(again[i], expected[i], 1e-9);
  ASSERT_FALSE(::testing::Test::HasFailure()) << to_text(plan);
}

TEST(RandomGraphs, OfWholeNumbersGiveTheReferenceValuesHoweverTheyAreCompiled) {
  const Seeds seeds(1000);
  for (unsigned seed = seeds.first; seed < seeds.end; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    ASSERT_NO_FATAL_FAILURE(check_graph(seed));
  }
}

}  // namespace
}  // namespace tenon::testing
