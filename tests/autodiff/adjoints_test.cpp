// Reverse rules of the user's own, and rules with several results.
#include <algorithm>
#include <numeric>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

TensorType like_first(const Vars& x) { return {x[0].dtype(), x[0].shape()}; }
Var identity(const Vars& x) { return x[0]; }

// exp(a) * b, whose formula has no derivative of its own.
Var scaled_exp(const Var& a, const Var& b) {
  return custom_lop([](const Vars& x) { return stop_gradient(exp(x[0]) * x[1]); },
                    [](const Vars& x, const Var& y, const Var& u) { return Vars{u * y, sum(u * exp(x[0]))}; }, {a, b});
}

Var clipping_gradient(const Var& x) {
  return custom_lop(identity, [](const Vars&, const Var&, const Var& u) { return Vars{clip(u, -1, 1)}; }, {x});
}

TEST(CustomLop, GivesBothModesAtEveryOrderIfItIsLinear) {
  const Var a = fed(noise({3}, 1, 1, f64), {"n"}), b = noisy({}, 2), y = scaled_exp(a, b), plain = exp(a) * b;
  expect_all_same(grad(sum(sin(y)), {a, b}), grad(sum(sin(plain)), {a, b}));
  expect_all_same({rop(y, a, a), rop(y, b, b), hessian(sum(sin(y)), a)},
                  {rop(plain, a, a), rop(plain, b, b), hessian(sum(sin(plain)), a)});
  check_derivatives([](const Vars& x) { return Vars{scaled_exp(x[0], x[1])}; }, {noise({2}, 1), noise({}, 2)},
                    {.order = 3});
}

TEST(CustomLop, WorksUnderVmapAndInBodies) {
  const Builder rows = [](const Vars& x) {
    return vmap([&](const Vars& row) { return Vars{scaled_exp(row[0], x[1])}; }, {x[0]});
  };
  const Builder steps = [](const Vars& x) {
    const auto step = [&](const Vars& carry, const Vars& row) {
      return Step{cond(x[1] < 5, [&] { return Vars{scaled_exp(carry[0] * row[0], x[1])}; }, [&] { return carry; })};
    };
    return scan(step, {x[0][0]}, {x[0]}).carry;
  };
  for (const Builder& f : {rows, steps}) check_derivatives(f, {noise({3, 2}, 1), noise({}, 2)});
}

TEST(CustomLop, NeedNotBeLinearButThenHasNoForwardMode) {
  const Var x = doubles({1, 2, 3}), weights = doubles({-5, 0.5, 5});
  expect_values(grad(sum(weights * clipping_gradient(x)), x), {-1, 0.5, 1});
  const Var rows = vmap([](const Vars& one) { return Vars{clipping_gradient(one[0])}; }, {x})[0];
  expect_values(grad(sum(weights * rows), x), {-1, 0.5, 1});
  const auto triple = [](const Vars& carry, const Vars&) { return Step{{3 * clipping_gradient(carry[0])}}; };
  expect_values(grad(sum(scan(triple, {x}, {}, {.length = 4}).carry[0]), x), {1, 1, 1});
  EXPECT_ERROR(GraphError, "forward mode needs an R-op", rop(clipping_gradient(x), x, x));
  EXPECT_ERROR(GraphError, "custom_lop", rop(rows, x, x));
  expect_values(rop(x + stop_gradient(clipping_gradient(x)), x, x), {1, 2, 3});
}

TEST(CustomLop, MayIterateOnTheCotangent) {
  // 2 u, as the limit of v = u + v / 2.
  const auto rule = [](const Vars&, const Var&, const Var& u) {
    const auto step = [&](const Vars& v) { return Vars{u + v[0] / 2}; };
    return while_loop([&](const Vars& v) { return amax(abs(step(v)[0] - v[0])) > 1e-14; }, step, {zeros_like(u)}, 99);
  };
  const Builder f = [&](const Vars& x) {
    return Vars{sin(custom_lop([](const Vars& v) { return 2 * v[0]; }, rule, x))[Slice{1}]};
  };
  const Var x = doubles({1, 2, 3});
  expect_same(jacobian(f({x})[0], x), jacobian(sin(2 * x)[Slice{1}], x));
  check_derivatives(f, {noise({3}, 1)});
}

