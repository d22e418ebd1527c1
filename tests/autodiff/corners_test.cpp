// The derivatives on which frameworks differ, and faults that others have shipped.
#include <numbers>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using std::numbers::ln2;
constexpr double f32_error = 1e-6;

// Of an elementwise function.
Var derivative(Var y, const Var& x, int order = 1) {
  for (; order > 0; --order) y = grad(sum(y), x, Disconnected::zero);
  return y;
}

TEST(DerivativeSemantics, TheUnselectedSideOfWhereAddsExactlyZero) {
  const Var x = floats({-1, 0, 4});
  const Var root = where(x > 0, sqrt(x), 0);
  expect_values(derivative(root, x), {0, 0, 0.25});
  expect_values(derivative(root, x, 2), {0, 0, -1.0 / 32}, f32_error);
  expect_values(derivative(root, x, 3), {0, 0, 3.0 / 256}, f32_error);
  expect_values(rop(root, x, ones_like(x)), {0, 0, 0.25});
  expect_values(hvp(sum(root), x, ones_like(x)), {0, 0, -1.0 / 32}, f32_error);
  expect_values(derivative(rop(root, x, ones_like(x)), x), {0, 0, -1.0 / 32}, f32_error);
}

TEST(DerivativeSemantics, TheUnselectedSideAddsZeroThroughAnyElementwiseChain) {
  const Var x = doubles({-1, 0, 4}), safe = where(x > 0, x, 1);
  const std::vector<Var (*)(const Var&)> chains{
      [](const Var& v) { return v * log(v); },
      [](const Var& v) { return exp(sin(1 / v)) * sqrt(v); },
      [](const Var& v) { return pow(v, 0.3) / v - rsqrt(v); },
      [](const Var& v) { return cast(log(cast(v, f64)), f64) * asin(1 / (v - 0.5)); },
      [](const Var& v) { return maximum(sqrt(v), 1) * lgamma(v); },
      [](const Var& v) { return logaddexp(log(v), 1 / v) + atan2(v, v * v); },
      [](const Var& v) { return where(v > 2, log(v - 2), sqrt(v)); },
  };
  for (const auto chain : chains)
    for (const int order : {1, 2, 3})
      expect_same(derivative(where(x > 0, chain(x), 0), x, order), derivative(where(x > 0, chain(safe), 0), x, order));
}

TEST(DerivativeSemantics, TheUnselectedSideAddsZeroThroughABroadcast) {
  const Var scale = scalar(2), x = floats({-1, 4}), column = floats({-1, 4}, {{2, 1}});
  expect_values(grad(sum(where(x > 0, scale * sqrt(x), 0)), scale), {2});
  expect_values(grad(sum(where(column > zeros({3}), sqrt(column), 0)), column), {0, 0.75});
}

TEST(DerivativeSemantics, ElsewhereZeroTimesInfinityIsNaN) {
  const Var x = floats({0, 4});
  expect_values(derivative(sqrt(x) * floats({0, 0}), x), {nan, 0});
  expect_values(rop(sqrt(x), x, floats({0, 0})), {nan, 0});
}

TEST(DerivativeSemantics, WhatIsStabilisedHasAStableDerivative) {
  const Var logits = floats({1000, 0}), x = floats({100, -200});
  expect_values(log(softmax(logits))[1], {-1000});
  expect_values(grad(log(softmax(logits))[1], logits), {-1, 1});
  expect_values(hessian(log(softmax(logits))[1], logits), {0, 0, 0, 0});
  expect_values(log(1 + exp(x)), {100, 0}, f32_error);
  expect_values(derivative(log(1 + exp(x)), x), {1, 0}, f32_error);
  expect_values(derivative(log(exp(x) + 1), x, 2), {0, 0}, f32_error);
  expect_values(rop(log(1 + exp(x)), x, ones_like(x)), {1, 0}, f32_error);
  expect_values(log(sigmoid(x)), {0, -200}, f32_error);
  expect_values(derivative(log(sigmoid(x)), x), {0, 1}, f32_error);
  expect_values(log(sum(exp(logits))), {1000});
  expect_values(grad(log(sum(exp(logits))), logits), {1, 0});
}

