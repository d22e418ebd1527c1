// Each derivative tool against a known answer, and rules that come from the user.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

TEST(Derivatives, OfAQuadraticAreItsMatrix) {
  const Var a = noisy({3, 3}, 1), x = noisy({3}, 2), v = noisy({3}, 3), y = dot(a, x), both = a + transpose(a);
  const Var cost = dot(x, y);
  expect_all_same({rop(y, x, v), lop(y, x, v), jacobian(y, x)}, {dot(a, v), dot(v, a), a});
  expect_all_same({grad(cost, x), hvp(cost, x, v), hessian(cost, x)}, {dot(both, x), dot(both, v), both});
  expect_same(jacobian(y, a), einsum("ij,k->ijk", {eye(3, f64), x}));
  expect_same(jacobian(a * x[0], x), a[{ellipsis, newaxis}] * eye(3, f64)[0]);
  expect_all_same({hvp(sum(y), x, v), hessian(sum(y), x), laplacian(y, x)}, {0 * x, 0 * a, 0 * x});
}

TEST(Derivatives, TakeAnyVarAsWrt) {
  const Var x = scalar(3), inner = square(x), twin = square(x), cost = inner * x + 10 * twin;
  expect_values(stack(grad(cost, {x, inner, twin, cost, x})), {87, 3, 10, 1, 87});
  expect_values(rop(cost, {x, inner}, {ones_like(x), 100 * ones_like(x)}), {387});
  const Var w = shared(Tensor::scalar<float>(2)), c = constant(Tensor::scalar<float>(5)), z = zeros({});
  expect_values(stack(grad(w * c * exp(z), {w, c, z})), {5, 2, 10});
}

TEST(Derivatives, StopGradientHoldsAtEveryOrder) {
  const Var x = scalar(3), y = square(x) * stop_gradient(x);
  expect_values(stack({y, grad(y, x), hessian(y, x), rop(y, x, ones_like(x))}), {27, 18, 6, 18});
  expect_values(grad(stop_gradient(x), x), {0});
}

TEST(Derivatives, GaussNewtonLeavesOutTheCurvatureOfTheModel) {
  const Var w = noisy({3, 4}, 1), v = noisy({3, 4}, 2), logits = tanh(dot(noisy({3}, 3), w));
  const Var cost = nn::cross_entropy(logits, scalar(1, i64)), p = softmax(logits), j = jacobian(logits, w);
  const Var curvature = eye(4, f64) * p - outer(p, p);
  expect_same(gauss_newton_vp(cost, logits, {w}, {v})[0], einsum("aij,ab,bkl,kl->ij", {j, curvature, j, v}));
}

TEST(Derivatives, TheLaplacianTakesABatchOfPoints) {
  const Var points = noisy({5, 2}, 1), x = points[{ellipsis, 0}], y = points[{ellipsis, 1}];
  const Var harmonic = exp(x) * sin(y), bowl = square(square(x)) + x * square(y);
  const Var expected = stack({zeros_like(x), 12 * square(x) + 2 * x}, 1);
  expect_same(laplacian(stack({harmonic, bowl}, 1), points), expected);
  expect_same(laplacian(stack({harmonic, bowl}, 1), points, {.batch_axes = 1}), expected);
  expect_same(laplacian(laplacian(bowl, points, {.batch_axes = 1}), points, {.batch_axes = 1}), 24 * ones_like(x));
}

TEST(Derivatives, PerExampleGradientsMatchALoop) {
  const Var w = shared(noise({3, 4}, 1, 1, f64)), b = noisy({4}, 2), x = noisy({2, 3}, 3), label = integers({3, 0});
  const auto cost = [&](const Vars& example) { return nn::cross_entropy(dot(example[0], w) + b, example[1]); };
  const Vars first = grad(cost({x[0], label[0]}), {w, b}), second = grad(cost({x[1], label[1]}), {w, b});
  expect_all_same(per_example_grad(cost, {w, b}, {x, label}),
                  {stack({first[0], second[0]}), stack({first[1], second[1]})});
}

TEST(Vmap, MapsItsArgumentsAndNotWhatItCaptures) {
  const Var x = floats({1, 2, 3});
  const Vars y = vmap([&](const Vars& v) { return Vars{v[0] * x, v[1], sum(x)}; }, {x, x});
  expect_all_same(y, {outer(x, x), x, 6 * ones({3})});
}

