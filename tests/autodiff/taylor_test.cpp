// Taylor mode and the Laplacian, against closed forms and against nested R-ops.
#include <algorithm>
#include <cmath>
#include <sstream>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using Map = std::function<Var(const Var&)>;
struct Case {
  std::string name;
  Map f;
};

Vars nested_rops(const Var& f, const Var& x, const Var& direction, int order) {
  Vars all{f};
  for (int n = 0; n < order; ++n) all.push_back(rop(all.back(), x, direction, Disconnected::zero));
  return all;
}

Var laplacian_by_lanes(const Var& f, const Var& x) {
  const auto along = [&](const Vars& axis) { return Vars{nested_rops(f, x, axis[0], 2)[2]}; };
  return sum(vmap(along, {eye(x.dim(0), x.dtype())})[0], 0);
}

// For a function of a vector.
void expect_as_nested(const Map& f, const Var& x, int order) {
  const Var y = f(x), direction = noisy({x.dim(0).known().value_or(0)}, 7);
  Vars found = taylor_derivatives(y, x, direction, order), expected = nested_rops(y, x, direction, order);
  found.push_back(laplacian(y, x));
  expected.push_back(laplacian_by_lanes(y, x));
  expect_all_same(found, expected, 1e-9);
}

void expect_all_as_nested(const std::vector<Case>& cases, const Var& x, int order) {
  for (const auto& [name, f] : cases) {
    SCOPED_TRACE(name);
    expect_as_nested(f, x, order);
  }
}

Var series_at(const Map& f, double point, int order) {
  const Var x = scalar(point, f64);
  return stack(taylor_derivatives(f(x), x, ones_like(x), order));
}

Var weights(const Extents& shape, int seed) { return constant(noise(shape, seed, 1, f64)); }
Var matrix_of(const Var& x) { return sin(outer(x, weights({3}, 2)) + weights({3, 3}, 3)) + 3 * eye(3, f64); }

Var recurrent(const Var& x) {
  const auto step = [&](const Vars& c, const Vars& item) {
    return Step{{tanh(dot(weights({3, 3}, 1), c[0]) + item[0] * x), c[1] + 1, c[0]}, {c[2] * c[0], c[1]}};
  };
  const Step made = scan(step, {zeros({3}, f64), zeros({}, i32), ones({3}, f64)}, {sin(x)}, {.reverse = true});
  return made.carry[0] * sum(made.outputs[0] * made.outputs[1], 0);
}

Var root_by_newton(const Var& a) {
  return while_loop([&](const Vars& c) { return amax(abs(square(c[0]) - a)) > 1e-13; },
                    [&](const Vars& c) { return Vars{(c[0] + a / c[0]) / 2}; }, {a}, 50)[0];
}

// The y of y = x + sin(y) / 4. Its rule runs a loop on the result, as that of a solver does.
Var implicit(const Var& x) {
  const auto iterated = [](const Var& start, const Map& step) {
    return scan([&](const Vars& c, const Vars&) { return Step{{step(c[0])}}; }, {start}, {}, {.length = 30}).carry[0];
  };
  return custom_rop([&](const Vars& v) { return iterated(v[0], [&](const Var& y) { return v[0] + sin(y) / 4; }); },
                    [&](const Vars&, const Var& y, const Vars& dx) {
                      return iterated(dx[0], [&](const Var& dy) { return dx[0] + dy * cos(y) / 4; });
                    },
                    {x});
}

// A cumulative sum and an exponential, with kernels of their own.
Var by_own_kernels(const Var& x) {
  const auto same_type = [](const Vars& v) { return TensorType{v[0].dtype(), v[0].shape()}; };
  const auto exp_kernel = [](const Tensors& in, const Tensor& out) {
    std::ranges::transform(in[0].data<double>(), out.data<double>().begin(), [](double a) { return std::exp(a); });
  };
  const auto sum_kernel = [](const Tensors& in, const Tensor& out) {
    double total = 0;
    std::ranges::transform(in[0].data<double>(), out.data<double>().begin(), [&](double a) { return total += a; });
  };
  static const Primitive own_exp(
      "own_exp", {same_type, exp_kernel, [](const Vars&, const Var& y, const Vars& dx) { return y * dx[0]; }});
  static const Primitive own_sum(
      "own_sum", {same_type, sum_kernel, [](const Vars&, const Var&, const Vars& dx) { return own_sum({dx[0]}); }});
  return own_exp({own_sum({sin(x)})});
}

