// Each stabilising rule, over the whole range of both float types, against the formula as written and the truth.
#include <gmock/gmock.h>

#include "faults/expect.hpp"
#include "support/exact_normal.hpp"
#include "support/sweep.hpp"

namespace tenon::faults {
namespace {

using Exact = long double;
// Either nothing, or a wall that no rule sees through.
using Wall = Var (*)(const Var&);
Var open(const Var& x) { return x; }
Var closed(const Var& x) {
  return recompute([](const Vars& same) { return same; }, {x})[0];
}

Exact logistic(Exact x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); }
Exact bell(Exact x) { return logistic(x) * logistic(-x); }
Exact log_sum(Exact x, Exact y) { return std::max(x, y) + std::log1p(std::exp(-std::abs(x - y))); }
Exact log_mean(Exact x, Exact y) { return std::max(x, y) + std::log1p(std::expm1(-std::abs(x - y)) / 2); }

// The value, and its slopes in x and y.
using Truth = std::array<Exact, 3>;

struct Formula {
  std::string rule;
  Var (*spelled)(const Var& x, const Var& y, Wall wall);
  Truth (*truth)(Exact x, Exact y);
};

Truth falling_sigmoid(Exact x, Exact) { return {logistic(-x), -bell(x), 0}; }
Truth share_of_first(Exact x, Exact y) { return {logistic(x - y), bell(x - y), -bell(x - y)}; }
Truth log_share_of_first(Exact x, Exact y) { return {-log_sum(0, y - x), logistic(y - x), -logistic(y - x)}; }
Truth log_of_both(Exact x, Exact y) { return {log_sum(x, y), logistic(x - y), logistic(y - x)}; }

std::vector<Formula> formulas() {
  using V = const Var&;
  // clang-format off
  return {
      {"log1p", [](V x, V, Wall w) { return log(w(1 + x)); },
       [](Exact x, Exact) { return Truth{std::log1p(x), 1 / (1 + x), 0}; }},
      {"log1p-negated", [](V x, V, Wall w) { return log(w(1 - x)); },
       [](Exact x, Exact) { return Truth{std::log1p(-x), -1 / (1 - x), 0}; }},
      {"expm1", [](V x, V, Wall w) { return w(exp(x)) - 1; },
       [](Exact x, Exact) { return Truth{std::expm1(x), std::exp(x), 0}; }},
      {"expm1-of-sum", [](V x, V, Wall w) { return w(exp(x)) + -1; },
       [](Exact x, Exact) { return Truth{std::expm1(x), std::exp(x), 0}; }},
      {"expm1-negated", [](V x, V, Wall w) { return 1 - w(exp(x)); },
       [](Exact x, Exact) { return Truth{-std::expm1(x), -std::exp(x), 0}; }},
      {"softplus", [](V x, V, Wall w) { return log1p(w(exp(x))); },
       [](Exact x, Exact) { return Truth{log_sum(x, 0), logistic(x), 0}; }},
      {"logaddexp", [](V x, V y, Wall w) { return log(w(exp(x) + exp(y))); }, log_of_both},
      {"sigmoid", [](V x, V, Wall w) { return 1 / w(1 + exp(-x)); },
       [](Exact x, Exact) { return Truth{logistic(x), bell(x), 0}; }},
      {"sigmoid-negated", [](V x, V, Wall w) { return 1 / w(1 + exp(x)); }, falling_sigmoid},
      {"sigmoid-of-power", [](V x, V, Wall w) { return pow(w(1 + exp(x)), -1); }, falling_sigmoid},
      {"sigmoid-of-ratio", [](V x, V, Wall w) { const Var e = exp(x); return e / w(1 + e); },
       [](Exact x, Exact) { return Truth{logistic(x), bell(x), 0}; }},
      {"silu", [](V x, V, Wall w) { return x / w(1 + exp(-x)); },
       [](Exact x, Exact) { return Truth{x * logistic(x), logistic(x) + x * bell(x), 0}; }},
      {"scaled-sigmoid", [](V x, V y, Wall w) { return y / w(1 + exp(-x)); },
       [](Exact x, Exact y) { return Truth{y * logistic(x), y * bell(x), logistic(x)}; }},
      {"over-one-plus-exp", [](V x, V y, Wall w) { return y / w(1 + exp(x)); },
       [](Exact x, Exact y) { return Truth{y * logistic(-x), -y * bell(x), logistic(-x)}; }},
      {"minus-softplus", [](V x, V, Wall w) { return x - w(softplus(x)); },
       [](Exact x, Exact) { return Truth{-log_sum(0, -x), logistic(-x), 0}; }},
      {"log-sigmoid", [](V x, V, Wall w) { return log(w(sigmoid(x))); },
       [](Exact x, Exact) { return Truth{-log_sum(0, -x), logistic(-x), 0}; }},
      {"log-sigmoid-negated", [](V x, V, Wall w) { return log1p(-w(sigmoid(x))); },
       [](Exact x, Exact) { return Truth{-log_sum(0, x), -logistic(x), 0}; }},
      {"log-ndtr", [](V x, V, Wall w) { return log(w(ndtr(x))); },
       [](Exact x, Exact) { return Truth{testing::exact_log_ndtr(x), testing::exact_log_ndtr_slope(x), 0}; }},
      {"log-ndtr-negated", [](V x, V, Wall w) { return log1p(-w(ndtr(x))); },
       [](Exact x, Exact) { return Truth{testing::exact_log_ndtr(-x), -testing::exact_log_ndtr_slope(-x), 0}; }},
      {"softmax", [](V x, V y, Wall w) { const Var e = exp(stack({x, y})); return (e / w(sum(e, 0)))[0]; },
       share_of_first},
      {"softmax-of-product", [](V x, V y, Wall w) { const Var e = exp(stack({x, y})); return (e * w(1 / sum(e, 0, keepdims)))[0]; },
       share_of_first},
      {"logsumexp", [](V x, V y, Wall w) { return log(w(sum(exp(stack({x, y})), 0))); }, log_of_both},
      {"logmeanexp", [](V x, V y, Wall w) { return log(w(mean(exp(stack({x, y})), 0))); },
       [](Exact x, Exact y) { return Truth{log_mean(x, y), logistic(x - y), logistic(y - x)}; }},
      {"log-softmax", [](V x, V y, Wall w) { return log(w(softmax(stack({x, y}), 0)))[0]; }, log_share_of_first},
      {"log-softmax-of-difference", [](V x, V y, Wall w) { const Var both = stack({x, y}); return (both - w(logsumexp(both, 0)))[0]; },
       log_share_of_first},
  };
  // clang-format on
}

// The value and its slopes in x and y: first in reverse mode, then in forward mode.
Function with_slopes(const Formula& formula, DType dtype, Wall wall) {
  const Var x = input("x", dtype, {"n"}), y = input("y", dtype, {"n"}), z = formula.spelled(x, y, wall);
  const Vars reverse = grad(sum(z), {x, y}, Disconnected::zero);
  const auto forward = [&](const Var& wrt) { return rop(z, wrt, ones_like(wrt), Disconnected::zero); };
  return compile({x, y}, {z, reverse[0], reverse[1], forward(x), forward(y)});
}

void sweep(const Formula& formula, DType dtype) {
  const Tensors points = testing::pairs_over_the_range(dtype);
  const Function stable = with_slopes(formula, dtype, open), plain = with_slopes(formula, dtype, closed);
  EXPECT_THAT(stable.trace(points), ::testing::Contains(::testing::Field(&Firing::rule, formula.rule)));
  const Tensors ours = stable(points), theirs = plain(points);
  const Values xs = points[0].to_vector<double>(), ys = points[1].to_vector<double>();
  const Exact epsilon = dtype == f32 ? 0x1p-23L : 0x1p-52L, least = dtype == f32 ? 0x1p-126L : 0x1p-1022L;
  std::vector<Values> found, written;
  for (const Tensor& output : ours) found.push_back(output.to_vector<double>());
  for (const Tensor& output : theirs) written.push_back(output.to_vector<double>());
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const Truth truth = formula.truth(xs[i], ys[i]);
    for (std::size_t output = 0; output < found.size(); ++output) {
      const std::size_t part = output < 3 ? output : output - 2;
      if (!std::isfinite(written[output][i]) || !std::isfinite(truth[part])) continue;
      // A few roundings of the result are allowed, and a result that is flushed to zero.
      Exact allowed = 2 * std::abs(written[output][i] - truth[part]) + 4 * (epsilon * std::abs(truth[part]) + least);
      const Exact error = std::abs(found[output][i] - truth[part]);
      if (error <= allowed) continue;
      // So is one rounding of each argument, and of a sum whose logarithm is taken. The formula has those too.
      for (const Truth& moved :
           {formula.truth(xs[i] * (1 + epsilon), ys[i]), formula.truth(xs[i], ys[i] * (1 + epsilon))})
        allowed += std::fmax(std::abs(moved[part] - truth[part]), 0);
      if (part == 0 && (formula.truth == log_of_both || formula.truth == log_share_of_first)) allowed += epsilon;
      // The slope of a share y is y - y * y in both.
      if (part != 0 && formula.truth == share_of_first) allowed += epsilon * truth[0];
      ASSERT_LE(error, allowed) << "output " << output << " at " << xs[i] << ", " << ys[i] << ": " << found[output][i]
                                << ", as written " << written[output][i] << ", truly " << truth[part];
    }
  }
}

