// Wrong rules, planted in training steps, must be found and shrunk; honest ones must not be blamed.
#include "debug/bisect.hpp"

#include <gmock/gmock.h>

#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "runtime/compiled.hpp"
#include "support/folder.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;

Var weights(const Extents& shape, int seed) { return shared(noise(shape, seed, 0.5), "w" + std::to_string(seed)); }

Planned step_for(const Var& loss, const Vars& w, CompileOptions options) {
  options.updates = train::adam(w, grad(loss, w));
  return Planned({loss}, options);
}

Planned mlp(const CompileOptions& options) {
  const Vars w{weights({12, 10}, 1), weights({10}, 2), weights({10, 4}, 3)};
  const Var hidden = relu(nn::layer_norm(dot(fed(noise({16, 12}, 4)), w[0]) + w[1]));
  return step_for(nn::cross_entropy(dot(hidden, w[2]), fed(labels({16}, 4, 5))), w, options);
}

Planned cnn(const CompileOptions& options) {
  const Vars w{weights({3, 2, 3, 3}, 1), weights({12, 1}, 2)};
  const Var features = max_pool2d(gelu(conv2d(fed(noise({4, 2, 6, 6}, 3)), w[0])), 2);
  return step_for(nn::binary_cross_entropy_with_logits(dot(reshape(features, {4, 12}), w[1]), 1), w, options);
}

Planned rnn(const CompileOptions& options) {
  const Vars w{weights({9, 6}, 1), weights({6, 6}, 2)};
  const auto cell = [&](const Vars& h, const Vars& token) {
    const Var gate = sigmoid(w[0][token[0]] + dot(h[0], w[1]));
    return Step{{gate * h[0] + (1 - gate) * tanh(w[0][token[0]])}};
  };
  return step_for(nn::mse(scan(cell, {zeros({3, 6})}, {fed(labels({5, 3}, 9, 3))}).carry[0], 0.3), w, options);
}

Planned transformer(const CompileOptions& options) {
  const Vars w{weights({8, 8}, 1), weights({8, 8}, 2)};
  const Var x = cumsum(fed(noise({2, 6, 8}, 3)), 1),
            mixed = nn::attention(dot(x, w[0]), dot(x, w[1]), x, {.causal = true});
  return step_for(nn::mse(silu(mixed), x), w, options);
}

struct Plant {
  Planned (*model)(const CompileOptions&);
  Rule rule;
};

Rule on_op(std::string name, std::string_view op,
           const std::function<std::optional<Var>(const Var&, const Vars&)>& change) {
  return {std::move(name),
          [=](const Var& value) { return value.op_name() == op ? change(value, value.operands()) : std::nullopt; }};
}

std::vector<Plant> plants() {
  const Var a = wildcard(), b = wildcard(), square_matrix = wildcard({"n", "n"}), rows = wildcard({"m", "n"});
  return {
      {mlp, pattern("relu_is_abs", relu(a), abs(a))},
      {mlp, pattern("no_epsilon", rsqrt(a + 1e-5), rsqrt(a + 1e-2))},
      {mlp, pattern("adam_without_root", a / (sqrt(b) + 1e-8), a / (b + 1e-8))},
      {mlp, on_op("wrong_axis", "log_softmax",
                  [](const Var& y, const Vars& x) {
                    return attribute(y, "axis")[0] == 1 ? std::optional(log_softmax(x[0], 0)) : std::nullopt;
                  })},
      {cnn, pattern("rough_gelu", gelu(a), a * sigmoid(1.702 * a))},
      {cnn, pattern("softplus_is_relu", softplus(a), relu(a))},
      {cnn, on_op("flipped_filter", "conv",
                  [](const Var& y, const Vars& x) {
                    return x[1].op_name() != "slice" ? std::optional(with_operands(y, {x[0], flip(x[1], 3)}))
                                                     : std::nullopt;
                  })},
      {rnn, pattern("hard_tanh", tanh(a), maximum(minimum(a, 1), -1))},
      {rnn, pattern("swapped_gate", (1 - a) * b, b * a)},
      {rnn, pattern("transposed_weights", dot(rows, square_matrix), einsum("ij,kj->ki", {square_matrix, rows}))},
      {transformer, on_op("reversed_cumsum", "cumsum",
                          [](const Var& y, const Vars& x) {
                            return attribute(y, "reverse")[0] == 0 ? std::optional(cumsum(x[0], 1, {.reverse = true}))
                                                                   : std::nullopt;
                          })},
      {transformer, pattern("nearly_silu", silu(a), a * sigmoid(a) * 1.001)},
      {transformer, pattern("square_is_nan", square(a), exp(2 * log(a)))},
  };
}