std::vector<Case> with_bodies() {
  return {
      {"scan", recurrent},
      {"while_loop", [](const Var& x) { return root_by_newton(2 + sin(x)); }},
      {"cond",
       [](const Var& x) {
         const Vars y =
             cond(x[0] > 0, [&] { return Vars{exp(x * x), zeros_like(x)}; }, [&] { return Vars{x, sin(x)}; });
         return y[0] * cos(y[1]);
       }},
      {"recompute", [](const Var& x) { return recompute([](const Vars& v) { return Vars{tan(v[0])}; }, {x * x})[0]; }},
      {"a branch in a loop in a loop",
       [](const Var& x) {
         const auto inner = [&](const Vars& c, const Vars& item) {
           return Step{cond(item[0] > 0, [&] { return Vars{sin(c[0] * item[0])}; }, [&] { return c; })};
         };
         const auto outer = [&](const Vars& c, const Vars&) { return scan(inner, c, {x}); };
         return scan(outer, {x}, {}, {.length = 2}).carry[0];
       }},
      {"no steps",
       [](const Var& x) {
         const auto step = [&](const Vars& c, const Vars&) { return Step{{c[0] * x}}; };
         return scan(step, {sin(x)}, {}, {.length = 0}).carry[0];
       }},
      {"lanes that disagree",
       [](const Var& x) { return vmap([](const Vars& v) { return Vars{root_by_newton(exp(3 * v[0]))}; }, {x})[0]; }},
      {"the gradient of a loop", [](const Var& x) { return grad(sum(root_by_newton(2 + x)), x); }},
      {"a rule with a loop", [](const Var& x) { return implicit(sin(x)); }},
      {"primitives", by_own_kernels}};
}

TEST(Taylor, GivesKnownSeries) {
  // The Bell numbers, the tangent numbers, and the Fibonacci numbers times n factorial.
  expect_values(series_at([](const Var& x) { return exp(exp(x) - 1); }, 0, 12),
                {1, 1, 2, 5, 15, 52, 203, 877, 4140, 21147, 115975, 678570, 4213597}, 1e-14);
  expect_values(series_at([](const Var& x) { return tanh(x); }, 0, 11),
                {0, 1, 0, -2, 0, 16, 0, -272, 0, 7936, 0, -353792});
  expect_values(series_at([](const Var& x) { return 1 / (1 - x - x * x); }, 0, 8),
                {1, 1, 4, 18, 120, 960, 9360, 105840, 1370880}, 1e-14);
}

TEST(Taylor, KeepsItsDigitsAtHighOrders) {
  const int order = 40;
  Numbers waves, powers{std::pow(3.0, -1.5)};
  for (int n = 0; n <= order; ++n) waves.push_back(std::pow(2, n) * std::exp(0.6));
  for (int n = 0; n < order; ++n) powers.push_back(powers.back() * (-1.5 - n) / 3);
  expect_values(series_at([](const Var& x) { return exp(x) * exp(x); }, 0.3, order), waves, 1e-13);
  expect_values(series_at([](const Var& x) { return pow(x, -1.5); }, 3, order), powers, 1e-11);
  // No coefficient is divided by 40 factorial, which an f32 cannot hold.
  const Var x = scalar(0.3, f32);
  expect_values(stack(taylor_derivatives(exp(x) * exp(x), x, ones_like(x), order)), waves, 1e-5);
}

TEST(Taylor, PowersAreRightAtZero) {
  expect_values(series_at([](const Var& x) { return pow(x, 3); }, 0, 5), {0, 0, 0, 6, 0, 0});
  expect_values(series_at([](const Var& x) { return pow(x, 0) + pow(x, 1); }, 0, 3), {1, 1, 0, 0});
  expect_values(series_at([](const Var& x) { return pow(sin(x), scalar(3, f64)); }, 0, 5), {0, 0, 0, 6, 0, -60});
  expect_values(series_at([](const Var& x) { return pow(x, 2.5); }, 0, 4), {0, 0, 0, inf, -inf});
}

