// Users' rules and passes, the trace, and why a rule did not fire.
#include <gmock/gmock.h>

#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::PrintToString;

bool fires(const Rule& rule, const Var& value) { return Planned({value}, {.rules = {rule}}).fires(rule.name); }

TEST(Patterns, OfScalarsMatchAnyShapeAndFloatType) {
  const Var a = wildcard(), x = floats({1, -2, 3, 4}, Extents{2, 2}), y = noisy({3}, 1);
  const Rule leaky = pattern("leaky", where(a > 0, a, 0.1 * a), maximum(a, a * 0.1));
  for (const Var& value : {where(x > 0, x, x * 0.1), where(y > 0, y, 0.1 * y)}) {
    EXPECT_TRUE(fires(leaky, value));
    expect_close(values_of({value}, {.rules = {leaky}})[0], value_of(value), 0);
  }
  EXPECT_FALSE(fires(leaky, where(x > 0, x, x * 0.2)));
  EXPECT_FALSE(fires(leaky, where(x > 0, x, exp(x) * 0.1)));
  EXPECT_TRUE(fires(pattern("cancel", a - a, 0), x - x));
  EXPECT_FALSE(fires(pattern("cancel", a - a, 0), [i = integers({1})] { return i - i; }()));
  EXPECT_TRUE(fires(pattern("root", a * sqrt(2.0), a), x * sqrt(2.0)));
}

TEST(Patterns, WithShapesMatchExtentsAndAttributes) {
  const Var a = wildcard({"m", "k"}), b = wildcard({"k", "n"}), x = cast(noisy({3, 4}, 1), f32),
            y = cast(noisy({4, 5}, 2), f32);
  const Rule early = pattern("sum-first", mean(dot(a, b), 0), dot(mean(a, 0), b));
  EXPECT_TRUE(fires(early, mean(dot(x, y), 0)));
  expect_close(values_of({mean(dot(x, y), 0)}, {.rules = {early}})[0], value_of(mean(dot(x, y), 0)), 1e-6);
  EXPECT_FALSE(fires(early, mean(dot(x, y), 1)));
  EXPECT_FALSE(fires(early, sum(dot(x, y), 0) / 4));
}

TEST(Patterns, ThatCannotWorkAreRefusedByName) {
  const Var a = wildcard(), b = wildcard();
  EXPECT_ERROR(GraphError, "\"all\" would match everything", pattern("all", a, -a));
  EXPECT_ERROR(GraphError, "\"loose\" has a wildcard that its pattern lacks", pattern("loose", -a, b));
  EXPECT_ERROR(TypeError, "the rule \"test\" must be f64[], but is boolean[]", pattern("test", -a, a > 0));
}

TEST(UserRules, ReadAttributesAndConstants) {
  const Var x = noisy({2, 3}, 1), table = constant(Tensor::from<double>({1, 2, 3}, {3}));
  EXPECT_EQ(attribute(sum(x, 1, keepdims), "axes"), Extents{1});
  EXPECT_EQ(attribute(cumsum(x, 0, {.reverse = true}), "reverse"), Extents{1});
  EXPECT_ERROR(GraphError, "cumsum has no attribute \"axes\"; it has axis, reverse, exclusive",
               attribute(cumsum(x, 0), "axes"));
  EXPECT_EQ(constant_value((x * table).operands()[1]).value_or(Tensor()).to_vector<int>(),
            (std::vector{1, 2, 3, 1, 2, 3}));
  EXPECT_FALSE(constant_value(x));
  expect_same(with_operands(cumsum(x, 1), {x * 2}), cumsum(x * 2, 1));
  EXPECT_ERROR(GraphError, "an axis that its operand has", with_operands(cumsum(x, 1), {table}));
}

TEST(UserPasses, RunFirstAndInsideBodies) {
  const Var a = wildcard(), x = doubles({0.5});
  const Pass swap{"swap", [&](const Vars& outputs) { return apply_rules(outputs, {pattern("", sin(a), cos(a))}); }};
  const Pass named{"swap",
                   [&](const Vars& outputs) { return apply_rules(outputs, {pattern("inner", sin(a), cos(a))}); }};
  const Var y = scan([](const Vars& h, const Vars&) { return Step{{sin(h[0])}}; }, {x}, {}, {.length = 2}).carry[0];
  const Planned planned({y}, {.passes = {named}});
  EXPECT_EQ(planned.function.trace(planned.arguments)[0].rule, "swap");
  EXPECT_NEAR(planned.run()[0].item<double>(), std::cos(std::cos(0.5)), 1e-15);
  EXPECT_NEAR(values_of({y}, {.passes = {named}, .disable = {"swap"}})[0].item<double>(), std::sin(std::sin(0.5)),
              1e-15);
  EXPECT_ERROR(GraphError, "a rule needs a name", values_of({y}, {.passes = {swap}}));
  EXPECT_ERROR(GraphError, "the pass \"total\" changed output 0 from f64[1] into f64[]",
               values_of({x}, {.passes = {{"total", [](const Vars& outputs) { return Vars{sum(outputs[0])}; }}}}));
  EXPECT_ERROR(GraphError, "the pass \"none\" turned 1 outputs into 0",
               values_of({x}, {.passes = {{"none", [](const Vars&) { return Vars(); }}}}));
}

