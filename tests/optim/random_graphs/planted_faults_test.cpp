// Shows that the random graphs of real numbers would catch a fault: wrong rules are planted, and must be noticed.
#include <gtest/gtest.h>

#include "optim/random_graphs/real_number_judge.hpp"

namespace tenon::testing {
namespace {

// The wrong form of a value, or nothing if the fault does not apply to it.
using Fault = std::function<std::optional<Var>(const Var&)>;

Tensors results_with(const Fault& fault, const RealNumberGraph& graph, const Tensors& arguments) {
  // The wrong form may hold the value itself, which must not be changed again.
  Vars changed;
  const auto once_for_each = [&](const Var& value) -> std::optional<Var> {
    if (std::ranges::any_of(changed, [&](const Var& earlier) { return earlier.is(value); })) return std::nullopt;
    changed.push_back(value);
    return fault(value);
  };
  // Users' rules run again in `simplify`, which would double the fault.
  return compile(graph.inputs, graph.outputs,
                 {.rules = {{"wrong", once_for_each}}, .disable = {"simplify"}})(arguments);
}

// The greatest change to a result, as a share of that result's greatest element, or of 1 if that is more.
double change_between(const Tensors& right, const Tensors& wrong) {
  double greatest = 0;
  for (std::size_t i = 0; i < right.size(); ++i) {
    const std::vector<double> before = right[i].to_vector<double>(), after = wrong[i].to_vector<double>();
    double size = 1, change = 0;
    for (std::size_t j = 0; j < before.size(); ++j) {
      size = std::max(size, std::abs(before[j]));
      change = std::max(change, std::abs(after[j] - before[j]));
    }
    greatest = std::max(greatest, change / size);
  }
  return greatest;
}

// Takes the first few graphs of the dtype in which the fault changes a result by `least_change` or more, since in
// others it may be dropped or damped on the way. Each must be found wrong.
void expect_caught(const std::string& name, DType dtype, double least_change, const Fault& fault) {
  int graphs_left = 3;
  for (unsigned seed = 0; graphs_left > 0 && seed < 1000; ++seed) {
    const RealNumberGraph graph(seed);
    // A fault costs the judge all its runs, which is slow with derivatives.
    if (graph.dtype != dtype || graph.is_differentiated) continue;
    const Bindings& call = graph.calls[0];
    const Vars values = all_values(bind_extents({graph.inputs, graph.outputs}, call).results);
    if (std::ranges::none_of(values, [&](const Var& value) { return fault(value).has_value(); })) continue;

    const Tensors arguments = graph.arguments(call), wrong = results_with(fault, graph, arguments);
    if (change_between(compile(graph.inputs, graph.outputs)(arguments), wrong) < least_change) continue;
    --graphs_left;
    EXPECT_NE(RealNumberJudge(graph, call).fault_in(wrong), "") << name << " is missed at seed " << seed;
  }
  EXPECT_EQ(graphs_left, 0) << "too few graphs in " << dtype << " show a fault in " << name;
}

TEST(RandomGraphs, CatchAnOpThatIsSlightlyWrong) {
  for (const std::string op : {"tanh", "softmax", "conv", "contract", "loop", "cond"})
    for (const DType dtype : {f32, f64}) {
      const double excess = dtype == f32 ? 1e-3 : 1e-11;
      expect_caught(op, dtype, excess / 4, [&](const Var& value) -> std::optional<Var> {
        if (value.op_name() != op || value.dtype() != dtype) return std::nullopt;
        return value * (1 + excess);
      });
    }
}

TEST(RandomGraphs, CatchASumThatLosesWhatFollowsItsLastWholeTile) {
  for (const std::int64_t tile : {16, 512})
    expect_caught("the end of a sum", f32, 2.5e-4, [tile](const Var& value) -> std::optional<Var> {
      if (value.op_name() != "sum") return std::nullopt;
      const Var terms = value.operands()[0];
      const int axis = static_cast<int>(attribute(value, "axes").back());
      const std::int64_t length = extent_of(terms.dim(axis));
      if (length < tile || length % tile == 0) return std::nullopt;
      return with_operands(value, {take(terms, arange(length / tile * tile), axis)});
    });
}

}  // namespace
}  // namespace tenon::testing