TEST(Taylor, AgreesWithNestedRopsOnScalarFunctions) {
  std::vector<Case> cases;
  using Unary = Var (*)(Operand);
  for (const Unary f : std::initializer_list<Unary>{
           abs,  floor, square, sqrt, rsqrt,    exp,   expm1,  log,     log1p, log2,   sin,     cos,
           tan,  asin,  acos,   atan, sinh,     cosh,  tanh,   erf,     erfc,  lgamma, sigmoid, softplus,
           relu, gelu,  silu,   ndtr, log_ndtr, ndtri, erfinv, digamma, asinh, atanh})
    cases.push_back({std::string(f(scalar(1)).op_name()), [f](const Var& x) { return f(0.5 + sin(x) / 3); }});
  using Binary = Var (*)(Operand, Operand);
  for (const Binary f : std::initializer_list<Binary>{operator*, operator/, pow, atan2, logaddexp, maximum, mod})
    cases.push_back(
        {std::string(f(scalar(1), scalar(1)).op_name()), [f](const Var& x) { return f(exp(x), 2 + sin(x[0] * x)); }});
  cases.push_back({"literal powers", [](const Var& x) { return pow(2 + sin(x), 2.5) + pow(cos(x), -2) + pow(3, x); }});
  cases.push_back({"terms that cancel", [](const Var& x) { return sin(x - x + x) * (x + x) - -x; }});
  expect_all_as_nested(cases, doubles({0.6, -0.3, 0.8}), 5);
}

TEST(Taylor, AgreesWithNestedRopsOnOtherOps) {
  const auto image = [](const Var& x) { return expand_dims(matrix_of(x), {0, 1}); };
  expect_all_as_nested(
      {{"products", [](const Var& x) { return dot(matmul(matrix_of(x), matrix_of(x)), x); }},
       {"convolution", [&](const Var& x) { return conv2d(image(x), image(x * x), {.padding = {1, 1}}); }},
       {"pool", [&](const Var& x) { return max_pool2d(image(x), 2) * amax(x * x); }},
       {"softmax", [](const Var& x) { return softmax(sin(x)) * log_softmax(x * x) + logsumexp(x); }},
       {"running", [](const Var& x) { return cumprod(sin(x), 0) * logcumsumexp(x, 0) + prod(x) + cummax(x * x, 0); }},
       {"norms", [](const Var& x) { return exp(-l2_norm(x)) * nn::layer_norm(sin(x)) + stddev(x); }},
       {"attention", [&](const Var& x) { return nn::attention(image(x), image(-x), image(x)); }},
       {"indexing",
        [](const Var& x) { return sin(set_at(sort(x * x), {1}, x[2]) * pad(x, {{1, 0}}, 2)[Slice{0, 3}]); }},
       {"solve", [](const Var& x) { return linalg::solve(matrix_of(x), x) * linalg::logabsdet(matrix_of(x)); }},
       {"cholesky", [](const Var& x) { return linalg::cholesky(matrix_of(x)) * linalg::det(matrix_of(x)); }},
       {"eigh", [](const Var& x) { return linalg::eigh(matrix_of(x)).vectors; }},
       {"stop_gradient", [](const Var& x) { return sin(x * stop_gradient(x)) * cast(x > 0, f64); }}},
      doubles({0.6, -0.3, 0.8}), 4);
}

TEST(Taylor, AgreesWithNestedRopsThroughBodiesAndRules) {
  expect_all_as_nested(with_bodies(), doubles({0.6, -0.3, 0.8}), 3);
  expect_all_as_nested(with_bodies(), doubles({-0.6, 0.3, 0.1}), 2);
}

TEST(Taylor, LoopsReachHighOrders) {
  const auto same = [](const Map& a, const Map& b) { expect_same(series_at(a, 0.7, 8), series_at(b, 0.7, 8), 1e-8); };
  same([](const Var& x) { return square(root_by_newton(exp(x))); }, [](const Var& x) { return exp(x); });
  same([](const Var& x) { return implicit(exp(x)) - sin(implicit(exp(x))) / 4; }, [](const Var& x) { return exp(x); });
}