// NOLINTNEXTLINE(misc-multiple-inheritance): how GoogleTest gives a fixture a parameter.
class PlantedRule : public InFolder, public ::testing::WithParamInterface<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, PlantedRule, ::testing::Range<std::size_t>(0, plants().size()),
                         [](const auto& row) { return plants()[row.param].rule.name; });

TEST_P(PlantedRule, IsNamedAndReducedToTenNodes) {
  const auto [model, rule] = plants()[GetParam()];
  const Var a = wildcard();
  const Rule honest = pattern("honest", a * 0.9, a - a / 10);
  const Planned sound = model({.rules = {honest}}), faulty = model({.rules = {honest, rule}});
  EXPECT_EQ(bisect(sound.function, sound.arguments).value_or(Firing()).reason, "");

  const Tensor state = faulty.function.state()[0].value();
  const Firing culprit = bisect(faulty.function, faulty.arguments).value_or(Firing());
  ASSERT_EQ(culprit.rule, rule.name);
  EXPECT_THAT(culprit.source, HasSubstr("bisect_test.cpp:"));
  EXPECT_EQ(faulty.function.trace(faulty.arguments).at(static_cast<std::size_t>(culprit.number)).before,
            culprit.before);

  const Reproducer small = reduce(faulty.function, faulty.arguments).value_or(Reproducer());
  EXPECT_LE(count_nodes({small.graph.inputs, small.graph.outputs}), 10) << to_text(small.graph);
  for (const Tensor& argument : small.arguments) EXPECT_LE(argument.size(), 36) << to_text(small.graph);
  EXPECT_EQ(small.options.rules.size(), 1U);
  save_reproducer(at("small"), small);
  EXPECT_EQ(load_reproducer(at("small")).culprit.rule, rule.name);
  expect_close(faulty.function.state()[0].value(), state, 0);
}

std::string blamed(const Vars& outputs, const CompileOptions& options = {}) {
  const Planned planned(outputs, options);
  return bisect(planned.function, planned.arguments).value_or(Firing()).rule;
}

TEST(Bisect, BlamesNoRuleThatMakesAResultFiniteOrMoreAccurate) {
  for (const DType dtype : {f32, f64}) {
    const Var huge = typed(dtype, {-2000, -90, 0, 100, 2000}), tiny = typed(dtype, {1e-20, -1e-9, 1e-5});
    const Var spelled = log(exp(huge) / sum(exp(huge)));
    EXPECT_EQ(
        blamed({log(1 + exp(huge)), spelled, 1 / log(1 + exp(huge)), log(1 + tiny) * 1e20, (exp(tiny) - 1) / tiny}),
        "");
    const Var a = wildcard(), b = wildcard();
    EXPECT_EQ(blamed({log(cosh(huge))},
                     {.rules = {pattern("log-cosh", log(cosh(a)), abs(a) + softplus(-2 * abs(a)) - std::log(2))}}),
              "");
    EXPECT_EQ(blamed({(1 - cos(tiny)) * 1e18}, {.rules = {pattern("versine", 1 - cos(a), 2 * square(sin(a / 2)))}}),
              "");
    EXPECT_EQ(blamed({sin(spelled)}, {.rules = {pattern("wrong", sin(b), cos(b))}}), "wrong");
  }
}

TEST(Bisect, BlamesNoRoundingEvenWhereItIsAmplified) {
  const Var a = wildcard(), b = wildcard(), c = wildcard(), x = fed(noise({500}, 1)), large = fed(noise({500}, 2, 1e6));
  const std::vector rules{pattern("regroup", (a + b) - c, a + (b - c)), pattern("reciprocal", a / 3, a * (1.0 / 3))};
  const Var thirds = floats({3, 6, 9, 21, 33, -15}) / 3;
  EXPECT_EQ(blamed({(x + large) - large, floor(thirds), argmax(thirds == 7, 0), sin(large / 3)}, {.rules = rules}), "");
}

TEST(Bisect, FindsTheFirstOfTwoFaultsAndSaysWhatIsWrong) {
  const Var a = wildcard(), x = doubles({0, 1});
  const Planned planned({exp(sin(x)).named("y")}, {.rules = {pattern("late", exp(a), a), pattern("early", sin(a), a)}});
  const Firing culprit = bisect(planned.function, planned.arguments).value_or(Firing());
  EXPECT_EQ(culprit.rule, "early");
  EXPECT_THAT(culprit.reason, HasSubstr("\"y\" at [1] is 2.718282, but should be 2.319777"));
}

