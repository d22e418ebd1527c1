// Fixed points, roots and linear systems, against closed forms and against derivatives through the steps.
#include <algorithm>
#include <cmath>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using namespace solvers;

// z = tanh(w z + x), where w is small enough for that to contract.
Map layer(const Var& w, const Var& x) {
  return [=](const Vars& z) { return Vars{tanh(matmul(0.2 * w, z[0]) + x)}; };
}
Map less_itself(const Map& step) {
  return [=](const Vars& z) { return Vars{step(z)[0] - z[0]}; };
}
Vars many_times(const Map& step, const Vars& initial, const Goal& = {}) {
  return scan([&](const Vars& z, const Vars&) { return Step{step(z)}; }, initial, {}, {.length = 80}).carry;
}

// The solution, its gradient and its Hessian-vector product.
Vars with_derivatives(const Var& solution, const Vars& wrt) {
  Vars all = grad(sum(sin(solution)), wrt);
  for (const Var& product : hvp(sum(sin(solution)), wrt, wrt)) all.push_back(product);
  all.push_back(solution);
  return all;
}

TEST(Implicit, EverySolverGivesTheDerivativesOfTheSolution) {
  const Var w = fed(noise({4, 4}, 1, 1, f64), {"n", "n"}), x = fed(noise({4}, 2, 1, f64), {"n"});
  const Map step = layer(w, x);
  const Vars start{zeros_like(x)}, expected = with_derivatives(many_times(step, start)[0], {w, x});
  for (const Vars& solution : {fixed_point(step, start), fixed_point(step, start, {.solver = many_times}),
                               find_root(less_itself(step), start, {.linear_solver = direct})})
    expect_all_same(with_derivatives(solution[0], {w, x}), expected, 1e-10);
}

TEST(Implicit, PassesTheCheckToThirdOrder) {
  const Builder square_root = [](const Vars& a) {
    return fixed_point([&](const Vars& x) { return Vars{(x[0] + a[0] / x[0]) / 2}; }, a);
  };
  const Builder cube_root = [](const Vars& a) {
    return find_root([&](const Vars& x) { return Vars{pow(x[0], 3) - a[0]}; }, {ones_like(a[0])});
  };
  const Builder reciprocal = [](const Vars& a) {
    return linear_solve([&](const Vars& x) { return Vars{a[0] * x[0]}; }, {sin(a[0])});
  };
  for (const Builder& f : {square_root, cube_root, reciprocal})
    check_derivatives(f, {Tensor::from<double>({2, 9}, {2})}, {.order = 3});
}

TEST(Implicit, GoesThroughTaylorModeAndTheLaplacian) {
  const Var a = doubles({2, 9}), one = ones_like(a);
  const auto square_of = [](const Var& x) {
    return custom_lop([](const Vars& v) { return square(v[0]); },
                      [](const Vars& v, const Var&, const Var& u) { return Vars{2 * v[0] * u}; }, {x});
  };
  for (const Var& root : {fixed_point([&](const Vars& x) { return Vars{(x[0] + a / x[0]) / 2}; }, {a})[0],
                          find_root([&](const Vars& x) { return Vars{square_of(x[0]) - a}; }, {a})[0]}) {
    expect_all_same(taylor_derivatives(root, a, one, 6), taylor_derivatives(sqrt(a), a, one, 6), 1e-10);
    expect_same(laplacian(sum(square_of(sin(root))), a), laplacian(sum(square(sin(sqrt(a)))), a), 1e-10);
  }
}

TEST(Implicit, TakesUnknownsOfSeveralShapesAndDtypes) {
  const Var a = scalar(2, f64);
  const auto residual = [&](const Vars& x) { return Vars{square(x[0]) - a, cast(x[1] - x[0], f32)}; };
  const Vars root = find_root(residual, {scalar(1, f64), floats({0, 0, 0, 0}, Extents{2, 2})});
  expect_type(root[1], "f32[2, 2]");
  expect_values(root[1], Numbers(4, std::sqrt(2.0)), 1e-6);
  expect_values(grad(sum(root[1]), a), {std::sqrt(2.0)}, 1e-6);
}