TEST(Taylor, KeepsTheZerosThatGuardsPromise) {
  const auto in_loop = [](const Var& x) {
    const auto step = [&](const Vars& c, const Vars& item) { return Step{{relu(c[0])}, {x * sqrt(c[0] * item[0])}}; };
    return scan(step, {relu(x)}, {ones({2, 3}, f64)}).outputs[0];
  };
  const auto gated_late = [](const Var& x) {
    const auto step = [&](const Vars& c, const Vars&) { return Step{{relu(c[0])}}; };
    return sqrt(scan(step, {x}, {}, {.length = 2}).carry[0]) * exp(x);
  };
  const auto from_rule = [](const Var& x) {
    return custom_rop([](const Vars& v) { return pow(relu(v[0]), 1.5); },
                      [](const Vars& v, const Var&, const Vars& dv) { return dv[0] * (1.5 * sqrt(relu(v[0]))); }, {x});
  };
  const std::vector<Case> cases{
      {"where", [](const Var& x) { return where(x > 0, sqrt(x), 0) * sin(x); }},
      {"relu", [](const Var& x) { return sqrt(relu(x)) * exp(x); }},
      {"clip", [](const Var& x) { return asin(clip(2 * x, -1, 1)) / (2 + x); }},
      {"padding", [](const Var& x) { return sqrt(pad(exp(x), {{1, 1}})) * x[0]; }},
      {"dropped", [](const Var& x) { return sin(log(x)[0] * x); }},
      {"a masked logit", [](const Var& x) { return logsumexp(where(x > 0, x * x, -inf)) + logaddexp(x * x, -inf); }},
      {"in a loop", in_loop},
      {"after a loop", gated_late},
      {"after a branch",
       [](const Var& x) {
         return sqrt(cond(x[0] < 0, [&] { return Vars{x}; }, [&] { return Vars{zeros_like(x)}; })[0]);
       }},
      {"in a rule", from_rule}};
  const Var x = doubles({0.3, -0.8, 0.4});
  expect_all_as_nested(cases, x, 4);
  for (const auto& [name, f] : cases)
    EXPECT_EQ(numbers_of(all_true(isfinite(stack(taylor_derivatives(f(x), x, ones_like(x), 7))))), Numbers{1}) << name;
  // A zero that is merely computed does not beat an infinity.
  expect_values(series_at([](const Var& t) { return square(sqrt(t)); }, 0, 2), {0, nan, nan});
}

TEST(Taylor, UsesStableForms) {
  const auto rest = [](const Var& series) { return series[Slice{1}]; };
  expect_values(series_at([](const Var& x) { return log(1 + exp(x)); }, 1000, 4), {1000, 1, 0, 0, 0});
  expect_values(series_at([](const Var& x) { return 1 / (1 + exp(-x)); }, 50, 4)[4] * std::exp(50), {-1}, 1e-12);
  expect_values(rest(series_at([](const Var& x) { return log(softmax(stack({x, -x})))[1]; }, 900, 3)), {-2, 0, 0});
  expect_values(rest(series_at([](const Var& x) { return silu(x); }, inf, 4)), {1, 0, 0, 0});
  expect_values(rest(series_at([](const Var& x) { return gelu(x) + ndtr(-x); }, inf, 4)), {1, 0, 0, 0});
}

TEST(Taylor, SmoothFormulasOfANormAreRightAtItsKink) {
  expect_values(series_at([](const Var& x) { return exp(-square(abs(x))); }, 0, 6), {1, 0, -2, 0, 12, 0, -120});
  expect_values(series_at([](const Var& x) { return cos(l2_norm(stack({x, x}))); }, 0, 3), {1, 0, -2, 0}, 1e-14);
  expect_values(series_at([](const Var& x) { return x * abs(x) * abs(x); }, 0, 3), {0, 0, 0, 6});
  expect_values(series_at([](const Var& x) { return sin(x + abs(x)) + sin(x - abs(x)); }, 0, 3), {0, 2, 0, -8});
  expect_values(series_at([](const Var& x) { return abs(x); }, 0, 3), {0, 0, 0, 0});
}