TEST(DerivativeSemantics, WhatIsStabilisedStaysSoUnderVmap) {
  const Var x = floats({200, -200}, {{1, 2}});
  const Builder losses = [](const Vars& v) { return Vars{log(1 + exp(v[0])), log(1 / (1 + exp(-v[0])))}; };
  for (const Vars& y : {vmap(losses, {x}), vmap([&](const Vars& row) { return vmap(losses, row); }, {x})}) {
    expect_values(concatenate(y), {200, 0, 0, -200}, f32_error);
    expect_values(concatenate({derivative(y[0], x), derivative(y[1], x)}), {1, 0, 0, 1}, f32_error);
  }
}

TEST(DerivativeSemantics, StabilisingLosesNoPathToAnIntermediate) {
  const Var x = doubles({0.5, -1}), inner = exp(x), cost = sum(log(1 + inner));
  expect_same(grad(cost, inner), 1 / (1 + inner));
  expect_same(grad(sum(grad(cost, inner)), inner), -1 / square(1 + inner));
}

TEST(DerivativeSemantics, StabilisingChangesNoDerivative) {
  const auto forms = [](const Vars& v) {
    const Var &x = v[0], e = exp(x), shifted = exp(x - amax(x, 1, keepdims));
    return Vars{log(1 + e) + log(1 - sigmoid(x)) + (1 - e) + e / (1 + e) + x / (1 + exp(-x)) + log(e + exp(2 * x)),
                log(sum(e)) + log(sum(e, 1)), log(shifted / sum(shifted, 1, keepdims)) * (x - log(sum(e, 0))),
                log(softmax(x)[{v[1], v[1]}]) + log(transpose(softmax(x))[1])};
  };
  EXPECT_NO_THROW(check_derivatives(forms, {noise({2, 3}, 1), labels({2}, 2, 2)}));
  const Var x = noisy({3}, 1), total = sum(exp(x));
  expect_same(derivative(exp(x) / stop_gradient(total), x), exp(x) / total);
  expect_values(derivative(x - stop_gradient(logsumexp(x)), x), {1, 1, 1});
}

TEST(DerivativeSemantics, NoDerivativeDividesByItsInput) {
  const Var x = floats({2, 0, 3}), y = floats({5, 0, 0}), grid = floats({2, 0, 3, 4}, {{2, 2}});
  expect_values(grad(sum(cumprod(x, 0)), x), {1, 8, 0});
  expect_values(grad(sum(cumprod(x, 0, {.reverse = true})), x), {0, 9, 1});
  expect_values(grad(sum(cumprod(x, 0, {.exclusive = true})), x), {1, 2, 0});
  expect_values(hessian(sum(cumprod(x, 0)), x), {0, 4, 0, 4, 0, 2, 0, 2, 0});
  expect_values(hvp(prod(y), y, floats({0, 1, 0})), {0, 0, 5});
  expect_values(grad(prod(grid), grid), {0, 24, 0, 0});
}

TEST(DerivativeSemantics, TiesShareEqually) {
  const Var x = floats({3, 3, 1}), y = floats({3, 2, 1}), grid = floats({1, 1, 1, 1}, {{2, 2}});
  expect_values(grad(amax(x), x), {0.5, 0.5, 0});
  expect_values(grad(amin(-x), x), {-0.5, -0.5, 0});
  expect_values(grad(amin(grid), grid), {0.25, 0.25, 0.25, 0.25});
  expect_values(rop(amax(x), x, floats({1, 2, 100})), {1.5});
  expect_values(derivative(maximum(x, y), x), {0.5, 1, 0.5});
  expect_values(derivative(minimum(x, y), y), {0.5, 1, 0.5});
  expect_values(derivative(maximum(x, x), x), {1, 1, 1});
}

TEST(DerivativeSemantics, MaxPoolTakesTheFirstOfEquals) {
  const Var image = floats({1, 7, 2, 2, 7, 7, 2, 2}, {{1, 1, 2, 4}});
  expect_values(grad(sum(max_pool2d(image, 2)), image), {0, 1, 1, 0, 0, 0, 0, 0});
}