TEST(Replace, SwapsAllAtOnceAndReachesIntoBodies) {
  const Var a = scalar(2), b = scalar(5), inner = a * b;
  expect_values(replace({a - b}, {{a, b}, {b, a}})[0], {3});
  expect_values(replace({inner + a}, {{inner, inner + 1}})[0], {13});
  const Var power = scan([&](const Vars& c, const Vars&) { return Step{{c[0] * a}}; }, {a}, {}, {.length = 2}).carry[0];
  expect_values(stack(replace({power, grad(power, a)}, {{a, b}})), {125, 75});
  expect_values(grad(replace({power}, {{a, 2 * b}})[0], b), {600});
}

// ---- Recompute ----

std::int64_t workspace_of_gradient(const Var& x, const Var& y) {
  return compile({x}, {grad(sum(square(y)), x)}).workspace_bytes({Tensor::zeros({64, 64})});
}

Vars eight_layers(const Vars& v) {
  Var y = v[0];
  for (int layer = 0; layer < 8; ++layer) y = tanh(matmul(y, y));
  return {y};
}

TEST(Recompute, ShrinksTheWorkspaceOfADeepNetwork) {
  const Var x = input("x", f32, {64, 64});
  Vars plain{x}, lean{x};
  for (int block = 0; block < 8; ++block) {
    plain = eight_layers(plain);
    lean = recompute(eight_layers, lean);
  }
  EXPECT_LT(2 * workspace_of_gradient(x, lean[0]), workspace_of_gradient(x, plain[0]));
}

Builder repeated(const Builder& f, int count) {
  return [=](const Vars& v) {
    return scan([&](const Vars& c, const Vars&) { return Step{f(c)}; }, v, {}, {.length = count}).carry;
  };
}
Builder lean(const Builder& f) {
  return [=](const Vars& v) { return recompute(f, v); };
}

TEST(Recompute, ShrinksTheWorkspaceOfALoop) {
  const Var x = input("x", f32, {64, 64});
  const auto workspace = [&](const Builder& f) { return workspace_of_gradient(x, f({x})[0]); };
  EXPECT_LT(3 * workspace(repeated(lean(eight_layers), 100)), workspace(repeated(eight_layers, 100)));
  const Builder layer = [](const Vars& v) { return Vars{tanh(matmul(v[0], v[0]))}; };
  EXPECT_LT(5 * workspace(repeated(lean(repeated(layer, 30)), 30)), workspace(repeated(layer, 900)));
}

// ---- The user's rules ----

TensorType like_first(const Vars& x) { return {x[0].dtype(), x[0].shape()}; }

TEST(CustomRop, ReplacesTheDerivativeInBothModes) {
  const Var x = floats({0.4, 1.6}), scale = scalar(2);
  const auto straight_through = [&](const Vars& v) {
    return Vars{custom_rop([&](const Vars& u) { return round(u[0]) * scale; },
                           [&](const Vars&, const Var&, const Vars& du) { return du[0] * scale; }, v)};
  };
  for (const Var& y : {straight_through({x})[0], vmap(straight_through, {x})[0]}) {
    expect_values(y, {0, 4});
    expect_values(rop(y, x, x), {0.8, 3.2});
    expect_values(grad(sum(y), x), {2, 2});
    expect_values(grad(sum(y), scale), {2});
    expect_values(grad(sum(grad(sum(y), x)), scale), {2});
  }
}

// The root is found by iteration, and differentiated from its equation alone.
TEST(CustomRop, MayUseItsOwnResultAtEveryOrder) {
  const auto newton = [](const Vars& v) {
    return repeated([&](const Vars& c) { return Vars{(c[0] + v[0] / c[0]) / 2}; }, 20)(v)[0];
  };
  const auto root = [&](const Vars& v) {
    return Vars{custom_rop(newton, [](const Vars&, const Var& y, const Vars& dv) { return dv[0] / (2 * y); }, v)};
  };
  EXPECT_NO_THROW(check_derivatives(root, {Tensor::from<double>({2, 9}, {2})}, {.order = 3}));
}

TEST(CustomRop, HasMixedDerivativesWithWhatItCaptures) {
  const auto f = [](const Vars& v) {
    const auto rule = [&](const Vars&, const Var& y, const Vars& dx) { return y * v[1] * dx[0]; };
    return Vars{custom_rop([&](const Vars& x) { return exp(x[0] * v[1]); }, rule, {v[0]})};
  };
  EXPECT_NO_THROW(check_derivatives(f, {noise({2}, 1), noise({2}, 2)}, {.order = 3}));
}