TEST(Taylor, FromTheFourthOrderAKinkIsRightOrNan) {
  const auto norm_of = [](const Var& x) { return l2_norm(stack({x, sin(x)})); };
  const auto same = [](const Map& a, const Map& b) { expect_same(series_at(a, 0, 8), series_at(b, 0, 8)); };
  const auto sum_of_squares = [](const Var& x) { return x * x + square(sin(x)); };
  for (const Map& squared : std::vector<Map>{[&](const Var& x) { return 4 * square(norm_of(x) / 2); },
                                             [&](const Var& x) { return -norm_of(x) * -norm_of(x); },
                                             [&](const Var& x) { return pow(norm_of(x), 2); },
                                             [](const Var& x) {
                                               const Var sizes = abs(stack({x, sin(x)}));
                                               return dot(sizes, sizes);
                                             }})
    same([&](const Var& x) { return exp(squared(x)); }, [&](const Var& x) { return exp(sum_of_squares(x)); });
  same([](const Var& x) { return square(relu(abs(x))); }, [](const Var& x) { return x * x; });
  // A distance that stays 0, as that of a point from itself does.
  same([&](const Var& x) { return exp(x - norm_of(x - x)); }, [](const Var& x) { return exp(x); });

  expect_values(series_at([](const Var& x) { return cos(abs(x)); }, 0, 6), {1, 0, -1, 0, nan, nan, nan});
  expect_values(series_at([](const Var& x) { return cos(abs(x * x)); }, 0, 6), {1, 0, 0, 0, -12, nan, nan});
  expect_values(series_at([&](const Var& x) { return pow(norm_of(x), 4); }, 0, 4), {0, 0, 0, 0, nan});
  expect_values(series_at([](const Var& x) { return square(exp(x) * abs(x)); }, 0, 4), {0, 0, 2, 12, nan});
  const auto in_branch = [](const Var& x) {
    return recompute([](const Vars& v) { return Vars{cos(abs(v[0]))}; }, {x})[0];
  };
  expect_values(series_at(in_branch, 0, 4), {1, 0, -1, 0, nan});
  const Var x = doubles({0, 0.5});
  expect_values(taylor_derivatives(cos(abs(x)), x, ones_like(x), 4)[4], {nan, std::cos(0.5)}, 1e-14);
}

TEST(Taylor, PassesThroughSolvers) {
  using solvers::fixed_point, solvers::find_root, solvers::linear_solve;
  const auto same = [](const Map& a, const Map& b) { expect_same(series_at(a, 0.4, 7), series_at(b, 0.4, 7), 1e-7); };
  same([](const Var& x) { return find_root([&](const Vars& y) { return Vars{sinh(y[0]) - x}; }, {x})[0]; },
       [](const Var& x) { return asinh(x); });
  same([](const Var& x) { return fixed_point([&](const Vars& y) { return Vars{1 + x * y[0]}; }, {x})[0]; },
       [](const Var& x) { return 1 / (1 - x); });
  same([](const Var& x) { return linear_solve([&](const Vars& y) { return Vars{cos(x) * y[0]}; }, {sin(x)})[0]; },
       [](const Var& x) { return tan(x); });
  const auto flow = [](const Var& x) {
    return solvers::odeint([](const Var&, const Vars& y) { return Vars{sin(y[0])}; }, {x}, arange(2, f64),
                           {.relative_tolerance = 1e-12})[0][1];
  };
  same(flow, [](const Var& x) { return 2 * atan(std::exp(1) * tan(x / 2)); });
  const auto size_at = [&](int order) {
    const Var x = input("x", f64, {});
    return std::ranges::count(to_text(taylor_derivatives(flow(x), x, x, order)), '\n');
  };
  EXPECT_LT(size_at(6), 4 * size_at(3));
  const auto root = [](const Var& x) {
    return find_root([&](const Vars& y) { return Vars{pow(y[0], 3) + dot(matrix_of(x), y[0]) - x}; }, {0 * x})[0];
  };
  expect_as_nested(root, doubles({0.6, -0.3, 0.8}), 3);
}