TEST(Implicit, NestsAndBatches) {
  // The fourth root, as the root of a fixed point.
  const Builder fourth_root = [](const Vars& a) {
    const auto residual = [&](const Vars& y) {
      const Var root = fixed_point([&](const Vars& x) { return Vars{(x[0] + a[0] / x[0]) / 2}; }, a)[0];
      return Vars{square(y[0]) - root};
    };
    return find_root(residual, a);
  };
  const Var a = fed(Tensor::from<double>({2, 81, 1e4}, {3}), {"lanes"});
  expect_all_same(with_derivatives(vmap(fourth_root, {a})[0], {a}), with_derivatives(pow(a, 0.25), {a}), 1e-10);
}

TEST(Implicit, DifferentiatesInsideALoop) {
  // Backward Euler on y' = -k y.
  const Var k = scalar(3, f64), start = doubles({1, 2});
  const auto step = [&](const Vars& y, const Vars&) {
    return Step{find_root([&](const Vars& next) { return Vars{next[0] + 0.1 * k * next[0] - y[0]}; }, y)};
  };
  expect_all_same(with_derivatives(scan(step, {start}, {}, {.length = 5}).carry[0], {k, start}),
                  with_derivatives(start / pow(1 + 0.1 * k, 5), {k, start}), 1e-10);
}

TEST(Implicit, MemoryDoesNotGrowWithTheSteps) {
  const Var w = input("w", f64, {50, 50}), x = input("x", f64, {50});
  const auto workspace = [&](std::int64_t steps) {
    const Var z = fixed_point(layer(w, x), {x}, {.max_steps = steps, .max_linear_steps = steps})[0];
    return compile({w, x}, grad(sum(z), {w, x})).workspace_bytes({noise({50, 50}, 1, 1, f64), noise({50}, 1, 1, f64)});
  };
  EXPECT_EQ(workspace(10), workspace(1'000'000));
}

TEST(Implicit, TheSolverMayBeAKernelAndTheEquationMayHaveOnlyAnAdjoint) {
  const auto infer = [](const Vars&) { return std::vector<TensorType>{{f64, {2}}}; };
  const auto each = [](double (*f)(double)) {
    return [f](const Tensors& x, const Tensors& y) {
      std::ranges::transform(x[0].data<double>(), y[0].data<double>().begin(), f);
    };
  };
  const auto adjoint = [](const Tensors&, const Tensors& y, const Tensors& of_y, const Tensors& of_x) {
    std::ranges::transform(y[0].data<double>(), of_y[0].data<double>(), of_x[0].data<double>().begin(),
                           std::multiplies());
  };
  const MultiPrimitive logarithm("logarithm", {infer, each([](double a) { return std::log(a); })});
  const MultiPrimitive exponential(
      "exponential", {.infer = infer, .kernel = each([](double a) { return std::exp(a); }), .adjoint = adjoint});
  const Var a = doubles({2, 4});
  const Var x = find_root([&](const Vars& z) { return Vars{exponential(z)[0] - a}; }, {a},
                          {.solver = [&](const Map&, const Vars&, const Goal&) { return logarithm({a}); }})[0];
  expect_values(grad(sum(x), a), {0.5, 0.25}, 1e-14);
  EXPECT_ERROR(GraphError, "forward mode needs the rop of \"exponential\"", rop(x, a, a));
}

TEST(Implicit, DrawsOnceForAllSteps) {
  Rng rng(1);
  Var drawn;
  const auto step = [&](const Vars& x) { return Vars{x[0] / 2 + (drawn = rng.uniform({3}, f64))}; };
  const Var x = fixed_point(step, {zeros({3}, f64)})[0];
  expect_values(x / drawn, {2, 2, 2}, 1e-11);
}