TEST(DerivativeSemantics, KinksHaveDerivativeZeroAndClipHasOneAtItsBounds) {
  const Var x = floats({-1, 0, 1, 2}), origin = floats({0, 0}), level = floats({5, 5, 5});
  expect_values(derivative(relu(x), x), {0, 0, 1, 1});
  expect_values(derivative(abs(x), x), {-1, 0, 1, 1});
  expect_values(derivative(clip(x, 0, 1), x), {0, 1, 1, 0});
  expect_values(grad(l2_norm(origin), origin), {0, 0});
  expect_values(rop(l2_norm(origin), origin, ones_like(origin)), {0});
  expect_values(hessian(l2_norm(origin), origin), {0, 0, 0, 0});
  expect_values(grad(stddev(level), level), {0, 0, 0});
}

TEST(DerivativeSemantics, SmoothFunctionsAreSmoothAtZero) {
  const Var x = floats({0});
  for (const double target : {0.0, 0.5, 1.0}) {
    const Var loss = nn::binary_cross_entropy_with_logits(x, floats({target}));
    expect_values(loss, {ln2}, f32_error);
    expect_values(derivative(loss, x), {0.5 - target}, f32_error);
    expect_values(derivative(loss, x, 2), {0.25}, f32_error);
  }
  expect_values(derivative(softplus(x), x, 2), {0.25}, f32_error);
  expect_values(derivative(logaddexp(x, 0), x, 2), {0.25}, f32_error);
  expect_values(derivative(silu(x), x, 2), {0.5}, f32_error);
  expect_values(derivative(gelu(x), x, 2), {0.7978845608}, f32_error);
  expect_values(derivative(sigmoid(x), x, 3), {-0.125}, f32_error);
}

TEST(DerivativeSemantics, PowIsRightAtBaseZeroAndExponentZero) {
  const Var x = scalar(0), polynomial = sum(pow(x, floats({0, 1, 2})));
  const Var by_number = pow(x, 0) + pow(x, 1) + pow(x, 2), exponents = floats({0, 1, 2});
  for (const Var& y : {polynomial, by_number}) {
    expect_values(y, {1});
    expect_values(derivative(y, x), {1});
    expect_values(derivative(y, x, 2), {2});
    expect_values(derivative(y, x, 3), {0});
  }
  expect_values(derivative(pow(x, exponents), exponents), {0, 0, 0});
  const Var negative = floats({-2});
  expect_values(derivative(pow(negative, floats({3})), negative), {12});
}

TEST(DerivativeSemantics, MaskingWithMinusInfinityWorks) {
  const Var masked = floats({-inf, -inf}), rows = floats({-inf, -inf, 0, -inf}, {{2, 2}});
  expect_values(logsumexp(masked), {-inf});
  expect_values(grad(logsumexp(masked), masked), {0, 0});
  expect_values(hessian(logsumexp(masked), masked), {0, 0, 0, 0});
  expect_values(grad(logsumexp(rows), rows), {0, 0, 1, 0});
  expect_values(softmax(rows), {0, 0, 1, 0});
  expect_values(softmax(rows, 0), {0, 0, 1, 0});
  expect_values(log_softmax(rows), {-inf, -inf, 0, -inf});
  expect_values(derivative(softmax(rows) * floats({1, 2}), rows), {0, 0, 0, 0});
  expect_values(derivative(logaddexp(masked, masked), masked), {0, 0});
  const Var late = floats({-inf, -inf, 0});
  expect_values(logcumsumexp(late, 0), {-inf, -inf, 0});
  expect_values(derivative(logcumsumexp(late, 0), late), {0, 0, 1});

  const Var logits = floats({0, -inf, 0});
  for (const Var& target : {floats({1, 0, 0}), scalar(0, i64)}) {
    expect_values(nn::cross_entropy(logits, target), {ln2}, f32_error);
    expect_values(grad(nn::cross_entropy(logits, target), logits), {-0.5, 0, 0.5}, f32_error);
  }
}

TEST(DerivativeSemantics, MaskedEntriesLeaveHigherDerivativesFinite) {
  const Var x = doubles({-inf, -inf, 0.5, -inf, 1}), far = where(x == -inf, -1000, x);
  expect_same(hessian(logcumsumexp(x, 0)[-1], x), hessian(logsumexp(far), x));
  const Var a = doubles({-inf, -inf}), b = doubles({-inf, 1});
  expect_values(derivative(logaddexp(a, b), a, 2), {0, 0});
  expect_values(derivative(logaddexp(a, b), b, 2), {0, 0});
}