// The R-ops of these differentiate `expm`, and so make values that Taylor mode comes to by another way too.
TEST(Taylor, PassesThroughFunctionsOfASymmetricMatrix) {
  const auto alone = [](const Var& x) { return reshape(x, {1, 1}); };
  const auto same = [](const Map& a, const Map& b) { expect_same(series_at(a, 2, 4), series_at(b, 2, 4)); };
  same([&](const Var& x) { return sum(linalg::expm_symmetric(alone(x))); }, [](const Var& x) { return exp(x); });
  same([&](const Var& x) { return sum(linalg::powm_symmetric(alone(x), x)); }, [](const Var& x) { return pow(x, x); });
}

TEST(Taylor, FollowsACurve) {
  const Var t = scalar(0.4, f64), x = sin(t * doubles({1, 2, 3})), w = exp(t), one = ones_like(t);
  const Vars fs{recurrent(x) * w, log(w + sum(x * x))};
  const auto motion_of = [&](const Var& value) {
    const Vars all = nested_rops(value, t, one, 4);
    return Vars(all.begin() + 1, all.end());
  };
  const std::vector<Vars> found = taylor_jet(fs, {x, w}, {motion_of(x), motion_of(w)});
  for (std::size_t i = 0; i < fs.size(); ++i) expect_all_same(found[i], nested_rops(fs[i], t, one, 4), 1e-9);
  expect_all_same(taylor_jet(square(t), t, {one, 3 * one}), {square(t), 2 * t, 2 + 6 * t});
}

TEST(Taylor, HoldsADirectionStill) {
  const Var x = scalar(2, f64), y = x * x;
  expect_values(stack(taylor_derivatives(pow(x, 3), x, x, 4)), {8, 24, 48, 48, 0});
  // As with `rop`, one `wrt` adds its own direction to what reaches it from another.
  expect_values(stack(taylor_derivatives({y * y}, {x, y}, {x, x}, 2)[0]), {16, 80, 264});
}

TEST(Taylor, ResultsHaveDerivativesOfTheirOwn) {
  std::vector<Case> cases = with_bodies();
  cases.resize(4);
  cases.push_back({"formula", [](const Var& x) { return softplus(x) / pow(2 + x, 1.5) * l2_norm(x); }});
  cases.push_back({"gelu", [](const Var& x) { return gelu(sin(x)); }});
  for (const Case& test : cases) {
    const auto f = [&](const Vars& v) {
      const Var y = test.f(v[0]);
      return Vars{taylor_derivatives(y, v[0], v[1], 3)[3], laplacian(y, v[0])};
    };
    EXPECT_NO_THROW(check_derivatives(f, reference_values_of({doubles({0.6, -0.3, 0.8}), noisy({3}, 1)}),
                                      {.order = test.name == "formula" ? 2 : 1}))
        << test.name;
  }
}

TEST(Taylor, LeavesEachOfTheCallersValuesItsOwnDerivative) {
  const Var x = scalar(1.5, f64), one = ones_like(x), two = scalar(2, f64), three = 3 * ones({}, f64);
  const Var unit = ones({}, f64), first = exp(two), second = exp(two);
  const Var third = taylor_derivatives(first * pow(x, three) + second * sin(unit * x), x, one, 3)[3];
  const Var reference = nested_rops(first * pow(x, three) + second * sin(unit * x), x, one, 3)[3];
  expect_all_same(grad(third, {first, second, three, unit}), grad(reference, {first, second, three, unit}));
  const Var power = pow(x, unit);
  expect_same(grad(taylor_derivatives(power, x, one, 3)[3], unit), grad(nested_rops(power, x, one, 3)[3], unit));
}

TEST(Taylor, NestsInItselfInLanesAndInLoops) {
  const Var x = doubles({0.6, -0.3, 0.8}), v = noisy({3}, 1), y = recurrent(x);
  const Vars all = taylor_derivatives(y, x, v, 5);
  expect_same(taylor_derivatives(all[2], x, v, 3)[3], all[5], 1e-9);
  const auto along = [&](const Var& direction) { return taylor_derivatives(y, x, direction, 3)[3]; };
  const Var directions = stack({v, 2 * v}), expected = stack({all[3], 8 * all[3]});
  expect_same(vmap([&](const Vars& u) { return Vars{along(u[0])}; }, {directions})[0], expected);
  expect_same(scan([&](const Vars&, const Vars& u) { return Step{{}, {along(u[0])}}; }, {}, {directions}).outputs[0],
              expected);
}