// The tangent of x^4, from a loop and a branch that each give a value too.
Var tangent_of_fourth_power(const Vars& x, const Var&, const Vars& dx) {
  const auto step = [&](const Vars& c, const Vars&) {
    const auto onwards = [&] { return Vars{c[0] * x[0], c[1] * x[0] + c[0] * dx[0]}; };
    return Step{cond(sum(c[0]) < inf, onwards, [&] { return c; })};
  };
  const Vars cube = scan(step, {x[0], dx[0]}, {}, {.length = 2}).carry;
  return cube[1] * x[0] + cube[0] * dx[0];
}

TEST(CustomRop, MayGetValuesAndTangentsFromOneLoop) {
  const auto kernel = [](const Tensors& x, const Tensor& y) { y.data<double>()[0] = std::pow(x[0].item<double>(), 4); };
  const Primitive fourth_power("fourth_power", {like_first, kernel, tangent_of_fourth_power});
  const Builder as_primitive = [&](const Vars& x) { return Vars{fourth_power(x)}; };
  const Builder as_rule = [](const Vars& x) {
    return Vars{custom_rop([](const Vars& v) { return pow(v[0], 4); }, tangent_of_fourth_power, x)};
  };
  for (const Builder& f : {as_primitive, as_rule})
    EXPECT_NO_THROW(check_derivatives([&](const Vars& x) { return vmap(f, x); }, {noise({2}, 1)}));
}

Var exp_with_rule(const Vars& x, const std::function<Var(const Var& y, const Var& dx)>& rule) {
  return custom_rop([](const Vars& v) { return exp(v[0]); },
                    [&](const Vars&, const Var& y, const Vars& dv) { return rule(y, dv[0]); }, x);
}

TEST(CustomRop, MustBeLinearAndOfTheRightType) {
  const Var x = floats({1, 2});
  EXPECT_ERROR(GraphError, "linear", grad(sum(exp_with_rule({x}, [](auto&, auto& dx) { return sin(dx); })), x));
  EXPECT_ERROR(GraphError, "linear", grad(sum(exp_with_rule({x}, [](auto&, auto& dx) { return dx * dx; })), x));
  EXPECT_ERROR(ShapeError, "R-op", exp_with_rule({x}, [](auto&, auto& dx) { return sum(dx); }));
}

TEST(CheckDerivatives, CatchesAWrongRule) {
  const Tensors at{noise({3}, 1)};
  const Builder right = [](const Vars& x) { return Vars{exp_with_rule(x, [](auto& y, auto& dx) { return y * dx; })}; };
  const Builder slightly_off = [](const Vars& x) {
    return Vars{exp_with_rule(x, [](auto& y, auto& dx) { return 1.001 * y * dx; })};
  };
  const Builder first_order_only = [](const Vars& x) {
    return Vars{exp_with_rule(x, [](auto& y, auto& dx) { return stop_gradient(y) * dx; })};
  };
  const Builder not_a_number = [](const Vars& x) {
    return Vars{exp_with_rule(x, [](auto&, auto& dx) { return nan * dx; })};
  };
  const Builder tiny_and_wrong = [&](const Vars& x) { return Vars{1e-12 * slightly_off(x)[0]}; };
  EXPECT_NO_THROW(check_derivatives(right, at));
  EXPECT_NO_THROW(check_derivatives(first_order_only, at, {.order = 1}));
  for (const Builder& wrong : {slightly_off, first_order_only, not_a_number, tiny_and_wrong})
    EXPECT_ERROR(NumericError, "check_derivatives", check_derivatives(wrong, at));
}

TEST(CheckDerivatives, PassesIntegersOnAndLeavesStateAlone) {
  Rng rng(1);
  const Var w = shared(noise({3}, 1, 1, f64));
  const auto f = [&](const Vars& x) { return Vars{sin(x[0] * w * rng.uniform({3}))[x[1]], x[1], sum(x[0]), w}; };
  const Numbers before = rng.state().value().to_vector<double>();
  EXPECT_NO_THROW(check_derivatives(f, {noise({3}, 2), labels({5}, 3, 3)}));
  EXPECT_EQ(rng.state().value().to_vector<double>(), before);
}

