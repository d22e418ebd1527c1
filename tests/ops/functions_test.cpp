// Dtypes, the ops along axes, linear algebra and random numbers, against known values.
#include <cmath>
#include <set>

#include "ops/primitives/elementwise.hpp"
#include "support/check.hpp"

namespace tenon::testing {
namespace {

// ---- Dtypes ----

TEST(DTypes, MixedOnesPromoteToTheLater) {
  for (const DType a : {boolean, u8, i32, i64, f32, f64})
    for (const DType b : {boolean, u8, i32, i64, f32, f64}) {
      const Var x = typed(a, {1}), y = typed(b, {1});
      for (const Var& result : {x * y, maximum(x, y), where(x, x, y), concatenate({x, y})[0]})
        expect_same(reshape(result, {}), ones({}, std::max(a, b)));
      EXPECT_EQ((x / y).dtype(), std::max({a, b, f32}));
      EXPECT_EQ((x < y).dtype(), boolean);
    }
}

TEST(DTypes, NumbersAndExtentsAreWeak) {
  const Var bytes = typed(u8, {200}), words = typed(i32, {7}), flags = typed(boolean, {1});
  expect_same(floats({3}) * 0.5, floats({1.5}));
  expect_same(doubles({1}) * 0.1, doubles({0.1}), 0);
  expect_same(bytes + 100, typed(u8, {44}));
  expect_same(words * 2, typed(i32, {14}));
  expect_same(words * 0.5, floats({3.5}));
  expect_same(words / 2, floats({3.5}));
  expect_same(flags + 1, integers({2}));
  expect_same(words * words.dim(0), words);
  expect_same(where(flags, 1, 0.5), floats({1}));
  expect_same(where(flags, 1, 0), integers({1}));
}

TEST(DTypes, ANumberThatDoesNotFitWidensTheOperand) {
  const Var bytes = typed(u8, {200});
  expect_values(bytes < 300, {1});
  expect_values(bytes > -1, {1});
  expect_same(bytes * 1000, typed(i32, {200'000}));
  expect_same(typed(i32, {1}) + 5'000'000'000, integers({5'000'000'001}));
}

TEST(DTypes, AnExpressionOfNumbersKeepsDoublePrecisionUntilItMeetsAValue) {
  const Var root = tenon::sqrt(2), x = fed(Tensor::full({3}, 1, f64), {"n"});
  expect_same(doubles({1}) * root, doubles({std::numbers::sqrt2}), 0);
  expect_type(floats({1}) * root, "f32[1]");
  expect_values(x[0] / sqrt(x.dim(0)), {1 / std::numbers::sqrt3}, 1e-15);
}

TEST(DTypes, TotalsOfIntegersAreI64AndRealFunctionsF32) {
  const Var bytes = typed(u8, {200, 100});
  expect_same(sum(bytes), scalar(300, i64));
  expect_same(prod(bytes), scalar(20'000, i64));
  expect_same(sum(bytes > 0), scalar(2, i64));
  expect_same(amax(bytes), scalar(200, u8));
  expect_same(mean(bytes), scalar(150));
  expect_same(sqrt(bytes)[1], scalar(10));
  expect_same(floor(bytes), bytes);
  expect_same(pow(integers({2, 2, -1, 0}), integers({10, -1, -3, 0})), integers({1024, 0, -1, 1}));
  expect_values(floor_divide(integers({7, -7}), -2), {-4, 3});
  expect_values(mod(integers({7, -7}), -2), {-1, -1});
}

TEST(DTypes, AGradientHasTheDTypeOfItsVariable) {
  const Var narrow = floats({2}), wide = doubles({3}), cost = sum(narrow * wide);
  expect_all_same(grad(cost, {narrow, wide}), {floats({3}), doubles({2})});
  expect_same(rop(cost, narrow, narrow), scalar(6, f64));
}

// ---- Along axes ----

TEST(AlongAxes, SoftmaxesWorkOnAnyAxisOfAnyRank) {
  for (Extents shape{3}; shape.size() <= 5; shape.push_back(std::ssize(shape) % 3 + 1)) {
    const Var x = noisy(shape, 1);
    for (int axis = -x.rank(); axis < x.rank(); ++axis) {
      const Var total = sum(exp(x), axis, keepdims);
      expect_all_same({softmax(x, axis), log_softmax(x, axis), logsumexp(x, axis, keepdims)},
                      {exp(x) / total, x - log(total), log(total)});
    }
    expect_same(logsumexp(x), log(sum(exp(x))));
  }
}

TEST(AlongAxes, CumulativeOpsTakeEveryNumericDType) {
  for (const DType dtype : {u8, i32, i64, f32, f64}) {
    const Var x = typed(dtype, {2, 200, 3, 4, 100, 5}, {{2, 3}});
    expect_values(cumsum(x, 0), {2, 200, 3, 6, 300, 8});
    expect_values(cumsum(x, -1, {.reverse = true, .exclusive = true}), {203, 3, 0, 105, 5, 0});
    expect_values(cumprod(x, 1), {2, 400, 1200, 4, 400, 2000});
    expect_values(cumprod(x, 0, {.exclusive = true}), {1, 1, 1, 2, 200, 3});
    expect_values(cummax(x, 1), {2, 200, 200, 4, 100, 100});
    expect_values(cummin(x, 1, {.reverse = true}), {2, 3, 3, 4, 5, 5});
  }
}

TEST(AlongAxes, CummaxFollowsTheLatestOfEquals) {
  const Var x = floats({1, 3, 3, 2});
  expect_values(grad(sum(cummax(x, 0)), x), {1, 1, 2, 0});
  expect_values(grad(sum(cummax(x, 0, {.reverse = true})), x), {0, 2, 1, 1});
  expect_values(cummax(x, 0, {.exclusive = true}), {-inf, 1, 3, 3});
  expect_values(cummin(typed(u8, {4, 2}), 0, {.exclusive = true}), {255, 4});
  expect_values(cummax(typed(boolean, {1, 0}), 0, {.exclusive = true}), {0, 1});
}

TEST(AlongAxes, LogcumsumexpDoesNotOverflow) {
  const Var x = doubles({-1000, 1000, 1000, 0});
  const double twice = 1000 + std::numbers::ln2;
  expect_values(logcumsumexp(x, 0), {-1000, 1000, twice, twice}, 1e-15);
  expect_values(logcumsumexp(x, 0, {.reverse = true, .exclusive = true}), {twice, 1000, 0, -inf}, 1e-15);
  expect_values(grad(sum(logcumsumexp(x, 0)), x), {1, 2, 1, 0}, 1e-12);
}

TEST(AlongAxes, SortingIsStableAndNaNIsGreatest) {
  const Var x = floats({2, nan, -0.0, 2, 0, -inf});
  expect_values(argsort(x), {5, 2, 4, 0, 3, 1});
  expect_values(sort(x), {-inf, 0, 0, 2, 2, nan});
  expect_values(topk(x, 3).indices, {1, 0, 3});
  expect_values(topk(x, 0).values, {});
  expect_values(stack({argmax(x, 0), argmin(x, 0), argmax(x[Slice{2}], 0)}), {1, 1, 1});

  const Var grid = floats({1, 6, 5, 2, 3, 4}, {{3, 2}});
  const TopK best = topk(grid, 2, 0);
  expect_same(best.values, floats({5, 6, 3, 4}, {{2, 2}}));
  expect_values(grad(sum(best.values * floats({10, 1}, {{2, 1}})), grid), {0, 10, 10, 0, 1, 1});
}

TEST(Linspace, IncludesBothEnds) {
  expect_same(linspace(0, 1, 5), floats({0, 0.25, 0.5, 0.75, 1}));
  expect_values(linspace(0.1, 0.7, 7, f64)[-1], {0.7});
  expect_values(linspace(3, 9, 1), {3});
  expect_values(linspace(3, 9, 0), {});
  expect_values(linspace(-1, 2, 3, i32), {-1, 0, 2});
  const Var stops = floats({2, 4}), ramps = linspace(0, stops, 3);
  expect_same(ramps, floats({0, 0, 1, 2, 2, 4}, {{3, 2}}));
  expect_values(grad(sum(ramps), stops), {1.5, 1.5});
}

// ---- Linear algebra ----

TEST(Linalg, GivesKnownValues) {
  const Var a = doubles({4, 2, 2, 5}, {{2, 2}}), swap = doubles({0, 2, 1, 0}, {{2, 2}}), b = doubles({8, 12});
  expect_values(linalg::solve(a, b), {1, 2}, 1e-15);
  expect_values(linalg::solve(stack({a, swap}), b), {1, 2, 12, 4}, 1e-15);
  expect_values(linalg::inv(swap), {0, 1, 0.5, 0});
  expect_values(linalg::solve_triangular(set_at(a, {0, 1}, nan), b), {2, 1.6}, 1e-15);
  expect_values(linalg::cholesky(a), {2, 0, 1, 2});
  expect_values(linalg::logabsdet(stack({swap, ones_like(a)})), {std::numbers::ln2, -inf}, 1e-15);
  expect_values(linalg::inv(doubles({1e-200, 0, 0, 1e200}, {{2, 2}})), {1e200, 0, 0, 1e-200}, 1e-15);
  expect_values(linalg::logabsdet(doubles({}, {{0, 0}})), {0});
  expect_values(linalg::inv(doubles({}, {{0, 0}})), {});
}

TEST(Linalg, EighOrdersValuesAndFixesSigns) {
  const auto [values, vectors] = linalg::eigh(doubles({2, 0, 2, 2}, {{2, 2}}));
  const double half = std::sqrt(0.5);
  expect_values(values, {1, 3}, 1e-15);
  expect_values(vectors, {half, half, -half, half}, 1e-15);

  const Var noise = noisy({2, 20, 20}, 1), a = noise + swapaxes(noise, 1, 2);
  const linalg::Eigensystem large = linalg::eigh(a);
  expect_same(einsum("bij,bj,bkj->bik", {large.vectors, large.values, large.vectors}), a);
}

TEST(Linalg, EqualEigenvaluesKeepOnlyTheirFirstDerivative) {
  const Var a = doubles({2, 0, 0, 2}, {{2, 2}});
  const auto [values, vectors] = linalg::eigh(a);
  expect_values(grad(sum(square(values)), a), {4, 0, 0, 4}, 1e-15);
  expect_values(grad(sum(vectors), a), {nan, nan, nan, nan});
  expect_values(all_true(isnan(hessian(sum(square(values)), a))), {1});
}

// ---- Random numbers ----

std::size_t distinct(const Numbers& values) { return std::set(values.begin(), values.end()).size(); }

// The known answers of Random123 for Threefry-2x32 with 20 rounds, with the second word in the high half.
TEST(Random, ThreefryGivesItsKnownAnswers) {
  const auto words = [](std::initializer_list<std::uint64_t> bits) {
    return fed(Tensor::from<std::uint64_t>(bits, {3}));
  };
  const Var keys = words({0, ~std::uint64_t{0}, 0x0370734413198a2e}),
            counters = words({0, ~std::uint64_t{0}, 0x85a308d3243f6a88});
  expect_same(apply_function(Fn::threefry, {keys, counters}),
              words({0x99ba4efe6b200159, 0xbb002be71cb996fc, 0x483df7a0c4923a9c}));
}

TEST(Random, DrawsHaveTheirMoments) {
  Rng rng(7);
  const Shape many{200'000};
  for (const DType dtype : {f32, f64}) {
    const Var u = rng.uniform(many, dtype), z = rng.normal(many, dtype);
    EXPECT_EQ(z.dtype(), dtype);
    expect_values(all_true((u >= 0) & (u < 1) & isfinite(z)), {1});
    expect_values(stack({mean(u), variance(u), mean(u[Slice{1}] * u[Slice{{}, -1}])}), {0.5, 1.0 / 12, 0.25}, 0.003);
    expect_values(stack({mean(z), variance(z), mean(pow(z, 4)) / 3, mean(z * u)}), {0, 1, 1, 0}, 0.03);
  }
  expect_values(mean(rng.bernoulli(floats({0, 0.3, 1}), {100'000, 3}), 0), {0, 0.3, 1}, 0.006);
}

TEST(Random, DrawsAreNewAtEachCallAndFollowFromTheSeed) {
  const auto three_calls = [](std::uint64_t seed, Optimize optimize) {
    Rng rng(seed);
    const Function draw = compile({}, {rng.uniform({4}, f64)}, {.optimize = optimize});
    Numbers drawn;
    for (int call = 0; call < 3; ++call)
      for (const double value : draw()[0].data<double>()) drawn.push_back(value);
    return drawn;
  };
  EXPECT_EQ(distinct(three_calls(1, Optimize::full)), 12U);
  EXPECT_EQ(three_calls(1, Optimize::full), three_calls(1, Optimize::none));
  EXPECT_NE(three_calls(1, Optimize::full), three_calls(2, Optimize::full));

  Rng rng(1);
  const Var u = rng.uniform({4});
  const Tensor saved = rng.state().value();
  const Numbers first = numbers_of(u);
  rng.state().set_value(saved);
  EXPECT_EQ(numbers_of(u), first);
}

TEST(Random, DrawsAreNewAtEachStepAndLane) {
  Rng rng(1);
  const Builder draw = [&](const Vars&) { return Vars{rng.uniform({2}, f64)}; };
  const auto in_scan = [](const Builder& f) -> Builder {
    return [=](const Vars&) {
      return scan([&](const Vars&, const Vars&) { return Step{{}, f({})}; }, {}, {}, {.length = 3}).outputs;
    };
  };
  const auto in_vmap = [](const Builder& f) -> Builder { return [=](const Vars&) { return vmap(f, {zeros({3})}); }; };
  for (const Builder& f :
       {in_scan(in_scan(draw)), in_scan(in_vmap(draw)), in_vmap(in_scan(draw)), in_vmap(in_vmap(draw))})
    EXPECT_EQ(distinct(numbers_of(f({})[0])), 18U);

  const auto record = [&](const Vars& c) { return Vars{c[0] + 1, set_at(c[1], {c[0]}, draw({})[0])}; };
  const Var drawn =
      while_loop([](const Vars& c) { return c[0] < 3; }, record, {scalar(0, i64), zeros({3, 2}, f64)}, 9)[1];
  EXPECT_EQ(distinct(numbers_of(drawn)), 6U);

  const Var outside = draw({})[0];
  EXPECT_EQ(distinct(numbers_of(in_vmap(in_scan([&](const Vars&) { return Vars{outside}; }))({})[0])), 2U);
}

// Each test is an independent toss, so the steps of a lane are geometric with mean 1.
TEST(Random, TheTestOfAWhileLoopDrawsAnewEachTime) {
  Rng rng(1);
  const auto count_heads = [&](const Vars& start) {
    return while_loop([&](const Vars&) { return rng.bernoulli(0.5, {}); }, [](const Vars& c) { return Vars{c[0] + 1}; },
                      start, 50);
  };
  expect_values(mean(vmap(count_heads, {zeros({10'000})})[0]), {1}, 0.06);
}

// y is linear in x, so with the same masks x * dy/dx is y.
TEST(Random, TheBackwardPassSeesTheSameMask) {
  Rng rng(1);
  const Var x = noisy({4, 50}, 1);
  const Builder dropout = [&](const Vars& v) { return Vars{v[0] * rng.bernoulli(0.8, v[0].shape())}; };
  const Var looped =
      scan([&](const Vars& c, const Vars&) { return Step{dropout(c)}; }, {x}, {}, {.length = 3}).carry[0];
  const Var chosen = cond(scalar(1), [&] { return dropout({x}); }, [&] { return Vars{x}; })[0];
  for (const Var& y : {dropout({x})[0], looped, chosen, vmap(dropout, {x})[0], recompute(dropout, {x})[0]}) {
    const Tensors results = values_of({y, x * grad(sum(y), x), rop(y, x, x)});
    expect_close(results[1], results[0], 0);
    expect_close(results[2], results[0], 0);
  }
}

}  // namespace
}  // namespace tenon::testing