TEST(Taylor, TakesNamedAndEmptyExtents) {
  for (const std::int64_t size : {0, 1, 4}) {
    const Var x = fed(value_of(noisy({size}, 1)), {"n"});
    const auto step = [&](const Vars& c, const Vars& item) { return Step{{sin(c[0] + item[0])}, {c[0] * item[0]}}; };
    const Var y = tanh(scan(step, {sum(x)}, {x}).outputs[0]);
    const Tensors found = values_of({taylor_derivatives(y, x, ones_like(x), 3)[3], laplacian(y, x)});
    const Tensors expected = values_of({nested_rops(y, x, ones_like(x), 3)[3], laplacian_by_lanes(y, x)});
    for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], expected[i], 1e-11);
  }
}

TEST(Taylor, GraphsGrowAsTheSquareOfTheOrder) {
  const std::vector<Case> cases{
      {"layers", [](const Var& x) { return softmax(gelu(dot(weights({3, 3}, 1), silu(tanh(x))))); }},
      {"formula", [](const Var& x) { return softplus(sin(x)) / pow(2 + cos(x), 1.5) + atan(log(x)) * rsqrt(exp(x)); }},
      {"guarded", [](const Var& x) { return sqrt(relu(sin(x))) * exp(-l2_norm(x)); }},
      {"scan", recurrent}};
  for (const Case& test : cases) {
    const auto size_at = [&](int order) {
      const Var x = input("x", f64, {3});
      return static_cast<double>(std::ranges::count(to_text(taylor_derivatives(test.f(x), x, x, order)), '\n'));
    };
    EXPECT_LT(size_at(32) / size_at(16), 4.5) << test.name;
  }
}

TEST(Taylor, RefusesBadArguments) {
  const Var x = doubles({1, 2}), other = doubles({3, 4});
  EXPECT_ERROR(GraphError, "negative", taylor_derivatives(x, x, x, -1));
  EXPECT_ERROR(LimitError, "over the limit of 128", taylor_derivatives(x, x, x, 129));
  EXPECT_ERROR(ShapeError, "the direction", taylor_derivatives(x, x, x[0], 2));
  EXPECT_ERROR(GraphError, "1 directions for 2 values", taylor_derivatives(x * other, {x, other}, {x}, 2));
  EXPECT_ERROR(GraphError, "does not depend", taylor_derivatives(x, other, x, 2));
  EXPECT_ERROR(ShapeError, "derivative of order 2", taylor_jet(x, x, {x, x[0]}));
  EXPECT_ERROR(GraphError, "curve 1 has 1 derivatives", taylor_jet({x * other}, {x, other}, {{x, x}, {x}}));
  expect_all_same(taylor_derivatives(x, other, x, 1, Disconnected::zero), {x, 0 * x});
  expect_all_same(taylor_derivatives(x, x, x, 0), {x});
  expect_type(taylor_derivatives(x > 0, x, x, 1)[1], "f32[2]");
}

TEST(Laplacian, GivesLanesOnlyToFirstDerivatives) {
  const Var x = input("x", f64, {7}), w = input("w", f64, {7, 7});
  const auto layer = [&](const Vars& c, const Vars&) { return Step{{tanh(dot(w, c[0]))}}; };
  const auto products_with_lanes = [&](const Var& y) {
    std::istringstream text(to_text({laplacian(y, x)}));
    int count = 0;
    for (std::string line; std::getline(text, line);)
      count +=
          static_cast<int>(line.find("contract(") != std::string::npos && line.find("f64[7, 7]") != std::string::npos);
    return count;
  };
  EXPECT_EQ(products_with_lanes(layer(layer({x}, {}).carry, {}).carry[0]), 2);
  EXPECT_EQ(products_with_lanes(scan(layer, {x}, {}, {.length = 5}).carry[0]), 1);
}

}  // namespace
}  // namespace tenon::testing
