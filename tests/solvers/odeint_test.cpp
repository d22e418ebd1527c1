// Differential equations, against closed forms and SciPy.
#include <cmath>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using namespace solvers;

Var decayed(const Var& start, const Var& rate, const Var& times, const OdeOptions& options = {}) {
  return odeint([&](const Var&, const Vars& y) { return Vars{-rate * y[0]}; }, {start}, times, options)[0];
}
Var exactly_decayed(const Var& start, const Var& rate, const Var& times) {
  return start * expand_dims(exp(-rate * (times - times[0])), 1);
}

TEST(Odeint, FollowsDecayWithItsDerivativesInEitherDirectionOfTime) {
  const Var start = fed(Tensor::from<double>({1, -2}, {2}), {"n"}), rate = scalar(0.7, f64);
  const Var times = fed(Tensor::from<double>({1, 1, 1.5, 4, 4, 0}, {6}), {"times"});
  const auto all_of = [&](const Var& y) {
    Vars all = grad(sum(sin(y)), {start, rate, times});
    all.insert(all.end(), {y, rop(y, rate, rate), hvp(sum(sin(y)), rate, rate)});
    return all;
  };
  expect_all_same(all_of(decayed(start, rate, times)), all_of(exactly_decayed(start, rate, times)), 1e-7);
  expect_values(decayed(start, rate, doubles({5})), {1, -2});
  const auto series_of = [&](const Var& y) { return taylor_derivatives(y, rate, rate, 4); };
  expect_all_same(series_of(decayed(start, rate, times)), series_of(exactly_decayed(start, rate, times)), 1e-6);
}

TEST(Odeint, MatchesSciPyOnVanDerPol) {
  const Var damping = scalar(5, f64);
  const auto slope = [&](const Var& t, const Vars& y) {
    return Vars{y[1], damping * (1 - square(y[0])) * y[1] - y[0] + sin(t)};
  };
  const Vars y = odeint(slope, {scalar(2, f64), scalar(0, f64)}, doubles({0, 20}));
  // solve_ivp(method="DOP853", rtol=1e-13, atol=1e-13), with the sensitivities' equations.
  expect_values(stack({y[0][1], y[1][1], grad(y[0][1], damping)}), {-1.71881906694, 0.256355499318, -0.2813652244},
                1e-7);
}

TEST(Odeint, DerivativesAreRightWhereTheSolutionStandsStill) {
  const Var zero = doubles({0}), rate = scalar(3, f64), times = doubles({0, 2});
  expect_values(grad(sum(decayed(zero, rate, times)[1]), zero), {std::exp(-6.0)}, 1e-8);
  const Var forced =
      odeint([&](const Var& t, const Vars&) { return Vars{zero * cos(20 * t)}; }, {zeros({1}, f64)}, times)[0];
  expect_values(grad(sum(forced), zero), {std::sin(40.0) / 20}, 1e-8);
}

TEST(Odeint, PassesTheCheckUnderVmap) {
  const Builder pendulums = [](const Vars& x) {
    const auto one = [&](const Vars& angle) {
      const auto slope = [&](const Var&, const Vars& y) { return Vars{y[1], -x[1] * sin(y[0])}; };
      return Vars{odeint(slope, {angle[0], 0 * angle[0]}, linspace(0, 1, 3, f64), {.relative_tolerance = 1e-11})[0]};
    };
    return vmap(one, {x[0]});
  };
  check_derivatives(pendulums, {noise({2}, 1), Tensor::from<double>({2}, {})}, {.order = 1});
}

TEST(Odeint, WorksInF32AndRecoversFromStepsThatOverflow) {
  const Var start = floats({30}), times = floats({0, 1000});
  const auto slope = [](const Var&, const Vars& y) { return Vars{-pow(y[0], 3)}; };
  for (const bool accurate : {false, true}) {
    const Var y = odeint(slope, {start}, times, {.accurate_derivatives = accurate})[0][1];
    const Var exact = rsqrt(1 / square(cast(start, f64)) + 2000);
    expect_type(y, "f32[1]");
    expect_values(y / exact, {1}, 1e-3);
    expect_values(grad(sum(y), start), {std::pow(1 + 2000 * 900.0, -1.5)}, 1e-6);
  }
}

TEST(Odeint, HasADerivativeAcrossManyKinks) {
  // Each element falls at a rate of 1 + y until it is 0, and then at a rate of 1.
  const Var start = scalar(1, f64) * linspace(0.1, 1.5, 100, f64);
  const auto slope = [](const Var&, const Vars& y) { return Vars{-1 - relu(y[0])}; };
  const Var end = odeint(slope, {start}, doubles({0, 1}), {.max_steps = 3000})[0][1];
  expect_same(grad(sum(end), start), 1 / (1 + start), 1e-3);
}

TEST(Odeint, ReverseModeKeepsOnlyTheStateOfEachStep) {
  const Var start = input("start", f64, {4}), w = input("w", f64, {1000, 4});
  const auto slope = [&](const Var&, const Vars& y) { return Vars{matmul(tanh(matmul(w, y[0])), w)}; };
  const auto workspace = [&](std::int64_t steps) {
    const Var y = odeint(slope, {start}, linspace(0, 1, 2, f64), {.max_steps = steps})[0];
    return compile({start, w}, {grad(sum(y), w)}).workspace_bytes({noise({4}, 1, 1, f64), noise({1000, 4}, 1, 1, f64)});
  };
  EXPECT_LT((workspace(2000) - workspace(1000)) / 1000, 1000);  // One hidden layer has 8,000 bytes.
}

TEST(Odeint, ReportsWhatStopsIt) {
  const auto blowing_up = [](const Var& start, const OdeOptions& options) {
    return odeint([](const Var&, const Vars& y) { return Vars{square(y[0])}; }, {start}, doubles({0, 0.5, 2}),
                  options)[0];
  };
  EXPECT_ERROR(NumericError, "diverged", value_of(blowing_up(scalar(1, f64), {})));
  EXPECT_ERROR(NumericError, "diverged", value_of(blowing_up(scalar(nan, f64), {})));
  EXPECT_ERROR(NumericError, "may be stiff", value_of(decayed(doubles({1}), scalar(1e7, f64), doubles({0, 1}))));
  const auto lane = [&](const Vars& start) { return Vars{blowing_up(start[0], {.on_failure = OnFailure::nan})}; };
  expect_values(vmap(lane, {doubles({1, -1})})[0], {1, 2, nan, -1, -2.0 / 3, -1.0 / 3}, 1e-8);

  const Var x = doubles({1});
  EXPECT_ERROR(ShapeError, "must be a vector", decayed(x, x, scalar(1)));
  EXPECT_ERROR(ShapeError, "value 0 of the slope", decayed(x, doubles({1, 2}), x));
  EXPECT_ERROR(Error, "tolerances", decayed(x, x, x, {.relative_tolerance = 0}));
}

}  // namespace
}  // namespace tenon::testing
