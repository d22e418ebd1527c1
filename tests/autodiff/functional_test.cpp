#include "support/check.hpp"
#include "support/noise.hpp"

#include <cmath>

namespace tenon::testing {
namespace {

namespace fn = functional;

Var cube(const Var& x) { return x * x * x; }

TEST(Functional, NestsAndTakesAnyCallable) {
  const Var x = scalar(2, f64);
  expect_values(fn::grad(cube)(x), {12});
  expect_values(fn::grad(fn::grad(cube))(x), {12});
  expect_values(fn::grad(fn::grad(fn::grad(cube)))(x), {6});
  expect_values(fn::grad(fn::grad(fn::grad(fn::grad(cube))))(x), {0});
  expect_values(fn::grad(cube)(3.0), {27});
  expect_values(fn::grad([](const auto& y) { return sin(y); })(x), {std::cos(2.0)}, 1e-14);
  const std::function<Var(const Var&)> slope = fn::grad(cube);
  expect_values(fn::grad(slope)(x), {12});

  const auto scaled = [](const Var& w, const Var& data, int power) { return data * pow(w, power); };
  const auto [value, gradient] = fn::value_and_grad(scaled)(x, x, 3);
  expect_values(value, {16});
  expect_values(gradient, {24});
}

TEST(Functional, OnlyTheArgumentVariesButAnOuterDerivativeSeesBothPaths) {
  const Var x = scalar(3, f64);
  const auto f = [&](const Var& y) { return x * y * y; };
  expect_values(fn::grad(f)(x), {18});
  expect_values(grad(f(x), x), {27});
  expect_values(grad(fn::grad(f)(x), x), {12});

  const auto g = [](const Vars& v) { return v[0] * square(v[1]); };
  expect_values(stack(fn::grad(g)({x, x})), {9, 18});
  expect_values(stack(fn::grad(g)({x, 2 * x})), {36, 36});

  // Siskind and Pearlmutter's test of perturbation confusion: d/da (a * d/db (a + b)) is 1, and not 2.
  const auto outer = [](const Var& a) { return a * fn::grad([&](const Var& b) { return a + b; })(a); };
  expect_values(fn::grad(outer)(x), {1});
  const auto forwards = [](const Var& a) { return a * fn::jvp([&](const Var& b) { return a * b; })(a, 1.0).second; };
  expect_values(fn::jvp(forwards)(x, 1.0).second, {6});
}

TEST(Functional, OneValueGivenTwiceHasTwoKinks) {
  const Var zero = scalar(0, f64);
  const auto blocks = fn::hessian([](const Vars& v) { return cos(abs(v[0])) * cos(abs(v[1])); })({zero, zero});
  expect_values(stack({blocks[0][0], blocks[0][1], blocks[1][0], blocks[1][1]}), {-1, 0, 0, -1});
}

TEST(Functional, TwoValuesWithOneFormulaHaveTwoKinks) {
  const Var zero = scalar(0, f64), one = scalar(1, f64), a = 2 * zero, b = 2 * zero;
  expect_values(stack(hvp(cos(abs(a)) + abs(a) * abs(b), {a, b}, {one, zero})), {-1, 0});
  expect_values(hvp(abs(a) * abs(b), zero, one), {8});
}

TEST(Functional, AConstantFunctionHasZeroDerivative) {
  const Var x = doubles({1, 2});
  Var other = scalar(5, f64);
  expect_values(fn::grad([](const Var&) { return 4.0; })(x), {0, 0});
  expect_values(fn::grad([&](const Var&) { return sum(x); })(x), {0, 0});
  expect_values(fn::hessian([&](const Var&) { return other; })(x), {0, 0, 0, 0});
  expect_values(fn::hvp([](const Var& y) { return sum(y); })(x, x), {0, 0});
  expect_values(fn::vjp([&](const Var&) { return other; })(x).second(1.0), {0, 0});
  expect_values(fn::grad([](const Vars& v) { return v[1]; })({x, other})[0], {0, 0});
}

TEST(Functional, ProductsAndMatricesMatchClosedForms) {
  const Var x = fed(Tensor::from<double>({1, 2}, {2}), {"n"}), v = fed(Tensor::from<double>({1, -1}, {2}), {"n"});
  const auto cost = [](const Var& y) { return sum(cube(y)) + square(sum(y)); };
  expect_values(fn::jacobian(cube)(x), {3, 0, 0, 12});
  expect_values(fn::hessian(cost)(x), {8, 2, 2, 14});
  expect_values(fn::hessian(cube)(x), {6, 0, 0, 0, 0, 0, 0, 12});
  expect_values(fn::hvp(cost)(x, v), {6, -12});
  expect_values(fn::laplacian(cost)(x), {22});
  const auto [value, tangent] = fn::jvp(cube)(x, v);
  expect_values(value, {1, 8});
  expect_values(tangent, {3, -12});
  expect_values(fn::vjp(cube)(x).second(v), {3, -12});
}

TEST(Functional, ListsOfArgumentsAndResults) {
  const Var a = scalar(2, f64), b = scalar(3, f64);
  const auto f = [](const Vars& v) { return Vars{v[0] * v[1], square(v[1])}; };
  const std::vector<Vars> blocks = fn::jacobian(f)({a, b});
  expect_values(stack({blocks[0][0], blocks[0][1], blocks[1][0], blocks[1][1]}), {3, 2, 0, 6});
  expect_values(stack(fn::jvp(f)({a, b}, {b, a}).second), {13, 12});
  const auto [values, pull_back] = fn::vjp(f)({a, b});
  expect_values(stack(pull_back({a, b})), {6, 22});
  expect_values(stack(pull_back(values)), {18, 66});  // The cotangents are held fixed, though they are f's own results.

  EXPECT_ERROR(GraphError, "1 cotangents for 2 results", fn::vjp(f)({a, b}).second({a}));
  EXPECT_ERROR(ShapeError, "the cotangent for result 1", fn::vjp(f)({a, b}).second({a, doubles({1, 2})}));
  EXPECT_ERROR(GraphError, "1 tangents for 2 values", fn::jvp(f)({a, b}, {a}));
  EXPECT_ERROR(TypeError, "with respect to floats", fn::grad(cube)(3));
  EXPECT_ERROR(ShapeError, "must be a scalar", fn::grad(cube)(doubles({1, 2})));
}

TEST(Functional, VmapMapsEveryArgumentAndResult) {
  const Var x = doubles({1, 2, 3}), y = doubles({4, 5, 6});
  expect_values(fn::vmap(fn::grad(cube))(x), {3, 12, 27});
  const auto f = [](const Var& a, const Var& b) { return square(a) * b; };
  const auto [values, slopes] = fn::vmap(fn::value_and_grad(f))(x, y);
  expect_values(values, {4, 20, 54});
  expect_values(slopes, {8, 20, 36});
  expect_values(fn::vmap([](const Vars& v) { return v[0] - v[1]; })({x, y}), {-3, -3, -3});
  expect_values(fn::grad([&](const Var& a) { return sum(fn::vmap(f)(a, x)); })(x), {2, 8, 18});
}

TEST(Functional, AValueAndItsGradientShareOneDraw) {
  const auto f = [rng = Rng(1)](const Var& y) mutable { return y * rng.normal({}, f64); };
  const auto both = fn::value_and_grad(f);
  const Var x = scalar(2, f64);
  const auto [value, slope] = both(x);
  const Numbers found =
      numbers_of(concatenate({stack({value, slope, both(x).second}), fn::vmap(fn::grad(f))(stack({x, x}))}));
  EXPECT_EQ(found[0], 2 * found[1]);
  EXPECT_NE(found[1], found[2]);
  EXPECT_NE(found[3], found[4]);
}

TEST(Functional, SharedVariablesUpdatesAndValuesThatEscape) {
  const Var w = shared(Tensor::scalar<double>(3)), seen = shared(Tensor::scalar<double>(0));
  const nn::Mode mode = nn::Mode::training(Rng(1));
  Var inside;
  const auto f = [&](const Var& y) {
    inside = w * y;
    mode.update(seen, [&](const Var& old) { return old + y; });
    return inside;
  };
  const Var slope = fn::grad(f)(w);
  const Tensors found = compile({}, {slope, inside}, {.updates = mode.updates()})();
  EXPECT_EQ(found[0].item<double>(), 3);
  EXPECT_EQ(found[1].item<double>(), 9);
  EXPECT_EQ(seen.value().item<double>(), 3);
}

TEST(Functional, InsideALoopPassesTheCheck) {
  const auto descent = [](const Vars& x) {
    const auto energy = [&](const Var& y) { return sum(cos(y * x[0])); };
    const auto step = [&](const Vars& y, const Vars&) { return Step{{y[0] - 0.1 * fn::grad(energy)(y[0])}}; };
    return scan(step, x, {}, {.length = 3}).carry;
  };
  EXPECT_NO_THROW(check_derivatives(descent, {noise({3}, 1, 1, f64)}));
}

// Helpers of the same names, as users write them.
template <class F>
auto grad(F f) {
  return [f](const Var& at) { return tenon::grad(f(at), at); };
}

TEST(Functional, AUsersOwnHelperStaysUnambiguous) {
  const Var x = scalar(2, f64);
  expect_values(grad(grad(cube))(x), {12});
  expect_values(grad(fn::grad(cube))(x), {12});
}

}  // namespace
}  // namespace tenon::testing