TEST(CustomLop, SaysWhichCotangentIsWrong) {
  const Var x = floats({1, 2}), y = floats({1, 2, 3});
  const auto with = [&](const Builder& rule) {
    return custom_lop(identity, [&](const Vars&, const Var&, const Var& u) { return rule({u}); }, {x, y});
  };
  EXPECT_ERROR(ShapeError, "for operand 1, the result of the reverse rule",
               with([](auto& u) { return Vars{u[0], u[0]}; }));
  EXPECT_ERROR(ShapeError, "one for each operand: 2", with([](auto& u) { return u; }));
  EXPECT_ERROR(TypeError, "operand 0", with([](auto& u) { return Vars{cast(u[0], f64), Var()}; }));
  expect_values(grad(sum(with([](auto& u) { return Vars{u[0], Var()}; })), y), {0, 0, 0});
}

// The sine, the cosine and the place of the greatest.
Vars three_results(const Vars& x) { return {sin(x[0]), cos(x[0]), argmax(x[0], 0)}; }
Vars their_tangents(const Vars&, const Vars& y, const Vars& dx) { return {y[1] * dx[0], -y[0] * dx[0], Var()}; }
Vars their_cotangent(const Vars&, const Vars& y, const Vars& u) { return {u[0] * y[1] - u[1] * y[0]}; }

TEST(SeveralResults, HaveRulesInEitherMode) {
  const Builder forward = [](const Vars& x) { return custom_rop(three_results, their_tangents, x); };
  const Builder reverse = [](const Vars& x) { return custom_lop(three_results, their_cotangent, x); };
  for (const Builder& f : {forward, reverse}) {
    const Var x = noisy({2, 3}, 1);
    expect_all_same(vmap(f, {x}), vmap(three_results, {x}));
    check_derivatives([&](const Vars& v) { return vmap(f, v); }, {noise({2, 3}, 1)});
    const Var cost = sum(f({x[0]})[1]);
    const Graph read = parse_graph(to_text({cost}));
    EXPECT_EQ(to_text({grad(read.outputs[0], read.inputs[0])}), to_text({grad(cost, x)}));
  }
}

TEST(NestedRules, PassReverseModeThrough) {
  const Builder with_inner_rop = [](const Vars& x) {
    const auto product = [](const Vars& v) { return v[0] * v[1]; };
    const auto leibniz = [](const Vars& v, const Var&, const Vars& dv) { return dv[0] * v[1] + v[0] * dv[1]; };
    const auto rule = [&](const Vars&, const Var& y, const Vars& dx) {
      return custom_rop(product, leibniz, {y, dx[0]});
    };
    return Vars{custom_rop([](const Vars& v) { return exp(v[0]); }, rule, x)};
  };
  const Builder with_inner_solver = [](const Vars& x) {
    const auto rule = [](const Vars&, const Var& y, const Vars& dx) {
      return solvers::find_root([&](const Vars& z) { return Vars{z[0] / y - dx[0]}; }, {zeros_like(y)})[0];
    };
    return Vars{custom_rop([](const Vars& v) { return exp(v[0]); }, rule, x)};
  };
  for (const Builder& f : {with_inner_rop, with_inner_solver}) check_derivatives(f, {noise({2}, 1)});

  const Var x = doubles({1, 2});
  const auto clipped = [](const Vars&, const Var&, const Vars& dx) { return clipping_gradient(dx[0]); };
  expect_values(grad(sum(7 * custom_rop(identity, clipped, {x})), x), {1, 1});
  const auto curved = [&](const Vars&, const Var&, const Vars& dx) { return with_inner_rop(dx)[0]; };
  EXPECT_ERROR(GraphError, "linear", grad(sum(custom_rop(identity, curved, {x})), x));
}