TEST(Implicit, KeepsTheNaNOfAnUnchosenSideOut) {
  const Var a = doubles({-1, 1});
  const auto step = [&](const Vars& x) { return Vars{a + where(x[0] > 0, sqrt(x[0]), 0)}; };
  const Var x = fixed_point(step, {a})[0];
  const double slope = 1 / (1 - 1 / (1 + std::sqrt(5.0)));
  expect_values(grad(sum(x), a), {1, slope}, 1e-11);
  expect_values(rop(x, a, ones_like(a)), {1, slope}, 1e-11);
}

TEST(Implicit, SolvesAtAnyScale) {
  for (const double size : {1e-30, 1.0, 1e30}) {
    const Var a = scalar(size, f64), one = scalar(1, f64);
    expect_values(fixed_point([&](const Vars& x) { return Vars{x[0] / 2 + a}; }, {0 * a})[0] / a, {2}, 1e-11);
    expect_values(find_root([&](const Vars& x) { return Vars{a * (square(x[0]) - 4)}; }, {one})[0], {2}, 1e-14);
    const Var b = floats({size, 2 * size});
    const auto twice = [](const Vars& x) { return Vars{2 * x[0]}; };
    expect_values(linear_solve(twice, {b}, {.solver = conjugate_gradients})[0] / b, {0.5, 0.5}, 1e-6);
  }
  const Var one = scalar(1, f64);
  expect_values(fixed_point([](const Vars& x) { return Vars{x[0] / 2}; }, {one})[0], {0}, 1e-11);
  expect_values(find_root([](const Vars& x) { return Vars{atan(x[0])}; }, {30 * one})[0], {0}, 1e-14);
  expect_values(find_root([](const Vars& x) { return Vars{square(x[0])}; }, {0 * one})[0], {0});
  expect_values(fixed_point([](const Vars& x) { return x; }, {doubles({})})[0], {});
  expect_values(find_root([](const Vars& x) { return x; }, {doubles({})})[0], {});
}

Var root_of(const std::function<Var(const Var&)>& residual, const Var& initial, const Options& options = {}) {
  return find_root([&](const Vars& x) { return Vars{residual(x[0])}; }, {initial}, options)[0];
}

TEST(FindRoot, GivesEachEquationAndUnknownItsOwnScale) {
  const auto square_roots = [](const Var& a) {
    return root_of([&](const Var& x) { return square(x) - a; }, ones_like(a));
  };
  for (const Var& a : {floats({1e-14}), floats({1e-6, 1, 1e6}), pow(scalar(10), linspace(-6, 6, 1000))}) {
    const Var x = square_roots(a);
    expect_all_same({x / sqrt(a), 2 * grad(sum(x), a) * sqrt(a)}, {ones_like(a), ones_like(a)}, 1e-5);
  }
  EXPECT_ERROR(NumericError, "did not converge", value_of(square_roots(doubles({1e8, -1}))));
  const auto one_has_none = [](const Var& x) { return stack({1e10 * (x[0] - 1), square(x[1]) + 1}); };
  EXPECT_ERROR(NumericError, "did not converge", value_of(root_of(one_has_none, doubles({1, 3}))));
}

TEST(FindRoot, PersistsWhileManyEquationsPassAFlatPointInTurn) {
  const Var a = scalar(10, f64) * linspace(-1, 1, 5000, f64);
  expect_same(pow(root_of([&](const Var& x) { return pow(x, 3) - a; }, ones_like(a)), 3), a);
}

TEST(FindRoot, FindsASmallCorrectionFromZero) {
  const Var shift = scalar(1e-9, f64) * linspace(-1, 1, 20, f64), shares = softmax(shift);
  const Var found = root_of([&](const Var& x) { return softmax(x) - shares + mean(x) / 20; }, zeros_like(shift));
  expect_same(1e9 * found, 1e9 * shift, 1e-5);
}