TEST(Stabilising, NoRuleIsAnywhereWorseThanTheFormulaAsWritten) {
  for (const Formula& formula : formulas())
    for (const DType dtype : {f32, f64}) {
      SCOPED_TRACE(::testing::Message() << formula.rule << " in " << dtype);
      sweep(formula, dtype);
    }
}

TEST(Stabilising, EveryRuleIsSwept) {
  for (const RuleInfo& rule : list_rules())
    if (rule.accuracy == "stabilising") {
      EXPECT_THAT(formulas(), ::testing::Contains(::testing::Field(&Formula::rule, rule.name)));
    }
}

TEST(Derivatives, StabilisingLosesNoTail) {  // As written, this derivative does not cancel.
  near(at(vec({20}, f32), [](auto x) { return grad(sum(1 / (1 + exp(-x))), x); }), {2.0611536e-9});
  near(at(vec({20}, f32), [](auto x) { return hessian(sum(1 / (1 + exp(-x))), x); }), {-2.0611536e-9});
  near(at(vec({20}, f32), [](auto x) { return hessian(sum(x / (1 + exp(-x))), x); }), {-18 * 2.0611536e-9});
  near(at(vec({20}, f32), [](auto x) { return hessian(sum(log(1 + exp(x))), x); }), {2.0611536e-9});
}

TEST(Numbers, StabilisingNeverMakesThingsWorse) {
  near(at(vec({88}, f32), [](auto x) { return log(2 / (1 + exp(x))); }), {-87.306853});
  near(at(vec({88}, f32), [](auto x) { return grad(sum(log(2 / (1 + exp(x)))), x); }), {-1});
  near(at(vec(Values(1001, 0), f32), [](auto x) { return log(mean(exp(x))); }), {0});
  near(at(vec({1000, 1000}, f32), [](auto x) { return log(mean(exp(x))); }), {1000});
}

}  // namespace
}  // namespace tenon::faults