// Running sums of squares, in one dtype only.
template <class T>
PrimitiveRules running_squares(T slope = 2) {
  const auto kernel = [](const Tensors& x, const Tensor& y) {
    const auto terms = x[0].data<T>();
    std::transform_inclusive_scan(terms.begin(), terms.end(), y.data<T>().begin(), std::plus(),
                                  [](T a) { return a * a; });
  };
  const auto adjoint = [slope](const Tensors& x, const Tensor&, const Tensor& of_y, const Tensors& of_x) {
    for (std::size_t i = 0; i < of_y.data<T>().size(); ++i)
      for (std::size_t j = 0; j <= i; ++j) of_x[0].data<T>()[j] += slope * x[0].data<T>()[j] * of_y.data<T>()[i];
  };
  return {.infer = like_first, .kernel = kernel, .adjoint = adjoint};
}

TEST(AdjointKernel, IsEnoughForReverseMode) {
  const Primitive squares("squares", running_squares<double>());
  const Var x = fed(noise({2, 4}, 1, 1, f64), {"rows", "n"}), plain = cumsum(square(x), 1);
  const Var y = vmap([&](const Vars& row) { return Vars{squares(row)}; }, {x})[0];
  expect_all_same({grad(sum(sin(y)), x), jacobian(y, x)}, {grad(sum(sin(plain)), x), jacobian(plain, x)});
  EXPECT_ERROR(GraphError, "forward mode needs the rop of \"squares\"", rop(y, x, x));
  EXPECT_ERROR(GraphError, "a second derivative of \"squares\" needs its rop", grad(sum(grad(sum(y), x)), x));

  // It is linear in the cotangent, which needs no further rule.
  const Var w = noisy({}, 2);
  expect_same(rop(grad(sum(sin(w * y)), x), w, w), rop(grad(sum(sin(w * plain)), x), w, w));
}

TEST(AdjointKernel, GivesForwardModeForOneNumber) {
  const Var x = doubles({3});
  expect_values(rop(Primitive("squares", running_squares<double>())({x}), x, doubles({2})), {12});
}

TEST(AdjointKernel, HasEveryOrderBesideARop) {
  PrimitiveRules rules = running_squares<double>();
  rules.rop = [](const Vars& x, const Var&, const Vars& dx) { return cumsum(2 * x[0] * dx[0], 0); };
  const Primitive squares("squares", rules);
  check_derivatives([&](const Vars& x) { return Vars{sin(squares(x))}; }, {noise({3}, 1)}, {.order = 3});
}

TEST(AdjointKernel, IsStoredAsText) {
  const Primitive squares("squares", running_squares<double>());
  const Var x = input("x", f64, {3});
  const std::string text = to_text({grad(sum(squares({x})), x)});
  const Graph read = parse_graph(text, {.primitives = {squares}});
  EXPECT_EQ(compile(read.inputs, read.outputs)(Tensor::from<double>({1, 2, 3}, {3}))[0].to_vector<double>(),
            (Numbers{6, 8, 6}));
  PrimitiveRules without = running_squares<double>();
  without.adjoint = {};
  without.rop = [](const Vars&, const Var&, const Vars& dx) { return dx[0]; };
  EXPECT_ERROR(Error, "an adjoint kernel", parse_graph(text, {.primitives = {Primitive("squares", without)}}));
}

