// What the cost never reads adds exactly zero to a derivative, and both modes agree on that.
#include "faults/expect.hpp"

namespace tenon::faults {
namespace {

using Formula = std::function<Var(const Var&)>;

Tensor matrix(const Values& values, std::int64_t rows) {
  return vec(values).reshape({rows, std::ssize(values) / rows});
}

// The gradient of a cost, a column at a time in forward mode.
Var forward_gradient(const Var& cost, const Var& x) {
  const Var directions = eye(x.dim(0), x.dtype());
  return vmap([&](const Vars& direction) { return Vars{rop(cost, x, direction[0])}; }, {directions})[0];
}

void expect_gradient(const Values& point, const Formula& cost, const Values& want,
                     Location caller = Location::current()) {
  for (const Optimize optimize : {Optimize::full, Optimize::none}) {
    near(at(vec(point), [&](auto x) { return grad(cost(x), x); }, {.optimize = optimize}), want, 1e-12, caller);
    near(at(vec(point), [&](auto x) { return forward_gradient(cost(x), x); }, {.optimize = optimize}), want, 1e-12,
         caller);
  }
}

// The row sums of the Hessian, in all four orders of the two modes.
void expect_curvature(const Values& point, const Formula& cost, const Values& want,
                      Location caller = Location::current()) {
  for (const bool reverse_first : {true, false}) {
    const auto slope = [&](const Var& x) {
      return reverse_first ? sum(grad(cost(x), x)) : rop(cost(x), x, ones_like(x));
    };
    expect_gradient(point, slope, want, caller);
  }
}

TEST(Derivatives, ACarryThatNothingReadsAddsNothing) {
  const auto body = [](const Vars& c, const Vars&) { return Step{{2 * c[0], sqrt(c[0])}}; };
  near(at(vec({0}), [&](auto x) { return grad(sum(scan(body, {x, x}, {}, {.length = 3}).carry[0]), x); }), {8});
  expect_curvature({0}, [&](auto x) { return sum(square(scan(body, {x, x}, {}, {.length = 3}).carry[0])); }, {128});
}

TEST(Derivatives, NorDoesOneThatOnlyTheStopTestReads) {
  const auto root_of = [](const Var& x) {
    const auto newton = [&](const Vars& c) {
      const Var root = (c[0] + x[0] / c[0]) / 2;
      return Vars{root, sqrt(square(root - c[0]))};
    };
    return while_loop([](const Vars& c) { return c[1] > 1e-16; }, newton, {x[0], ones({}, f64)}, 50)[0];
  };
  near(at(vec({4}), [&](const Var& x) { return grad(root_of(x), x); }), {0.25});
  expect_curvature({4}, root_of, {-1.0 / 32});
}

TEST(Derivatives, NorDoesACarryAtTheOneStepThatItIsNotRead) {
  // The total takes each root a step later, so it never takes the last: sqrt(x - 2), at 0.
  const auto body = [](const Vars& c, const Vars&) { return Step{{c[0] + c[1], sqrt(c[2]), c[2] - 1}}; };
  const auto total = [&](const Var& x) { return sum(scan(body, {x * 0, x * 0, x}, {}, {.length = 3}).carry[0]); };
  expect_gradient({2}, total, {0.5 / std::sqrt(2) + 0.5});
  expect_curvature({2}, total, {-0.25 / std::sqrt(8) - 0.25});
}

TEST(Derivatives, NorDoStepsSidesAndResultsThatAreDropped) {
  const auto logs = [](const Vars&, const Vars& item) { return Step{{}, {log(item[0])}}; };
  const auto same = [](const Vars&, const Vars& item) { return Step{{}, item}; };
  const auto last = [](const Vars&, const Vars& item) { return Step{item}; };
  const std::vector<Formula> costs{
      [&](auto x) { return scan(logs, {}, {x}).outputs[0][1]; },
      [&](auto x) { return scan(same, {}, {log(x)}).outputs[0][1]; },
      [&](auto x) { return scan(last, {zeros({}, f64)}, {log(x)}).carry[0]; },
      [](auto x) { return recompute([](const Vars& v) { return Vars{log(v[0])}; }, {x})[0][1]; },
      [](auto x) { return recompute([](const Vars& v) { return Vars{v[0][1], v[0]}; }, {log(x)})[0]; },
      [](auto x) { return vmap([](const Vars& v) { return Vars{log(v[0])}; }, {x})[0][1]; },
      [](const Var& x) {
        const Var first = log(x[0]), second = log(x[1]);
        return cond(x[0] > 0, [&] { return Vars{first}; }, [&] { return Vars{second}; })[0];
      },
      [](const Var& x) {
        const Var unused = log(x[0]);
        const auto add = [&](const Vars& c) { return Vars{c[0] + unused}; };
        return while_loop([](const Vars& c) { return c[0] < 0; }, add, {log(x[1])}, 5)[0];
      },
      [](const Var& x) {
        const auto slope = [](const Vars& v, const Var&, const Vars& dv) { return dv[0] / v[0]; };
        return custom_rop([](const Vars& v) { return log(v[0]); }, slope, {x})[1];
      },
  };
  for (const Formula& cost : costs) {
    SCOPED_TRACE(&cost - costs.data());
    expect_gradient({0, 4}, cost, {0, 0.25});
    expect_curvature({0, 4}, cost, {0, -0.0625});
  }
}

TEST(Derivatives, MasksPassThroughLoopsInsideLoops) {
  const std::function<Var(const Var&, int)> nested = [&](const Var& x, int depth) {
    if (depth == 0) return sqrt(relu(x));
    const auto step = [&](const Vars& c, const Vars&) { return Step{{relu(nested(c[0], depth - 1))}}; };
    return scan(step, {x}, {}, {.length = 1}).carry[0];
  };
  expect_gradient({-1, 0, 4}, [&](auto x) { return sum(nested(x, 8)); }, {0, 0, 0.25});
}

TEST(Derivatives, BothModesAgreeBehindAClamp) {
  near(at(vec({-1, 4}), [](auto x) { return rop(sqrt(relu(x)), x, ones_like(x)); }), {0, 0.25});
  near(at(vec({-1, 4}), [](auto x) { return jacobian(sqrt(relu(x)), x); }), {0, 0, 0, 0.25});
  const std::vector<Formula> clamps{
      [](auto x) { return relu(x); },
      [](auto x) { return maximum(x, 0); },
      [](auto x) { return -minimum(0, -x); },
      [](auto x) { return clip(x, 0, 9); },
      [](auto x) { return where(x > 0, x, 0); },
      [](auto x) { return amax(stack({x, zeros_like(x)}), 0); },
      [](auto x) { return sum(relu(stack({x, x})), 0) / 2; },
      [](auto x) { return dot(relu(stack({x, x}, 1)), ones({2}, f64)) / 2; },
      [](auto x) { return recompute([](const Vars& v) { return Vars{relu(v[0])}; }, {x})[0]; },
      [](auto x) {
        return scan([](const Vars& c, auto&) { return Step{{relu(c[0])}}; }, {x}, {}, {.length = 2}).carry[0];
      },
  };
  for (const Formula& clamp : clamps) {
    SCOPED_TRACE(&clamp - clamps.data());
    expect_gradient({-1, 4}, [&](auto x) { return sum(sqrt(clamp(x))); }, {0, 0.25});
    expect_gradient({-1, 4}, [&](auto x) { return sum(exp(2 * log(clamp(x)))); }, {0, 8});
    expect_curvature({-1, 4}, [&](auto x) { return sum(sqrt(clamp(x))); }, {0, -1.0 / 32});
  }
}

TEST(Derivatives, BothModesAgreeBeforeAClamp) {
  expect_gradient({0, 4}, [](auto x) { return sum(relu(log(x))); }, {0, 0.25});
  expect_gradient({0, 4}, [](auto x) { return sum(maximum(sqrt(x), 1)); }, {0, 0.25});
  expect_gradient({0, 4}, [](auto x) { return sum(minimum(1 / x, 3)); }, {0, -0.0625});
  expect_gradient({0, 4}, [](auto x) { return sum(clip(log(x), -1, 5)); }, {0, 0.25});
  expect_gradient({0, 4}, [](auto x) { return amax(sqrt(x)); }, {0, 0.25});
  expect_gradient({0, 4}, [](auto x) { return sum(max_pool2d(reshape(log(x), {1, 1, 1, 2}), {1, 2})); }, {0, 0.25});
  expect_gradient({1000, 0}, [](auto x) { return sum(minimum(exp(x), 2)); }, {0, 1});
  expect_gradient({INFINITY, 1}, [](auto x) { return sum(minimum(square(x), 2)); }, {0, 2});
  expect_gradient({0, 4}, [](auto x) { return relu(dot(sqrt(x), ones({2}, f64)) - 3) + x[1]; }, {0, 1});
  const double inf = std::numeric_limits<double>::infinity();
  const Var weights = shared(vec({inf, 1})), table = constant(matrix({-inf, 0, 1, 2}, 2));
  expect_gradient({1, 1}, [&](auto x) { return sum(clip(x * weights, -5, 5) + minimum(x * weights, 5)); }, {0, 2});
  expect_gradient({1, 1}, [&](auto x) { return sum(relu(dot(table, x))); }, {1, 2});
  expect_curvature({0, 4}, [](auto x) { return sum(relu(log(x))); }, {0, -0.0625});
}

TEST(Derivatives, WhatIsDroppedLeaksNoNan) {
  near(at(vec({0, 4}), [](auto x) { return grad(sum(log(x)[Slice{1}]), x); }), {0, 0.25});
  near(at(vec({0, 4}),
          [](auto x) { return grad(sum(where(concatenate({x, x}) > 0, concatenate({sqrt(x), x}), 0)), x); }),
       {0, 1.25});
  const Var targets = constant(vec({NAN, NAN, 1, 1}).reshape({2, 2}));
  near(at(vec({1, 2, 3, 4}).reshape({2, 2}),
          [&](auto p) { return grad(sum(where(arange(2) > 0, sum(square(p - targets), 1), 0)), p); }),
       {0, 0, 4, 6});
}

TEST(Derivatives, RowsWithMissingDataAddNothingToAWeightsGradient) {
  const Var data = constant(matrix({NAN, 1, 2, 3}, 2));
  const auto nansum = [](const Var& y) { return sum(where(isnan(y), 0, y)); };
  expect_gradient({1, 1}, [&](auto w) { return nansum(square(dot(data, w))); }, {20, 30});
  expect_gradient({1, 1}, [&](auto w) { return nansum(matmul(data, stack({w, w}, 1))); }, {4, 6});
  expect_curvature({1, 1}, [&](auto w) { return square(dot(data, w))[1]; }, {20, 30});
  const Var signal = constant(vec({NAN, 1, 2, 3}).reshape({1, 1, 4}));
  expect_gradient({1, 1}, [&](auto w) { return nansum(conv1d(signal, reshape(w, {1, 1, 2}))); }, {3, 5});
}

TEST(Derivatives, AZeroThatIsOnlyComputedDoesNotBeatAnInfinity) {
  const std::vector<Formula> masks{[](auto y) { return y[0]; }, [](auto y) { return sum(where(y < 5, y, 0)); },
                                   [](auto y) { return sum(minimum(y, 5)); }};
  for (const Formula& mask : masks) {
    right_or_declined([&] { return at(vec({0, 9}), [&](auto x) { return grad(mask(square(sqrt(x))), x); }); }, 1);
    right_or_declined([&] { return at(vec({0, 9}), [&](auto x) { return grad(mask(cos(sqrt(x))), x); }); }, -0.5);
    right_or_declined([&] { return at(vec({0, 9}), [&](auto x) { return grad(mask(exp(log(x))), x); }); }, 1);
  }
  right_or_declined([] { return at(vec({0}), [](auto x) { return rop(cos(sqrt(clip(x, 0, 1))), x, ones_like(x)); }); },
                    -0.5);
}

TEST(Derivatives, NorDoesItHideTheNextDerivative) {
  const auto mixed = [](const Var& x) { return grad(grad(grad(pow(x[0], x[1]), x)[1], x)[0], x)[0]; };
  near(at(vec({1, 3}), mixed), {5});
  near(at(vec({0}), [](auto x) { return hessian(sum(hessian(sum(gelu(x)), x)), x); }), {-1.5957691});
}

TEST(Derivatives, WhatAStrideOrATriangleSkipsAddsNothing) {
  const auto strided = [](const Var& x) {
    return sum(conv1d(reshape(log(x), {1, 1, 3}), ones({1, 1, 1}, f64), {.stride = 2}));
  };
  expect_gradient({1, 0, 4}, strided, {1, 0, 0.25});
  expect_gradient({1, 4, 0}, [](auto x) { return sum(avg_pool2d(reshape(log(x), {1, 1, 1, 3}), {1, 2})); },
                  {0.5, 0.125, 0});
  near(at(vec({4, 0}), [](auto x) { return grad(linalg::solve_triangular(eye(2, f64), sqrt(x))[0], x); }), {0.25, 0});
}

TEST(Derivatives, AGuardedNanPassesCheckFinite) {
  near(at(vec({0, 4}), [](auto x) { return grad(sum(sqrt(x)[Slice{1}]), x); }, {.check_finite = true}), {0, 0.25});
}

}  // namespace
}  // namespace tenon::faults