TEST(UserPrimitive, GetsEveryTransformationFromItsRop) {
  const Primitive hypotenuse(
      "hypot", {.infer = like_first,
                .kernel =
                    [](const Tensors& x, const Tensor& y) {
                      std::ranges::transform(x[0].data<double>(), x[1].data<double>(), y.data<double>().begin(),
                                             [](double a, double b) { return std::hypot(a, b); });
                    },
                .rop = [](const Vars& x, const Var& y, const Vars& dx) { return (x[0] * dx[0] + x[1] * dx[1]) / y; }});
  const Var a = fed(noise({3, 2}, 1, 1, f64).transpose(), {"rows", 3}), b = noisy({3}, 2);
  const Var y = vmap([&](const Vars& row) { return Vars{hypotenuse({row[0], b})}; }, {a})[0];
  const Var plain = sqrt(square(a) + square(b));
  expect_all_same({y, jacobian(y, a), hessian(sum(y), b)}, {plain, jacobian(plain, a), hessian(sum(plain), b)});
  EXPECT_NO_THROW(check_derivatives([&](const Vars& x) { return Vars{hypotenuse(x)}; }, {noise({2}, 1), noise({2}, 2)},
                                    {.order = 3}));
}

// Running sums of a vector: linear, so that its R-op is itself.
struct RunningSum {
  using Transpose = decltype(PrimitiveRules::transpose);
  explicit RunningSum(Transpose transpose)
      : op("running_sum", {.infer = like_first,
                           .kernel =
                               [this](const Tensors& x, const Tensor& y) {
                                 ++runs;
                                 const auto terms = x[0].data<double>();
                                 std::partial_sum(terms.begin(), terms.end(), y.data<double>().begin());
                               },
                           .rop = [this](const Vars&, const Var&, const Vars& dx) { return op(dx); },
                           .transpose = std::move(transpose)}) {}
  int runs = 0;
  Primitive op;
};

TEST(UserPrimitive, ThatIsLinearNeedsATransposeOnlyForSpeed) {
  RunningSum probed({}), direct([](const Vars&, std::size_t, const Var& u) { return cumsum(u, 0, {.reverse = true}); });
  const Var x = noisy({6}, 1), u = noisy({6}, 2);
  for (const RunningSum* sums : {&probed, &direct}) expect_same(lop(sums->op({x}), x, u), lop(cumsum(x, 0), x, u));
  EXPECT_EQ(probed.runs, 6);
  EXPECT_EQ(direct.runs, 0);
  for (const RunningSum* sums : {&probed, &direct}) {
    expect_same(hessian(sum(sin(sums->op({x}))), x), hessian(sum(sin(cumsum(x, 0))), x));
    EXPECT_NO_THROW(
        check_derivatives([&](const Vars& v) { return Vars{sin(sums->op(v))}; }, {noise({4}, 1)}, {.order = 3}));
  }
  RunningSum mistaken([](const Vars&, std::size_t, const Var& cotangent) { return cumsum(cotangent, 0); });
  EXPECT_ERROR(NumericError, "the gradient of result 0",
               check_derivatives([&](const Vars& v) { return Vars{mistaken.op(v)}; }, {noise({4}, 1)}));
}

TEST(UserPrimitive, IsNotTakenForTheBuiltInOpOfItsName) {
  const auto triple = [](const Tensors& x, const Tensor& y) { y.data<double>()[0] = 3 * x[0].item<double>(); };
  const auto tangent = [](const Vars&, const Var&, const Vars& dx) { return 3 * dx[0]; };
  const Var x = scalar(2, f64);
  for (const char* name : {"sum", "log", "exp", "negative", "reshape", "cast", "stop_gradient", "custom_rop"}) {
    const Primitive own(name, {like_first, triple, tangent});
    const Var y = own({own({1 + x})}) - 1;
    expect_values(stack({y, grad(y, x), -own({-x}), log(own({x}))}), {26, 9, 6, 1.791759469228055}, 1e-15);
  }
}

TEST(UserPrimitive, PassesOnWhatItsRulesThrow) {
  const auto refuse = [](const Tensors&, const Tensor&) { throw std::domain_error("not today"); };
  const auto wrong_shape = [](const Vars&, const Var&, const Vars& dx) { return sum(dx[0]); };
  const Var x = floats({1, 2}), y = Primitive("moody", {like_first, refuse, wrong_shape})({x});
  EXPECT_EQ(y.op_name(), "moody");
  EXPECT_ERROR(std::domain_error, "not today", value_of(y));
  EXPECT_ERROR(ShapeError, "the R-op of \"moody\"", rop(y, x, x));
  EXPECT_ERROR(GraphError, "needs all of", Primitive("partial", {like_first, refuse, {}}));
}

}  // namespace
}  // namespace tenon::testing