TEST(DerivativeSemantics, RepeatedIndicesAccumulate) {
  const Var x = floats({1, 2, 3}), positions = integers({2, 0, -1}), weights = floats({1, 10, 100});
  expect_values(grad(sum(x[positions] * weights), x), {10, 0, 101});
  expect_values(grad(sum(take_along_axis(x, positions, 0) * weights), x), {10, 0, 101});
  expect_values(add_at(x, {positions}, weights), {11, 2, 104});
  expect_values(grad(sum(set_at(x, {positions}, weights) * x), weights), {0, 1, 3});
}

TEST(DerivativeSemantics, IdleLanesOfCondRaiseNoErrorAndLeakNoNaN) {
  const Var x = floats({-1, 4, 0}), table = floats({10, 20}), scale = scalar(3);
  const auto guarded = [](const Builder& test, const Builder& work, const Var& lanes) {
    const auto lane = [&](const Vars& v) {
      return cond(test(v)[0], [&] { return work(v); }, [] { return Vars{zeros({})}; });
    };
    return vmap(lane, {lanes})[0];
  };
  const Builder is_positive = [](const Vars& v) { return Vars{v[0] > 0}; };
  const Var roots = guarded(is_positive, [&](const Vars& v) { return Vars{scale * sqrt(v[0])}; }, x);
  expect_values(roots, {0, 6, 0});
  expect_values(derivative(roots, x), {0, 0.75, 0});
  expect_values(derivative(roots, x, 2), {0, -3.0 / 32, 0}, f32_error);
  expect_values(derivative(roots, scale), {2});

  const Builder fits = [](const Vars& v) { return Vars{v[0] < 2}; };
  const Builder look_up = [&](const Vars& v) { return Vars{table[v[0]]}; };
  expect_values(guarded(fits, look_up, integers({7, 1, 9})), {0, 20, 0});
  expect_values(guarded(fits, look_up, integers({7, 8})), {0, 0});
  expect_values(derivative(guarded(fits, look_up, integers({7, 1, 9})), table), {0, 1});
  const Builder invert = [](const Vars& v) { return Vars{sum(linalg::inv(eye(2) * v[0]))}; };
  expect_values(guarded(is_positive, invert, x), {0, 0.5, 0});
}

TEST(DerivativeSemantics, IdleLanesOfWhileLoopRaiseNoErrorAndLeakNoNaN) {
  const Var table = floats({1, 2, 4}), starts = integers({0, 2, 3, 50});
  const auto sum_to_end = [&](const Vars& start) {
    return while_loop([](const Vars& c) { return c[0] < 3; },
                      [&](const Vars& c) { return Vars{c[0] + 1, c[1] + table[c[0]]}; }, {start[0], zeros({})}, 10);
  };
  const Var totals = vmap(sum_to_end, {starts})[1];
  expect_values(totals, {7, 4, 0, 0});
  expect_values(derivative(totals, table), {1, 1, 2});

  const Var x = doubles({-1, 2, 100});
  const auto logs_while_positive = [](const Vars& v) {
    return while_loop([](const Vars& c) { return c[0] > 0; }, [](const Vars& c) { return Vars{log(c[0])}; }, v, 10);
  };
  const Var lanes = vmap(logs_while_positive, {x})[0];
  const Var alone = stack({x[0], log(log(x[1])), log(log(log(log(x[2]))))});
  for (const int order : {0, 1, 2}) expect_same(derivative(lanes, x, order), derivative(alone, x, order));
}

TEST(DerivativeSemantics, WholeNumbersHaveDerivativeZero) {
  const Var x = floats({-1.5, 0.25, 2}), n = integers({1, 2, 3});
  for (const Var& y : {floor(x), ceil(x), sign(x), round(x), floor_divide(x, 2), cast(cast(x, i32), f32),
                       cast(x > 0, f32), cast(argsort(x), f32)}) {
    expect_values(grad(sum(y), x), {0, 0, 0});
    expect_values(rop(y, x, x), {0, 0, 0});
  }
  EXPECT_ERROR(TypeError, "i64", grad(sum(x * n), n));
  EXPECT_ERROR(TypeError, "i64", rop(x * n, n, n));
  EXPECT_ERROR(TypeError, "i64", jacobian(x * n, n));
}

}  // namespace
}  // namespace tenon::testing