TEST(Bisect, FindsAFaultBehindATestOfWholeNumbers) {
  const Var a = wildcard(), label = floats({1, 0, 1}), x = floats({0.3, 0.7, 1.9});
  for (const Var& y : {where(label == 1, sin(x), 0), ceil(label * 2) * sin(x)}) {
    const Planned planned({y}, {.rules = {pattern("rough_sine", sin(a), a)}});
    EXPECT_EQ(bisect(planned.function, planned.arguments).value_or(Firing()).rule, "rough_sine");
  }
}

TEST(Bisect, BlamesAPassAndARuleThatMakesTheCallFail) {
  const Var a = wildcard({}, i64), x = doubles({1, 2, 3});
  EXPECT_EQ(blamed({x[integers({3}) - 1]}, {.rules = {pattern("off-by-two", a - 1, a + 1)}}), "off-by-two");
  EXPECT_EQ(blamed({exp(x)}, {.passes = {{"drift", [](const Vars& y) { return Vars{y[0] * 1.00001}; }}}}), "drift");
}

// The CPU's kernels, but for one op's, whose first element comes out a hundredth too large.
class FaultyBackend final : public Backend {
 public:
  // `interpreter` is what runs the same routines without machine code, if that is free of the fault.
  explicit FaultyBackend(std::string_view op, const Backend* interpreter = nullptr)
      : op_(op), interpreter_(interpreter) {}

  const Backend& interpreting() const override { return interpreter_ != nullptr ? *interpreter_ : *this; }

  bool takes_strides(const Node& node, std::size_t operand) const override {
    return real_.takes_strides(node, operand);
  }
  bool may_overwrite(const Node& node, std::size_t operand) const override {
    return real_.may_overwrite(node, operand);
  }
  void execute(FunctionRef<void()> kernels) const override { real_.execute(kernels); }
  KernelMaker maker_for(const PlannedNode& planned) const override {
    Kernel kernel = real_.maker_for(planned)({});
    const std::size_t output = op_ == "loop" ? 1 : 0;  // A loop's first is its count of steps.
    if (planned.node->op->name() == op_ && planned.node->types[output].dtype == f32)
      kernel.run = [run = kernel.run, result = planned.strides.size() + output](const Launch& launch) {
        run(launch);
        *launch.operand<float>(result) *= 1.01F;
      };
    return [kernel](Sizes) { return kernel; };
  }

 private:
  const Backend& real_ = backend_for(Device::cpu());
  std::string_view op_;
  const Backend* interpreter_;
};

TEST(Bisect, TellsAFaultyKernelOrFusionFromAFaultyRule) {
  for (const std::string_view op : {"cumsum", "matmul", "fused", "fused_rows"}) {
    const Planned step = op == "fused_rows" ? mlp({}) : transformer({});
    const Compiled& compiled = compiled_of(step.function);
    const Trial trial{compiled.bound_for(step.arguments), compiled.with_state(step.arguments)};
    const Firing culprit = find_culprit(trial, compiled.pipeline(), FaultyBackend(op)).value_or(Firing());
    EXPECT_EQ(culprit.pass, op == "fused" ? "lowering" : "kernel");
    EXPECT_EQ(culprit.rule, op);
  }
}

TEST(Bisect, TellsAFaultyLoweringFromFaultyMachineCode) {
  const auto step = [](const Vars& h, const Vars& x) { return Step{{tanh(h[0] * x[0] + 1)}}; };
  const Planned loop({exp(scan(step, {floats({1})}, {floats({1, 2, 3})}).carry[0]) * 3});
  const Compiled& compiled = compiled_of(loop.function);
  const Trial trial{compiled.bound_for(loop.arguments), compiled.with_state(loop.arguments)};
  for (const Backend* interpreter :
       {static_cast<const Backend*>(nullptr), &backend_for(Device::cpu()).interpreting()}) {
    const Firing culprit =
        find_culprit(trial, compiled.pipeline(), FaultyBackend("loop", interpreter)).value_or(Firing());
    EXPECT_EQ(culprit.pass, interpreter != nullptr ? "machine-code" : "lowering");
    EXPECT_EQ(culprit.rule, "loop");
  }
}

}  // namespace
}  // namespace tenon::testing
