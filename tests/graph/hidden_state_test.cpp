// What a graph means depends on neither its source locations nor what else its thread is doing.
#include "graph/evaluator.hpp"
#include "ops/primitives/loop.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

// How many values the forward loop of a gradient stacks for the backward one.
int residuals_in(const Var& gradient) {
  int count = 0;
  for (const NodePtr& node : topological_order({gradient}))
    if (const Loop* loop = node->op->as<Loop>(); loop != nullptr && !loop->reverse)
      count += static_cast<int>(LoopParts(*loop, to_vars(node->operands)).outputs.size());
  return count;
}

TEST(Residuals, LeaveOutSlopesAndCheapArithmetic) {
  const Var start = noisy({3}, 1), w = noisy({3, 3}, 2);
  const auto residuals_of = [&](const std::function<Step(const Var& h)>& step) {
    const Step made = scan([&](const Vars& h, const Vars&) { return step(h[0]); }, {start}, {}, {.length = 4});
    const Var cost = sum(made.outputs.empty() ? made.carry[0] : made.outputs[0]);
    return residuals_in(grad(cost, start));
  };
  // Only the tanh itself.
  EXPECT_EQ(residuals_of([&](const Var& h) { return Step{{tanh(dot(h, w))}}; }), 1);
  // The gate and h, but not 1 - gate.
  EXPECT_EQ(residuals_of([&](const Var& h) { return Step{{(1 - sigmoid(dot(h, w))) * h}}; }), 2);
  // Work that only an output needs is stored too, and not the two products that it comes from.
  EXPECT_EQ(residuals_of([&](const Var& h) { return Step{{dot(h, w)}, {exp(dot(w, h) + cumsum(h, 0))}}; }), 1);
}

TEST(Residuals, DoNotDependOnSourceLocations) {
  const Var start = input("start", f64, {3});
  const auto step = [](const Vars& h, const Vars&) { return Step{{tanh(h[0]) * sin(h[0])}}; };
  const Var slope = rop(sum(scan(step, {start}, {}, {.length = 4}).carry[0]), start, ones({3}, f64));
  const auto curvature_text = [&](bool sources) {
    const Graph read = parse_graph(to_text(Graph{{start}, {slope}}, {.sources = sources}));
    return to_text({grad(read.outputs[0], read.inputs[0])});
  };
  EXPECT_EQ(curvature_text(true), curvature_text(false));
}

class Counting final : public Evaluator {
 public:
  Tensors run(const Node& node, const Tensors& operands) override {
    exps += node.op->name() == "exp" ? 1 : 0;
    return reference_results(node, operands);
  }
  int exps = 0;
};

TEST(Evaluators, SeeInsideBodiesButNothingElseOnTheirThread) {
  const auto step = [](const Vars& h, const Vars&) { return Step{{exp(-h[0])}}; };
  const Body body{{}, scan(step, {ones({})}, {}, {.length = 3}).carry};
  Counting counting;
  const Tensor plain = evaluate(body, {})[0];
  EXPECT_EQ(counting.exps, 0);
  expect_close(counting.evaluate(body, {})[0], plain, 0);
  EXPECT_EQ(counting.exps, 3);
}

}  // namespace
}  // namespace tenon::testing
