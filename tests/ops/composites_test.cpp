// Composites keep their names, and otherwise behave as their definitions would if they were written in place.
#include <gmock/gmock.h>

#include "graph/traverse.hpp"
#include "ops/composites/normalisation.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Var in_place(const Var& value) { return without_composites({value})[0]; }

struct Block {
  Var x = noisy({2, 5, 4}, 1), w = noisy({4, 4}, 2), visible = noisy({5, 5}, 3) > -0.5;

  Var of(const Var& data) const {
    const Var normed = nn::layer_norm(dot(data, w));
    const Var mixed = nn::attention(normed, dot(normed, w), data, {.causal = true, .visible = visible});
    return batch_normalised(mixed, noisy_weight, noisy_bias, 1e-3).result;
  }
  Var noisy_weight = noisy({5}, 4), noisy_bias = noisy({5}, 5);
};

void expect_same_plans(const Var& named, const Var& plain) {
  const Planned ours({named}, {}, {named, plain}), theirs({plain}, {}, {named, plain});
  EXPECT_EQ(ours.text(), theirs.text());
  expect_close(ours.run()[0], theirs.run()[0], 0);
}

TEST(Composites, HaveThePlansOfTheirDefinitionsAtEveryOrder) {
  const Block block;
  const Var v = noisy({4, 4}, 6), &w = block.w;
  const auto step = [&](const Vars& h, const Vars&) { return Step{{block.of(h[0])}}; };
  const std::vector<std::function<Var(const Var&)>> derivatives{
      [](const Var& cost) { return cost; },
      [&](const Var& cost) { return grad(cost, w); },
      [&](const Var& cost) { return rop(cost, w, v); },
      [&](const Var& cost) { return hvp(cost, w, v); },
      [&](const Var& cost) { return grad(sum(square(grad(cost, w))), w); },
      [&](const Var& cost) { return grad(rop(rop(cost, w, v), w, v), w); },
  };
  for (const Var& y : {block.of(block.x), scan(step, {block.x}, {}, {.length = 2}).carry[0]})
    for (const auto& derivative : derivatives) {
      SCOPED_TRACE(fmt::format("{}, derivative {}", y.op_name(), &derivative - derivatives.data()));
      const Var cost = sum(sin(y));
      expect_same_plans(derivative(cost), derivative(in_place(cost)));
    }
}

TEST(Composites, PassGuardsAndKinks) {
  // The second row is never read, and holds a NaN.
  const Var x = doubles({1, 4, 9, -1, 0, 4}, {{2, 3}}), cost = sum(sin(nn::layer_norm(sqrt(x))[0]));
  expect_values(grad(cost, x)[1], {0, 0, 0});
  expect_same_plans(grad(cost, x), grad(in_place(cost), x));

  const Var at_kink = doubles({0, 1, 3}), bent = sum(sin(nn::layer_norm(square(abs(at_kink)))));
  expect_same(hessian(bent, at_kink), hessian(sum(sin(nn::layer_norm(square(at_kink)))), at_kink));
}

TEST(Composites, KeepTheirNamesInDerivativesAndUnderVmap) {
  const Block block;
  const Var y = nn::attention(nn::layer_norm(block.x), block.x, block.x);
  EXPECT_THAT(to_text({grad(sum(sin(y)), block.x)}), HasSubstr("= attention("));
  const auto each = [](const Vars& x) { return Vars{nn::attention(x[0], x[0], x[0]), nn::layer_norm(x[0])}; };
  const Vars mapped = vmap(each, {block.x});
  EXPECT_EQ(mapped[0].op_name(), "attention");
  EXPECT_EQ(mapped[1].op_name(), "layer_norm");

  // By name, these lanes would broadcast against the keys' first axis.
  const auto on_all_keys = [&](const Vars& query) { return Vars{nn::attention(query[0], block.x, block.x)}; };
  const Var crossed = vmap(on_all_keys, {block.x})[0];
  EXPECT_THAT(to_text({crossed}), Not(HasSubstr("= attention(")));
  expect_same(crossed[1], on_all_keys({block.x[1]})[0]);
}

TEST(Composites, AFormulaThatLooksLikeOneStaysTheUsersOwn) {
  const Var x = noisy({3, 4}, 1), keys = transpose(x), scores = matmul(x * rsqrt(x.dim(-1)), keys);
  const Var named = sum(sin(nn::attention(x, x, x)));
  const auto with_other_scores = [&](const Var& cost) {
    return replace({grad(cost + sum(square(softmax(scores))), x)},
                   {{scores, zeros_like(scores)}, {keys, zeros_like(keys)}})[0];
  };
  expect_same(with_other_scores(named), with_other_scores(in_place(named)));
}

