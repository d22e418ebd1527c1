// Each rule with a graph that it rewrites, what that becomes, and a near miss.
#include <gmock/gmock.h>

#include "autodiff/transforms.hpp"
#include "graph/node.hpp"
#include "ops/build.hpp"
#include "optim/passes.hpp"
#include "support/check.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

struct Example {
  std::string rule;
  Var before, after, near_miss;  // `after` is empty where no public spelling is the same plan.
};

// Rows of two, taken apart and put together again and again.
Var twisted(Var x) {
  for (int i = 0; i < 3; ++i) {
    const Vars halves = split(x, 2, 1);
    x = concatenate({halves[0] * halves[1], sin(halves[0])}, 1);
  }
  return x;
}

std::vector<Example> examples() {
  const Var x = noisy({3, 4}, 1) * 0.9, y = noisy({3, 4}, 2), row = noisy({4}, 3), square_x = noisy({4, 4}, 4);
  const Var cube = noisy({2, 3, 4}, 5), column = noisy({3, 1}, 6), mask = x > 0, labels = integers({2, 0, 1});
  const Var e = exp(x), shifted = exp(x - amax(x, 1, keepdims)), table = constant(Tensor::from<double>({1, 2}, {2}));
  const auto twice = [](const Vars& carry, const Vars&) { return Step{{carry[0] * 2, sin(carry[1])}}; };
  const auto once = [](const Vars& carry, const Vars&) { return Step{{carry[0] * 2}}; };
  const auto feeding = [](const Vars& carry, const Vars&) { return Step{{carry[1] * 2, sin(carry[0])}}; };
  const Var stack_of = noisy({5, 4, 4}, 7), big = noisy({9, 9}, 8), tall = noisy({9}, 9);
  const auto over_rows = [&](const std::function<Var(const Var&, const Var&)>& step, const Var& start,
                             const Var& rows) {
    return scan([&](const Vars& h, const Vars& item) { return Step{{step(h[0], item[0])}}; }, {start}, {rows}).carry[0];
  };
  const Var product = matmul(x, square_x), wide = noisy({128, 128}, 11), long_rows = noisy({3, 2000}, 30);
  const Var one_in_each = add_at(zeros_like(long_rows), {arange(3), labels}, y[{Slice{}, 0}]);
  const Var recurrent = over_rows([&](const Var& h, const Var& item) { return tanh(dot(h, square_x) + item); }, row, y);
  const Var many = fed(::labels({2000}, 3, 31)), points = noisy({1024, 2}, 32);
  const Var apart = expand_dims(points, 1) - points[Slice{0, 30}], scores = matmul(points, transpose(points));
  const Var causal = where(expand_dims(arange(1024), 1) >= arange(1024), scores, -HUGE_VAL);
  const auto same = [](const Vars& in) { return in[0]; };
  const auto doubled = [](const Vars&, const Var&, const Vars& dx) { return 2 * dx[0]; };
  const auto two_copies = [](const Vars& in) { return Vars(2, in[0]); };
  const auto doubled_twice = [](const Vars&, const Vars&, const Vars& dx) { return Vars(2, 2 * dx[0]); };
  return {
      {"inline-composites", nn::layer_norm(x), {}, x / stddev(x, 1, keepdims)},
      {"drop-derivative-rules", custom_rop(two_copies, doubled_twice, {x})[0], x, custom_rop(same, doubled, {x})},
      {"merge", exp(x) * exp(x), e * e, exp(x) * exp(y)},
      {"drop-stop-gradient", stop_gradient(x), x, x},
      {"drop-custom-rop", custom_rop(same, doubled, {x}), x, x},
      {"drop-gate", grad(sum(relu(x)), x), where(relu(x) > 0, ones_like(x), 0), where(mask, x, 0)},
      {"drop-before-vanishing", rop(square(abs(x)), x, y), {}, rop(abs(x), x, y)},
      {"drop-vanishing", rop(square(abs(x)), x, y), y * sign(x) * (2 * abs(x)), rop(2 * abs(x), x, y)},
      {"fold-uniform", x + exp(zeros({3, 4}, f64)), x + 1, x + 1},
      {"fold-constant", sum(table) * x, 3 * x, sum(row) * x},

      {"log1p", log(x + 1), log1p(x), log(x + 2)},
      {"log1p-negated", log(1 - x), log1p(-x), log(2 - x)},
      {"expm1", exp(x) - 1, expm1(x), exp(x) - 2},
      {"expm1-of-sum", -1 + exp(x), expm1(x), exp(x) + 1},
      {"expm1-negated", 1 - exp(x), 0 - expm1(x), 1 - sin(x)},
      {"softplus", log(1 + exp(x)), softplus(x), log(1 + sin(x))},
      {"logaddexp", log(exp(x) + exp(y)), logaddexp(x, y), log(exp(x) + square(y))},
      {"sigmoid", 1 / (exp(-x) + 1), sigmoid(x), 1 / (2 + exp(-x))},
      {"sigmoid-negated", 1 / (1 + exp(x)), sigmoid(-x), 1 / (3 - exp(x))},
      {"sigmoid-of-ratio", exp(x) / (1 + exp(x)), sigmoid(x), exp(y) / (1 + exp(x))},
      {"silu", x / (1 + exp(-x)), silu(x), y / (1 + exp(-x))},
      {"scaled-sigmoid", y / (1 + exp(-x)), times_sigmoid(y, x), y / (2 + exp(-x))},
      {"over-one-plus-exp", y / (1 + exp(x)), times_sigmoid(y, -x), y / (2 + exp(x))},
      {"sigmoid-of-power", pow(1 + exp(x), -1), sigmoid(-x), pow(1 + exp(x), -2)},
      {"minus-softplus", x - log(1 + exp(x)), -softplus(-x), y - softplus(x)},
      {"softplus", log(1 * (1 + exp(x))), softplus(x), log(2 * (1 + exp(x)))},
      {"log-sigmoid", log(1 / (1 + exp(-x))), -softplus(-x), log(2 * sigmoid(x))},
      {"log-sigmoid-negated", log(1 - sigmoid(x)), -softplus(x), log(1 + sigmoid(x))},
      {"log-ndtr", log(ndtr(x)), log_ndtr(x), log(erfc(x))},
      {"log-ndtr-negated", log(1 - ndtr(x)), log_ndtr(-x), log(1 + ndtr(x))},
      {"softmax", e / sum(e, 0), softmax(x, 0), exp(square_x) / sum(exp(square_x), 1)},
      {"softmax", shifted / sum(shifted, 1, keepdims), softmax(x, 1), shifted / sum(e, 1, keepdims)},
      {"softmax", e / sum(e), reshape(softmax(reshape(x, {12})), {3, 4}), e / sum(exp(y))},
      {"softmax", exp(column) / sum(exp(column), 1, keepdims), softmax(column), exp(column) / sum(e, 1, keepdims)},
      {"softmax-of-product", e * (1 / sum(e, 1, keepdims)), softmax(x), e * (2 / sum(e, 1, keepdims))},
      {"logmeanexp", log(mean(e, 1)), {}, log(mean(e + 1, 1))},
      {"logsumexp", log(sum(e, 1)), logsumexp(x, 1), log(amax(e, 1))},
      {"log-softmax", log(e / sum(e, 1, keepdims)), log_softmax(x, 1), log(softmax(x) * 2)},
      {"log-softmax", log(take(softmax(x), labels, 1)), take(log_softmax(x), labels, 1), log(take(e, labels, 1))},
      {"log-softmax-of-difference", x - log(sum(e, 1, keepdims)), log_softmax(x), y - logsumexp(x, 1, keepdims)},

      {"neg-neg", -(-x), x, -abs(-x)},
      {"times-one", 1 * x, x, x * 0},
      {"times-minus-one", x * -1, -x, x * -2},
      {"over-one", x / 1, x, 1 / x},
      {"minus-zero", x - 0, x, x - -0.0},
      {"plus-minus-zero", x + -0.0, x, x + 0},
      {"plus-negated", -y + x, x - y, x * -y},
      {"minus-negated", x - -y, x + y, -x - y},
      {"pow-one", pow(x, 1), x, pow(1, x)},
      {"pow-two", pow(x, 2), square(x), pow(2, x)},
      {"pow-three", pow(x, 3), square(x) * x, pow(e, 3.5)},
      {"pow-minus-one", pow(x, -1), 1 / x, pow(x, -2)},
      {"same-cast", cast(x, f64), x, cast(cast(x, i32), f64)},
      {"sum-of-one", sum(column, 1, keepdims), column, sum(column, 0, keepdims)},
      {"known-where", where(false, x, y), y, where(mask, x, y)},
      {"same-sides", where(mask, x, x), x, where(mask, x, y)},
      {"or-false", mask | false, mask, mask & false},
      {"plain-product", grad(sum(pow(x, 5)), x), 5 * pow(x, 4), grad(sum(pow(e, y)), e) * 2},
      {"broadcast-last", exp(broadcast_to(row, {3, 4})), broadcast_to(exp(row), {3, 4}), row + x},

      {"same-reshape", reshape(x, {3, -1}), x, reshape(x, {4, 3})},
      {"same-broadcast", broadcast_to(x, {3, 4}), x, broadcast_to(x, {1, 3, 4})},
      {"whole-slice", flip(x, std::vector<int>{}), x, x[Slice{{}, {}, -1}]},
      {"reshape-reshape", reshape(reshape(x, {12}), {2, 6}), reshape(x, {2, 6}), reshape(transpose(x), {12})},
      {"broadcast-broadcast", broadcast_to(broadcast_to(row, {3, 4}), {2, 3, 4}), broadcast_to(row, {2, 3, 4}),
       row + x},
      {"transpose-transpose", transpose(transpose(x)), x, transpose(exp(transpose(x)))},
      {"transpose-as-reshape", transpose(column), reshape(column, {1, 3}), transpose(x)},

      {"prune-outputs", scan(twice, {x, y}, {}, {.length = 3}).carry[0], scan(once, {x}, {}, {.length = 3}).carry[0],
       scan(feeding, {x, y}, {}, {.length = 3}).carry[0]},
      {"bypass-unchanged",
       scan([](const Vars& c, const Vars&) { return Step{{sin(c[0]) * c[1], c[1]}}; }, {x, y}, {}, {.length = 3})
           .carry[0],
       scan([&](const Vars& c, const Vars&) { return Step{{sin(c[0]) * y}}; }, {x}, {}, {.length = 3}).carry[0],
       scan(feeding, {x, y}, {}, {.length = 3}).carry[0]},
      {"merge-loops", grad(sum(sin(recurrent)), row), {}, recurrent + over_rows(std::plus(), row, y)},
      {"hoist-invariants", over_rows([&](const Var& h, const Var& item) { return h * exp(row) + item; }, row, y),
       over_rows([factor = exp(row)](const Var& h, const Var& item) { return h * factor + item; }, row, y),
       over_rows([&](const Var& h, const Var& item) { return h * exp(row) + item; }, row, y[Slice{0, 0}])},
      {"hoist-projections", over_rows([&](const Var& h, const Var& item) { return h * dot(item, square_x); }, row, y),
       over_rows(std::multiplies(), row, dot(y, square_x)), recurrent},
      {"sink-totals",
       grad(sum(recurrent), square_x),
       {},
       over_rows([](const Var& h, const Var& item) { return h + dot(dot(item, h), h); }, square_x, y)},
      {"order-contractions", dot(outer(tall, tall), tall), {}, dot(big, dot(big, tall))},
      {"narrow-product", matmul(y, square_x)[Slice{1, 2}], matmul(y[Slice{1, 2}], square_x),
       flip(matmul(y, square_x), 0)},
      {"skip-zeros", dot(add_at(zeros({9}, f64), {labels}, row[labels]), big), dot(row[labels], big[labels]),
       dot(add_at(tall, {labels}, row[labels]), big)},
      {"transpose-product", transpose(matmul(y, square_x)), einsum("ij,jk->ki", {y, square_x}),
       transpose(product) * sum(product)},
      {"sum-of-products", sum(y * row, 1), dot(y, row), sum(y * row, 0)},
      {"gathered-product", sum(stack_of[labels] * expand_dims(y, 1), 2), einsum("kij,kj->ki", {stack_of[labels], y}),
       matmul(y[labels], square_x)},
      {"scattered-product",
       add_at(stack_of, {labels}, einsum("ki,kj->kij", {x, y})),
       {},
       set_at(stack_of, {labels}, einsum("ki,kj->kij", {x, y}))},
      {"gather-as-mask", log_softmax(x)[{arange(3), labels}], {}, log_softmax(x)[{flip(arange(3), 0), labels}]},
      {"scatter-as-mask",
       add_at(zeros_like(x), {arange(3), labels}, row[labels]),
       {},
       add_at(zeros_like(x), {labels, labels}, row[labels])},
      {"lower-contraction", tensordot(x, square_x, 1), matmul(x, square_x), x * y},
      {"lower-norm", l2_norm(x, 1), {}, sqrt(sum(square(x), 1))},
      {"lower-resolvent",
       grad(sum(linalg::eigh(square_x).vectors), square_x),
       {},
       grad(sum(linalg::eigh(square_x).values), square_x)},
      {"lower-spectral-derivative",
       grad(sum(linalg::expm_symmetric(square_x)), square_x),
       {},
       grad(sum(linalg::eigh(square_x).values), square_x)},
      {"lower-gram-resolvent", grad(sum(linalg::svd(x).vt), x), {}, grad(sum(linalg::svdvals(x)), x)},
      {"values-alone", linalg::svdvals(x), {}, grad(sum(linalg::svdvals(x)), x)},
      {"solve-by-factors", linalg::solve(wide, wide[0]), {}, linalg::solve(square_x, row)},
      {"logabsdet-by-factors", linalg::logabsdet(wide), {}, linalg::logabsdet(square_x)},
      {"split-reduction", sum(cube, {0, 2}, keepdims), sum(sum(cube, 0, keepdims), 2, keepdims), sum(cube, {1, 2})},
      {"join-blocks",
       lop(concatenate({y[Slice{0, 1}], y[Slice{2, 3}], y[Slice{1, 2}]}), y, x),
       {},
       lop(concatenate({y[{Slice{0, 1}, Slice{{}, {}, -1}}], y[{Slice{1, 3}, Slice{{}, {}, -1}}]}), y, x)},
      {"add-block",
       wide + lop(wide[7], wide, wide[0]),
       {},
       wide + lop(wide[{Slice{}, Slice{0, 2}}], wide, wide[{Slice{}, Slice{2, 4}}])},
      {"subtract-block",
       long_rows - 2 * lop(take(long_rows, labels, 1), long_rows, noisy({3, 3}, 31)),
       {},
       y - 2 * lop(take(y, labels, 1), y, noisy({3, 3}, 31))},
      {"add-labelled", long_rows + one_in_each, {}, exp(long_rows) + one_in_each},
      {"scatter-into-labelled", add_at(one_in_each, {labels, labels}, 1), {}, add_at(long_rows, {labels, labels}, 1)},
      {"transpose-last", set_at(long_rows, {Slice{}, labels}, 1), {}, set_at(x, {Slice{}, labels}, 1)},
      {"add-rows", x + 2 * add_at(zeros_like(x), {labels}, y), add_at(x, {labels}, y * 2),
       x + y * add_at(zeros_like(x), {labels}, y)},
      {"subtract-rows", x - add_at(zeros_like(x), {labels}, y), add_at(x, {labels}, -y),
       add_at(zeros_like(x), {labels}, y) - x},
      {"reshape-last", exp(reshape(x, {12})), reshape(exp(x), {12}), reshape(x, {3, 2, 2}) + noisy({2, 1}, 10)},
      {"accumulate-products",
       matmul(x, square_x) + row + matmul(y, square_x),
       {},
       product + sin(product) * matmul(y, square_x)},
      {"measure-layout", matmul(x, transpose(y)), {}, matmul(x, square_x)},
      {"measure-grouping", einsum("kij,kj->ki", {stack_of[labels], y}), {}, matmul(x, transpose(y))},
      {"split-count", reshape(arange(300 * 256), {300, 256}) + noisy({256}, 22), {}, reshape(arange(12), {3, 4}) + x},
      {"negate-last", sum(-y, 1, keepdims), -sum(y, 1, keepdims), amax(-y, 1)},
      {"sum-of-number", sum(ones({2, 2000}, f64), 1), {}, amax(ones({2, 2000}, f64), 1)},
      {"fuse-gather", add_at(y, {many}, 2 * y[2 - many]), {}, add_at(y, {many}, sin(y[2 - many]))},
      {"split-components", sum(square(apart), 2), {}, cumsum(square(apart), 2)},
      {"align-shapes",
       reshape(sin(y) * y[0], {-1}) * cumsum(reshape(y, {-1}), 0),
       {},
       cumsum(reshape(sin(y), {-1}), 0)},
      {"fuse-blocks", mean(square(scores)), {}, mean(square(y))},
      {"skip-masked", matmul(softmax(causal), points), {}, matmul(softmax(causal) + 1, points)},
      {"fuse-lanes", twisted(noisy({40, 2}, 20)), {}, twisted(noisy({4, 2}, 21))},
      {"fuse-rows", y / sum(abs(y), 1, keepdims), {}, y / sum(abs(y))},
      {"fuse-sums", sum(sin(transpose(points)), 1), {}, amax(sin(transpose(points)), 1)},
      {"fuse-elementwise", exp(sin(y)), exp(sin(y)), exp(cumsum(sin(y), 0))},
      {"fuse-epilogue", relu(matmul(y, square_x)), relu(matmul(y, square_x)), softmax(matmul(y, square_x))},
  };
}