TEST(Trace, GivesEachFiringItsLineAndEachPassItsCounts) {
  const Var x = input("x", f64, {}), y = log(1 + x);
  const std::string line = ":" + std::to_string(__LINE__ - 1);
  const Function function = compile({x}, {y * 1});
  const Tensors arguments{Tensor::zeros({}, f64)};
  const std::vector<PassTrace> passes = trace_passes(function, arguments, {"stabilise", "simplify"});
  ASSERT_EQ(passes.size(), 3U);
  EXPECT_THAT(PrintToString(passes[1].firings.at(0)),
              ::testing::StartsWith("#0 stabilise/log1p: log(add(1, x)) -> log1p(x)\n  at "));
  EXPECT_THAT(passes[1].firings[0].source, EndsWith("rules_test.cpp" + line));
  EXPECT_EQ(std::vector({passes[0].nodes_after, passes[1].nodes_before, passes[1].nodes_after, passes[2].nodes_after}),
            (std::vector<std::int64_t>{6, 6, 4, 2}));
  EXPECT_GT(passes[1].seconds, 0);
  EXPECT_ERROR(GraphError, "the nearest is \"stabilise\"", trace_passes(function, arguments, {"stabilize"}));
}

TEST(Trace, EveryRuleIsListedWithASummary) {
  for (const RuleInfo& rule : list_rules()) EXPECT_NE(rule.summary, "") << rule.name;
}

std::string why(const std::string& rule, const Var& value, const CompileOptions& options = {},
                const Vars& outputs = {}) {
  const Planned planned(outputs.empty() ? Vars{sin(value)} : outputs, options);
  return PrintToString(why_not(planned.function, planned.arguments, rule, value));
}

TEST(WhyNot, NamesThePartOfThePatternThatFailed) {
  const Var x = noisy({3, 3}, 1).named("x"), y = noisy({3, 3}, 2).named("y");
  EXPECT_EQ(why("log1p", log(2 + x)), "the pattern has 1 where the graph has 2");
  EXPECT_EQ(why("log1p", exp(x)), "it applies to log, but the value is exp(x)");
  EXPECT_EQ(why("logaddexp", log(exp(x) + sin(y))), "the pattern has exp(x) where the graph has sin(y)");
  EXPECT_THAT(why("sigmoid-of-ratio", exp(y) / (1 + exp(x))), HasSubstr("x stands for both x and y"));
  EXPECT_EQ(why("softmax", exp(x) / sum(exp(y), 1, keepdims)), "the sum is not of the numerator");
  EXPECT_EQ(why("softplus", log(1 + exp(x))), "it fired");
  EXPECT_EQ(why("log1p", log(1 + x), {.optimize = Optimize::none}), "the function's options turn it off");
  EXPECT_ERROR(GraphError, "the nearest is \"log1p\"", why("logp1", x));
}

TEST(WhyNot, TakesOnlyValuesOfTheFunctionOrOfItsBodies) {
  const Var x = noisy({3}, 1);
  EXPECT_ERROR(GraphError, "is not in the function's graph", why("log1p", log(1 + x), {}, {log(1 + x)}));
  Var inner;
  const auto step = [&](const Vars& carry, const Vars&) { return Step{{inner = log(2 + carry[0] * x)}}; };
  const Vars last = scan(step, {x}, {}, {.length = 3}).carry;
  EXPECT_EQ(why("log1p", inner, {}, last), "the pattern has 1 where the graph has 2");
}

TEST(WhyNot, NamesTheFiringThatDestroyedTheMatch) {
  const Var a = wildcard(), x = noisy({3}, 1).named("x");
  const std::string story = why("expm1", exp(x) - 1, {.rules = {pattern("base-two", exp(a), pow(2, a * 1.442695))}});
  EXPECT_THAT(story, ::testing::StartsWith("the pattern has exp(x) where the graph has pow(2, "));
  EXPECT_THAT(story, HasSubstr("it matched until merge/base-two: exp(x) -> "));
}

TEST(WhyNot, GivesTheConditionOfAUsersRuleOrOfAPass) {
  const Var x = noisy({8, 8}, 1);
  const Rule picky{"picky", [](const Var& value) -> std::optional<Var> {
                     return decline(value.rank() == 2 ? "it is a matrix" : "no");
                   }};
  EXPECT_EQ(why("picky", exp(x), {.rules = {picky}}), "it is a matrix");
  const Var product = matmul(x, x), row = product[0];
  EXPECT_THAT(why("narrow-product", row, {}, {row, product}), HasSubstr("that product has other users"));
  EXPECT_EQ(why("narrow-product", row, {}, {row}), "it fired");
  EXPECT_THAT(why("fuse-epilogue", product, {}, {relu(product), product}), HasSubstr("the product is a result"));
}

}  // namespace
}  // namespace tenon::testing