TEST(Composites, ReadBackFromTextWithNamedExtents) {
  const Var x = input("x", f64, {"batch", "length", 4});
  const Var y = nn::attention(nn::layer_norm(x, 0.25), x, x, {.causal = true});
  const std::string text = to_text(Graph{{x}, {y}});
  EXPECT_THAT(text, HasSubstr("= layer_norm(x, epsilon=0.25) : f64[batch, length, 4]\n    "));
  const Graph read = parse_graph(text);
  EXPECT_EQ(to_text(read), text);
  const Function ours = compile(read.inputs, {grad(sum(sin(read.outputs[0])), read.inputs[0])});
  const Function theirs = compile({x}, {grad(sum(sin(in_place(y))), x)});
  for (const std::int64_t length : {1, 6}) {
    const Tensor data = noise({2, length, 4}, 1, 1, f64);
    expect_close(ours(data)[0], theirs(data)[0], 1e-13);
  }
  const std::string start = "tenon 1\nx = input() : f32[2]\n";
  EXPECT_ERROR(FileError, "a body that takes its operands",
               parse_graph(start + "y = layer_norm(x) : f32[3]\nz = input() : f32[3]\nreturn z\nreturn y"));
  EXPECT_ERROR(FileError, "needs 3 operands",
               parse_graph(start + "y = attention(x) : f32[2]\nz = input() : f32[2]\nreturn z\nreturn y"));
}

TEST(Composites, WidenDefaultFloatsAndKeepNumbersWeak) {
  const Var zero = doubles({0, 0, 0});
  expect_same(nn::layer_norm(arange(3) * 0.1) + zero, nn::layer_norm(doubles({0, 0.1, 0.2})), 1e-15);
  const Var keys = noisy({2, 3}, 1), queries = reshape(arange(6), {2, 3});
  expect_same(nn::attention(queries * 0.1, keys, keys), nn::attention(cast(queries, f64) * 0.1, keys, keys), 1e-15);
  expect_type(nn::layer_norm(broadcast_to(0.5, {3})) * floats({1, 2, 3}), "f32[3]");
}

TEST(Composites, DrawAnewAtEachStep) {
  const nn::MultiheadAttention attend(nn::Store(1), 4, 2, {.dropout = 0.5});
  const nn::Mode mode = nn::Mode::training(Rng(2));
  const Var x = fed(noise({1, 6, 4}, 1));
  EXPECT_THAT(to_text({attend(x, mode)}), HasSubstr("dropout=0.5"));
  const Var steps =
      scan([&](const Vars&, const Vars&) { return Step{{}, {attend(x, mode)}}; }, {}, {}, {.length = 2}).outputs[0];
  EXPECT_GT(numbers_of(amax(abs(steps[0] - steps[1])))[0], 1e-3);
}

TEST(Composites, CanBeAppliedToATangentInAUsersRule) {
  const Var x = noisy({3, 4}, 1), keys = noisy({3, 4}, 2);
  const auto mix = [&](const Vars& values) { return nn::attention(keys, keys, values[0]); };
  const Var y = custom_rop(mix, [&](const Vars&, const Var&, const Vars& dx) { return mix(dx); }, {x});
  expect_same(grad(sum(sin(y)), x), grad(sum(sin(mix({x}))), x));
}

TEST(Composites, AreInlinedForUsersRulesAndPassesAndWithoutOptimising) {
  const Var x = noisy({3, 4}, 1), y = nn::layer_norm(x), rows = wildcard({3, 4});
  EXPECT_EQ(Planned({y}, {.optimize = Optimize::none}).count("layer_norm"), 0);
  const Rule to_tanh = pattern("to-tanh", nn::layer_norm(rows), tanh(rows));
  expect_close(values_of({y}, {.rules = {to_tanh}})[0], value_of(tanh(x)), 0);
  EXPECT_EQ(apply_rules({y}, {to_tanh})[0].op_name(), "tanh");

  const Rule from_tanh{"from-tanh", [](const Var& value) {
                         return value.op_name() == "tanh" ? std::optional(nn::layer_norm(value.operands()[0]))
                                                          : std::nullopt;
                       }};
  const Pass again{"again", [](const Vars& outputs) {
                     EXPECT_FALSE(holds_composites(outputs));
                     return Vars{nn::layer_norm(outputs[0])};
                   }};
  const Planned planned({tanh(y)}, {.rules = {from_tanh}, .passes = {again}});
  EXPECT_EQ(planned.count("layer_norm"), 0);
  expect_close(planned.run()[0], value_of(nn::layer_norm(nn::layer_norm(y))), 1e-13);
  EXPECT_TRUE(why_not(planned.function, planned.arguments, "inline-composites", y).fired);
}

TEST(Composites, RunOnTheirDefinitionsIfTheyAreNotInlined) {
  const Block block;
  const Var y = block.of(block.x);
  const Planned planned({y}, {.disable = {"inline"}});
  EXPECT_EQ(planned.count("attention") + planned.count("layer_norm") + planned.count("batch_norm"), 3);
  expect_close(planned.run()[0], value_of(y), 1e-12);
}

}  // namespace
}  // namespace tenon::testing