// Diffusion and drift on a line, and a rotation of each pair, which has no symmetric part.
Vars diffusing(const Vars& x, const Var& drift) {
  const Var padded = pad(x[0], {{1, 1}}), left = padded[Slice{{}, -2}], right = padded[Slice{2}];
  return {2 * x[0] - left - right + drift * (right - left)};
}
Vars rotating(const Vars& x) { return {reshape(flip(reshape(x[0], {-1, 2}), 1) * doubles({1, -2}), {-1})}; }

TEST(LinearSolve, IteratesToTheDenseAnswer) {
  const Var b = noisy({300}, 1), drift = scalar(0.3, f64), none = scalar(0, f64);
  const Map symmetric = [&](const Vars& x) { return diffusing(x, none); };
  const Map drifting = [&](const Vars& x) { return diffusing(x, drift); };
  const std::vector<std::pair<Map, Solver>> cases{
      {symmetric, conjugate_gradients}, {symmetric, {}}, {drifting, {}}, {rotating, {}}};
  for (const auto& [apply, solver] : cases) {
    const Var x = linear_solve(apply, {b}, {.solver = solver})[0];
    const Var dense = linalg::solve(jacobian(apply({b})[0], b), b);
    const auto gradients = [&](const Var& y) { return grad(mean(square(y)), {b, drift}, Disconnected::zero); };
    expect_same(x, dense, 1e-7);
    expect_all_same(gradients(x), gradients(dense), 1e-7);
  }
}

TEST(LinearSolve, AllowsForTheRoundingOfALargeSolution) {
  const Var b = floats(Numbers(101, 0.3)), none = scalar(0);
  const Var x =
      linear_solve([&](const Vars& v) { return diffusing(v, none); }, {b}, {.solver = conjugate_gradients})[0];
  expect_values(x[50], {0.3 * 51 * 51 / 2}, 1e-4);
}

// Bratu's equation, -u'' = k exp(u), has no solution beyond k = 3.51. Its peak at k = 1 is known in closed form.
TEST(FindRoot, IsNotContentWithASmallResidualWhenIllConditioned) {
  const auto peak = [](double k) {
    const Var none = scalar(0), heat = scalar(k / (102 * 102));
    return amax(root_of([&](const Var& u) { return diffusing({u}, none)[0] - heat * exp(u); }, zeros({101}, f32)));
  };
  expect_values(peak(1), {0.140539}, 1e-5);
  EXPECT_ERROR(NumericError, "did not converge", value_of(peak(4)));
}

TEST(LinearSolve, ASolverThatIgnoresTheMapNeedsAnotherForTheTranspose) {
  const Var a = noisy({3, 3}, 1), b = noisy({3}, 2);
  const auto by_inverse = [](const Var& matrix) {
    return [=](const Map&, const Vars& right, const Goal&) { return Vars{matmul(linalg::inv(matrix), right[0])}; };
  };
  const auto gradient = [&](const LinearOptions& options) {
    return grad(sum(linear_solve([&](const Vars& x) { return Vars{matmul(a, x[0])}; }, {b}, options)[0]), a);
  };
  EXPECT_ERROR(NumericError, "did not converge", value_of(gradient({.solver = by_inverse(a)})));
  expect_same(gradient({.solver = by_inverse(a), .transposed_solver = by_inverse(transpose(a))}),
              grad(sum(linalg::solve(a, b)), a));
}