TEST(Rules, RewriteTheirExamplesAndKeepTheValues) {
  for (const auto& [rule, before, after, near_miss] : examples()) {
    SCOPED_TRACE(rule);
    const CompileOptions options{.measure = rule.starts_with("measure")};
    EXPECT_TRUE(Planned({before}, options).fires(rule));
    if (is_set(after)) {
      EXPECT_EQ(Planned({before}, {}, {before, after}).text(), Planned({after}, {}, {before, after}).text());
    }
    EXPECT_FALSE(Planned({near_miss}, options).fires(rule));
    expect_same(before, before);
    expect_same(near_miss, near_miss);
  }
}

TEST(Rules, MergeHoweverManyUsersAValueHas) {
  const Var older = noisy({3}, 1), x = noisy({3}, 2);
  const Vars once{sin(x), cos(x), exp(x), tanh(x), x * older, x - older, older - x, x + older};
  const Vars again{sin(x), cos(x), exp(x), tanh(x), older * x, x - older, older - x, older + x};
  const Vars merged = Pipeline({}, transforms).run({{}, joined(once, again)}, {.passes = {"merge"}}).results;
  EXPECT_TRUE(same_values(merged, joined(once, once)));
}

TEST(Rules, CanEachBeDisabled) {
  for (const Example& example : examples()) {
    SCOPED_TRACE(example.rule);
    const Planned without({example.before},
                          {.disable = {example.rule}, .measure = example.rule.starts_with("measure")});
    EXPECT_FALSE(without.fires(example.rule));
    expect_close(without.run()[0], reference_values_of({example.before})[0], 1e-12);
  }
}