TEST(CheckDerivatives, ChecksAnAdjointInEitherPrecision) {
  const auto check = [](const PrimitiveRules& rules, DType dtype) {
    const Primitive squares("squares", rules);
    check_derivatives([&](const Vars& x) { return Vars{squares(x)}; }, {noise({5}, 1, 1, dtype)});
  };
  check(running_squares<double>(), f64);
  check(running_squares<float>(), f32);
  EXPECT_ERROR(NumericError, "the gradient of result 0", check(running_squares<double>(2.001), f64));
  EXPECT_ERROR(NumericError, "the gradient of result 0", check(running_squares<float>(2.1F), f32));
  EXPECT_ERROR(TypeError, "f64", check(running_squares<float>(), f64));
}

TEST(CheckDerivatives, IsAsStrictOnALongResult) {
  const auto check = [](double slope) {
    const auto rule = [&](const Vars& v, const Var&, const Var& u) {
      return Vars{cast(slope * clip(u, -9, 9) * cos(v[0]), v[0].dtype())};
    };
    const auto sine = [](const Vars& v) { return cast(sin(v[0]), f32); };
    check_derivatives([&](const Vars& x) { return Vars{custom_lop(sine, rule, x)}; }, {noise({10'000}, 1, 1, f32)},
                      {.order = 1});
  };
  check(1);
  EXPECT_ERROR(NumericError, "the gradient of result 0", check(1.05));
}

// The total of a vector, and twice the vector.
MultiPrimitiveRules total_and_double() {
  return {.infer = [](const Vars& x) { return std::vector<TensorType>{{f64, {}}, like_first(x)}; },
          .kernel =
              [](const Tensors& x, const Tensors& y) {
                const auto terms = x[0].data<double>();
                y[0].data<double>()[0] = std::accumulate(terms.begin(), terms.end(), 0.0);
                std::ranges::transform(terms, y[1].data<double>().begin(), [](double a) { return 2 * a; });
              }};
}

TEST(MultiPrimitive, RunsItsAdjointOnceForAllResults) {
  int runs = 0;
  MultiPrimitiveRules rules = total_and_double();
  rules.adjoint = [&](const Tensors&, const Tensors&, const Tensors& of_y, const Tensors& of_x) {
    ++runs;
    std::ranges::transform(of_y[1].data<double>(), of_x[0].data<double>().begin(),
                           [&](double u) { return 2 * u + of_y[0].item<double>(); });
  };
  const MultiPrimitive both("both", rules);
  const Var x = fed(Tensor::from<double>({1, 2}, {2}), {"n"});
  const Vars y = both({x});
  expect_values(grad(y[0] + sum(square(y[1])), x), {9, 17});
  EXPECT_EQ(runs, 1);
  expect_values(grad(y[0], x), {1, 1});
  EXPECT_EQ(to_text(parse_graph(to_text(y), {.primitives = {both}})), to_text(y));
}

TEST(MultiPrimitive, ThatIsLinearMayBeItsOwnRop) {
  std::optional<MultiPrimitive> both;
  MultiPrimitiveRules rules = total_and_double();
  rules.rop = [&](const Vars&, const Vars&, const Vars& dx) { return both.value()(dx); };
  const MultiPrimitive& op = both.emplace("both", rules);
  check_derivatives([&](const Vars& x) { return vmap([&](const Vars& row) { return op({sin(row[0])}); }, x); },
                    {noise({2, 3}, 1)});
}

TEST(MultiPrimitive, NeedsNoDerivativeUntilOneIsAskedFor) {
  const MultiPrimitive both("both", total_and_double());
  const Var x = doubles({1, 2}), total = both({x})[0];
  expect_values(grad(sum(x * stop_gradient(total)), x), {3, 3});
  EXPECT_ERROR(GraphError, "\"both\" has no derivative", grad(total, x));
  EXPECT_ERROR(GraphError, "has no derivative", check_derivatives(both, {noise({2}, 1)}));
  const auto rule = [](const Vars&, const Vars&, const Vars& u) { return Vars{u[0] + 2 * u[1]}; };
  check_derivatives([&](const Vars& v) { return custom_lop(both, rule, v); }, {noise({2}, 1)});
}

}  // namespace
}  // namespace tenon::testing