TEST(SolverFailure, IsAnErrorThatNamesTheCause) {
  const Var one = scalar(1, f64);
  const auto solved = [&](const auto& solve, const Map& f, const Options& options = {}) {
    return value_of(solve(f, {one}, options, Location::current())[0]);
  };
  EXPECT_ERROR(NumericError, "diverged", solved(fixed_point, [](auto& x) { return Vars{3 * x[0]}; }));
  EXPECT_ERROR(NumericError, "did not converge", solved(fixed_point, [](auto& x) { return Vars{-x[0]}; }));
  EXPECT_ERROR(NumericError, "max_steps = 3",
               solved(fixed_point, [](auto& x) { return Vars{cos(x[0])}; }, {.max_steps = 3}));
  EXPECT_ERROR(NumericError, "find_root", solved(find_root, [](auto& x) { return Vars{square(x[0]) + 1}; }));
  EXPECT_ERROR(NumericError, "find_root", solved(find_root, [](auto& x) { return Vars{nan * x[0]}; }));
  const Solver lazy = [](const Map&, const Vars& start, const Goal&) { return start; };
  EXPECT_ERROR(NumericError, "did not converge",
               solved(find_root, [](auto& x) { return Vars{x[0] - 1.001}; }, {.solver = lazy}));
  const Map singular = [](const Vars& x) { return Vars{x[0] - flip(x[0], 0)}; };
  for (const Solver& solver : {Solver(direct), Solver(conjugate_gradients), Solver(minimal_residual)})
    EXPECT_ERROR(NumericError, "linear_solve",
                 value_of(linear_solve(singular, {doubles({1, 2})}, {.solver = solver})[0]));

  // Every x is a fixed point, so none has a derivative.
  const Var zero = scalar(0, f64), x = fixed_point([&](const Vars& z) { return Vars{z[0] + zero}; }, {one})[0];
  expect_values(x, {1});
  EXPECT_ERROR(NumericError, "derivative of fixed_point", value_of(grad(x, zero)));
}

TEST(SolverFailure, MayBeNaNInItsOwnLaneOrIgnored) {
  const Var a = doubles({4, -1, 9});
  const Builder root = [](const Vars& v) {
    const auto residual = [&](const Vars& x) { return Vars{square(x[0]) - v[0]}; };
    return find_root(residual, {ones({}, f64)}, {.on_failure = OnFailure::nan});
  };
  const Var roots = vmap(root, {a})[0];
  expect_values(roots, {2, nan, 3}, 1e-14);
  expect_values(grad(sum(roots), a), {0.25, nan, 1.0 / 6}, 1e-14);
  const auto halve = [](const Vars& x) { return Vars{x[0] / 2}; };
  expect_values(fixed_point(halve, {a}, {.max_steps = 2, .on_failure = OnFailure::ignore})[0], {1, -0.25, 2.25});
}

TEST(SolverFailure, BadArgumentsAreRefused) {
  const Var x = doubles({1, 2});
  const Map same = [](const Vars& v) { return v; };
  EXPECT_ERROR(ShapeError, "value 0 of the function's result",
               fixed_point([](auto& v) { return Vars{sum(v[0])}; }, {x}));
  EXPECT_ERROR(ShapeError, "has 2 values", find_root([](auto& v) { return Vars{v[0], v[0]}; }, {x}));
  EXPECT_ERROR(TypeError, "must be a float", fixed_point(same, {integers({1})}));
  EXPECT_ERROR(ShapeError, "an unknown", fixed_point(same, {}));
  EXPECT_ERROR(Error, "tolerance", fixed_point(same, {x}, {.tolerance = -1}));
  EXPECT_ERROR(GraphError, "must be linear", linear_solve([](auto& v) { return Vars{sin(v[0])}; }, {x}));
}

TEST(Implicit, KeepsItsDerivativeInGraphText) {
  const Var a = input("a", f64, {});
  const Var root = find_root([&](const Vars& x) { return Vars{square(x[0]) - a}; }, {a})[0];
  const Graph read = parse_graph(to_text({grad(root, a)}));
  const Function curvature = compile(read.inputs, {grad(read.outputs[0], read.inputs[0])});
  EXPECT_NEAR(curvature(4.0)[0].item<double>(), -1.0 / 32, 1e-14);
}

}  // namespace
}  // namespace tenon::testing