TEST(Rules, EachHasAnExample) {
  std::vector<std::string> tested;
  for (const Example& example : examples()) tested.push_back(example.rule);
  for (const std::string& rule : Pipeline({}, transforms).rule_names()) EXPECT_THAT(tested, ::testing::Contains(rule));
}

Rule replacing(std::string name, std::string_view op, const std::function<Var(const Var&)>& make) {
  return {std::move(name), [=](const Var& value) {
            return value.op_name() == op ? std::optional(make(value.operands()[0])) : std::nullopt;
          }};
}

TEST(UserRules, ComeFirstAndShowInTheTrace) {
  const Var x = doubles({0.5}).named("x");
  const Planned planned({log(1 + exp(x))},
                        {.rules = {replacing("planted", "exp", [](const Var& a) { return sin(a); })}});
  const Firing first = planned.function.trace(planned.arguments)[0];
  EXPECT_EQ(first.rule + ": " + first.before + " -> " + first.after, "planted: exp(x) -> sin(x)");
  EXPECT_NEAR(planned.run()[0].item<double>(), std::log1p(std::sin(0.5)), 1e-15);
}

TEST(UserRules, AreReportedByNameWhenTheyMisbehave) {
  const Var y = sin(noisy({3}, 1));
  const Rule summing = replacing("summing", "sin", [](const Var& a) { return sum(a); });
  const Rule there = replacing("there", "sin", [](const Var& a) { return cos(a); });
  const Rule back = replacing("back", "cos", [](const Var& a) { return sin(a); });
  const Rule growing = replacing("growing", "sin", [](const Var& a) { return sin(a + 1) * 2; });
  EXPECT_ERROR(GraphError, "the rule \"summing\" changed f64[3] into f64[]", values_of({y}, {.rules = {summing}}));
  EXPECT_ERROR(GraphError, R"("back", "there")", values_of({y}, {.rules = {there, back}}));
  EXPECT_ERROR(GraphError, "\"growing\"", values_of({y}, {.rules = {growing}}));
  EXPECT_ERROR(GraphError, "the nearest is \"log1p\"", values_of({y}, {.disable = {"lgo1p"}}));
}

}  // namespace
}  // namespace tenon::testing
