// Transformations, loops and branches, nested in every order.
#include "support/check.hpp"

namespace tenon::testing {
namespace {

// From a vector of three to another, by way of weights that every level captures.
using Map = std::function<Var(const Var&)>;

// Two ways to wrap a map that mean the same. The plain one has no loop, branch, vmap or custom rule.
struct Wrapper {
  std::string name;
  std::function<Var(const Map& f, const Var& x)> real, plain;
};

Var forward(const Map& f, const Var& x) { return rop(f(x), x, cos(x)); }
Var backward(const Map& f, const Var& x) { return lop(f(x), x, cos(x)); }
Var called(const Map& f, const Var& x) { return f(x); }
Builder on_lists(const Map& f) {
  return [f](const Vars& v) { return Vars{f(v[0])}; };
}

// The two lanes differ in sign, so they take different sides and numbers of steps.
Var mapped(const Map& f, const Var& x) {
  const Var lanes = vmap(on_lists(f), {stack({x, -0.7 * x})})[0];
  return lanes[0] - 0.5 * lanes[1];
}
Var mapped_by_hand(const Map& f, const Var& x) { return f(x * 1) - 0.5 * f(-0.7 * x); }

Var scanned(const Map& f, const Var& x) {
  const auto body = [&](const Vars& c, const Vars& item) { return Step{{f(sin(c[0]) + item[0])}, {c[0] * x}}; };
  const Step made = scan(body, {x}, {stack({0.5 * x, flip(x, 0)})}, {.reverse = true});
  return made.carry[0] + made.outputs[0][0];
}
Var scanned_by_hand(const Map& f, const Var& x) {
  const Var middle = f(sin(x) + flip(x, 0));
  return f(sin(middle) + 0.5 * x) + middle * x;
}

Var steps_for(const Var& x) { return where(x[0] > 0, 2, 1); }
Var looped(const Map& f, const Var& x) {
  return while_loop([&](const Vars& c) { return c[1] < steps_for(x); },
                    [&](const Vars& c) { return Vars{f(sin(c[0])), c[1] + 1}; }, {x, zeros({}, i64)}, 3)[0];
}
Var looped_by_hand(const Map& f, const Var& x) {
  const Var once = f(sin(x));
  return where(steps_for(x) == 2, f(sin(once)), once);
}

Var branched(const Map& f, const Var& x) {
  return cond(x[0] > 0, [&] { return Vars{f(x)}; }, [&] { return Vars{x * f(0.5 * x)}; })[0];
}
Var branched_by_hand(const Map& f, const Var& x) { return where(x[0] > 0, f(x), x * f(0.5 * x)); }

Var recomputed(const Map& f, const Var& x) { return recompute(on_lists(f), {x})[0]; }

Var with_own_rule(const Map& f, const Var& x) {
  return custom_rop([&](const Vars& v) { return f(v[0]); },
                    [&](const Vars& v, const Var&, const Vars& dv) { return rop(f(v[0]), v[0], dv[0]); }, {x});
}

std::vector<Wrapper> wrappers() {
  return {{"rop", forward, forward},
          {"lop", backward, backward},
          {"vmap", mapped, mapped_by_hand},
          {"scan", scanned, scanned_by_hand},
          {"while_loop", looped, looped_by_hand},
          {"cond", branched, branched_by_hand},
          {"recompute", recomputed, called},
          {"custom_rop", with_own_rule, called}};
}

// The outermost comes first. The gradient with respect to the weights adds one more level.
void check_nesting(const std::vector<Wrapper>& levels) {
  const Var x = doubles({0.6, -0.3, 0.8}), weights = noisy({3, 3}, 1);
  Map real = [&](const Var& v) { return tanh(dot(weights, v)) * v; }, plain = real;
  std::string title = "f";
  for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
    real = std::bind_front(level->real, real);
    plain = std::bind_front(level->plain, plain);
    title.insert(0, level->name + " of ");
  }
  SCOPED_TRACE(title);
  const auto with_gradients = [&](const Var& y) {
    Vars all = grad(sum(sin(y)), {x, weights});
    all.push_back(y);
    return all;
  };
  EXPECT_NO_THROW(expect_all_same(with_gradients(real(x)), with_gradients(plain(x)), 1e-9));
}

class Nesting : public ::testing::TestWithParam<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(, Nesting, ::testing::Range(std::size_t{0}, wrappers().size()),
                         [](const auto& outermost) { return wrappers()[outermost.param].name; });

TEST_P(Nesting, AroundAnyTwoOthersMeansWhatThePlainGraphMeans) {
  for (const Wrapper& middle : wrappers())
    for (const Wrapper& inner : wrappers()) check_nesting({wrappers()[GetParam()], middle, inner});
}

TEST_P(Nesting, HasDerivativesThatMatchFiniteDifferencesToThirdOrder) {
  const auto f = [](const Vars& v) {
    return Vars{wrappers()[GetParam()].real([&](const Var& x) { return tanh(x * v[1]); }, v[0])};
  };
  EXPECT_NO_THROW(check_derivatives(f, reference_values_of({doubles({0.6, -0.3, 0.8}), noisy({3}, 1)}), {.order = 3}));
}

TEST_P(Nesting, GivesTheSameJacobianHessianAndLaplacian) {
  const Var x = doubles({0.6, -0.3, 0.8}), v = noisy({3}, 1);
  const Wrapper outer = wrappers()[GetParam()];
  for (const Wrapper& inner : wrappers()) {
    SCOPED_TRACE(inner.name);
    const Map core = [](const Var& u) { return sin(u) * sum(u); };
    const Var y = outer.real(std::bind_front(inner.real, core), x);
    const Var plain = outer.plain(std::bind_front(inner.plain, core), x);
    Vars rows, second_rows;
    for (const int i : {0, 1, 2}) {
      rows.push_back(grad(plain[i], x));
      second_rows.push_back(grad(grad(sum(plain), x)[i], x));
    }
    const Var first = stack(rows), second = stack(second_rows);
    expect_all_same({jacobian(y, x), hessian(sum(y), x), hvp(sum(y), x, v), sum(laplacian(y, x)),
                     gauss_newton_vp(sum(square(y)) / 2, y, {x}, {v})[0]},
                    {first, second, dot(second, v), trace(second), dot(dot(first, v), first)}, 1e-9);
  }
}

TEST(Loops, CarryValuesOfMixedKinds) {
  const auto f = [](const Vars& v) {
    // The carries swap, one is an integer, one is never read, and one gains a tangent only after two steps.
    const auto body = [&](const Vars& c, const Vars& item) {
      return Step{{c[1], c[0] * item[0], c[2] + 1, v[0], sin(c[4]) + c[0] * c[2]},
                  {item[0], v[0], c[2], ones({}, f64)}};
    };
    const Step made = scan(body, {ones({}, f64), v[0], zeros({}, i32), v[0], zeros({}, f64)}, {v[1], v[1] > 0});
    Vars all = made.carry;
    all.insert(all.end(), made.outputs.begin(), made.outputs.end());
    return all;
  };
  EXPECT_NO_THROW(check_derivatives(f, reference_values_of({noisy({}, 1), noisy({4}, 2)})));
}

TEST(Loops, AWhileLoopEndsAtMaxSteps) {
  const Var x = scalar(3);
  const auto power = [&](double limit, int max_steps) {
    return while_loop([&](const Vars& c) { return c[0] < limit; }, [&](const Vars& c) { return Vars{c[0] * x}; },
                      {ones({})}, max_steps)[0];
  };
  const Var powers = stack({power(20, 100), power(inf, 4), power(0, 5), power(20, 0)});
  expect_values(powers, {27, 81, 1, 1});
  expect_values(jacobian(powers, x), {27, 108, 0, 0});
  expect_values(hessian(sum(powers), x), {18 + 108});
}

TEST(Loops, ForwardModeKeepsNoHistory) {
  const Var x = input("x", f64, {});
  const Var root = while_loop([&](const Vars& c) { return abs(square(c[0]) - x) > 1e-13; },
                              [&](const Vars& c) { return Vars{(c[0] + x / c[0]) / 2}; }, {x}, 1'000'000'000'000)[0];
  EXPECT_NEAR(compile({x}, {rop(root, x, ones_like(x))})(4.0)[0].item<double>(), 0.25, 1e-12);
}

TEST(Loops, WorkThatCanFailStaysInside) {
  const Var table = floats({1, 2}), bad = scalar(9, i64);
  const auto never = [&](const Vars&) { return bad < 2; };
  const Var skipped = cond(never({}), [&] { return Vars{table[bad]}; }, [&] { return Vars{table[0]}; })[0];
  const Var unrun = while_loop(never, [&](const Vars& c) { return Vars{c[0] * table[bad]}; }, {table[0]}, 5)[0];
  const Var no_items = fed(Tensor::zeros({0}), {"n"});
  const Var empty =
      scan([&](const Vars& c, const Vars&) { return Step{{c[0] * table[bad]}}; }, {table[0]}, {no_items}).carry[0];
  for (const Var& y : {skipped, unrun, empty}) {
    expect_values(y, {1});
    expect_values(grad(y, table), {1, 0});
  }
}

TEST(Loops, ABodyMayDifferentiateWithRespectToWhatItCaptured) {
  const Var w = doubles({1, 2}), inner = exp(w), outer = square(inner), x = noisy({3, 2}, 1);
  const auto slope = [&](const Var& row) { return grad(sum(outer * row * w), w); };
  const Var expected = stack({slope(x[0]), slope(x[1]), slope(x[2])});
  expect_same(scan([&](const Vars&, const Vars& row) { return Step{{}, {slope(row[0])}}; }, {}, {x}).outputs[0],
              expected);
  expect_same(vmap(on_lists(slope), {x})[0], expected);
  expect_same(cond(w[0] > 0, [&] { return Vars{slope(x[1])}; }, [&] { return Vars{w}; })[0], expected[1]);
  const Var through = cond(w[0] > 0, [&] { return Vars{outer * inner}; }, [&] { return Vars{w}; })[0];
  expect_same(grad(sum(through), inner), 3 * outer);
}

}  // namespace
}  // namespace tenon::testing
