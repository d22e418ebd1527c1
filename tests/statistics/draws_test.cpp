// The seeds are fixed. Each bound is one that a right sampler would break about once in 100,000 seeds.
#include <cmath>
#include <set>

#include "c/in_c.hpp"
#include "ops/statistics/gamma_slope.hpp"
#include "support/check.hpp"

namespace tenon::testing {
namespace {

constexpr std::int64_t many = 40000;

// Each column's mean is the expected one, to within its standard error.
void expect_means(const Var& samples, const Numbers& expected, Location where = Location::current()) {
  const Var exact = cast(samples, f64);
  const Tensors found = values_of({mean(exact, 0), stddev(exact, 0) / sqrt(exact.dim(0))});
  const Numbers means = found[0].to_vector<double>(), errors = found[1].to_vector<double>();
  ASSERT_EQ(means.size(), expected.size());
  for (std::size_t i = 0; i < means.size(); ++i)
    EXPECT_NEAR(means[i], expected[i], 4.5 * errors[i]) << "column " << i << " on line " << where.line;
}

// Kolmogorov and Smirnov's test.
void expect_uniform(const Var& u, Location where = Location::current()) {
  const Var distance = amax(abs(sort(cast(u, f64)) - (arange(u.dim(0), f64) + 0.5) / u.dim(0)));
  EXPECT_LT(value_of(distance * sqrt(u.dim(0))).item<double>(), 2.5) << "on line " << where.line;
}

TEST(IntegerDraws, AreEquallyLikely) {
  Rng rng(1);
  const Var drawn = rng.integer(-2, 3, {many, 1});
  expect_type(drawn, "i64[40000, 1]");
  expect_means(drawn == arange(7) - 3, {0, 0.2, 0.2, 0.2, 0.2, 0.2, 0});
  expect_means(rng.integer(integers({5, -9}), integers({6, 0}), {many, 2}), {5, -5});
}

// One word of 64 bits would favour a third of these, by a half or more: the first third, or every third one.
TEST(IntegerDraws, AreUnbiasedOverTheWidestRanges) {
  Rng rng(2);
  constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min(), quarter = std::int64_t{1} << 62;
  const Var drawn = rng.integer(least, quarter, {many});
  expect_uniform((cast(drawn, f64) + 0x1p63) / (3 * 0x1p62));
  expect_means(expand_dims(mod(drawn, 3), 1) == arange(3), {1.0 / 3, 1.0 / 3, 1.0 / 3});
  expect_uniform(cast(rng.integer(least, -(least + 1), {many}), f64) / 0x1p64 + 0.5);
  expect_means(rng.integer(quarter, quarter + 2, {many}) - quarter, {0.5});
}

TEST(IntegerDraws, RefuseAnEmptyRange) {
  Rng rng(3);
  EXPECT_ERROR(IndexError, "the range [3, 3) is empty", rng.integer(3, 3, {2}));
  EXPECT_ERROR(IndexError, "low is not below high", value_of(rng.integer(0, integers({4, 0}), {2})));
  EXPECT_ERROR(TypeError, "must be integers", rng.integer(0, 2.5, {2}));
}

TEST(Permutations, HoldEachNumberOnceAndAreEquallyLikely) {
  Rng rng(4);
  expect_values(all_true(sort(rng.permutation(1000)) == arange(1000)), {1});
  expect_values(rng.permutation(0), {});
  const Var orders = vmap([&](const Vars&) { return Vars{rng.permutation(3)}; }, {arange(many)})[0];
  const Var codes = sum(orders * integers({100, 10, 1}), 1, keepdims);
  expect_means(codes == integers({12, 21, 102, 120, 201, 210}), Numbers(6, 1.0 / 6));
}

TEST(CategoricalDraws, FollowTheirOwnRow) {
  Rng rng(5);
  const Var logits = log(floats({0, 0.1, 0, 0.6, 0.3, 0.5, 0, 0.25, 0.25, 0}, {{2, 1, 5}})) + 200;
  const Var drawn = rng.categorical(logits, {many / 2, 2, 2});
  expect_means(one_hot(reshape(swapaxes(drawn, 1, 2), {many, 2}), 5), {0, 0.1, 0, 0.6, 0.3, 0.5, 0, 0.25, 0.25, 0});
  expect_values(rng.categorical(floats({-inf, -inf, 0, inf, nan, 0, -inf, 3}, {{4, 2}}), {4}), {2, 2, 2, 1});
  expect_values(rng.categorical(floats({7}), {}), {0});
  EXPECT_ERROR(ShapeError, "do not broadcast to", rng.categorical(logits, {3}));
  EXPECT_ERROR(ShapeError, "at least one class", rng.categorical(0.5, {3}));
}

// Draws times classes would be 1e10.
TEST(CategoricalDraws, ShareARowWithoutCopyingIt) {
  Rng rng(6);
  constexpr std::int64_t size = 100000;
  for (const Dim& classes : {Dim(size), Dim("classes")}) {
    const Var logits = fed(Tensor::zeros({size}, f32), {classes});
    const Var lanes = vmap([&](const Vars&) { return Vars{rng.categorical(logits, {})}; }, {arange(size)})[0];
    for (const Var& drawn : {rng.categorical(logits, {size}), lanes}) {
      const Feed feed = feed_for({drawn});
      ASSERT_LT(compile(feed.inputs, {drawn}).workspace_bytes(feed.arguments), 200 * size);
      expect_uniform((drawn + 0.5) / size);
    }
  }
}

TEST(GammaDraws, HaveTheRightDistributionAtEveryShape) {
  Rng rng(7);
  expect_uniform(erf(sqrt(rng.gamma(0.5, {many}))));
  expect_uniform(exp(-rng.gamma(1, {many}, f64)));
  const Var x = rng.gamma(scalar(3, f64), {many});
  expect_uniform(exp(-x) * (1 + x + square(x) / 2));
  // The limits: x^shape is uniform for a tiny shape, and x is normal for a huge one.
  for (const double shape : {1e-6, 1e-200}) expect_uniform(exp(shape * rng.log_of_gamma(shape, {many}, f64)));
  for (const double shape : {1e9, 1e22})
    expect_uniform(erfc((rng.gamma(shape, {many}, f64) - shape) / std::sqrt(2 * shape)) / 2);
  expect_values(rng.gamma(doubles({1e300, 1e-300, 0, -1, inf, nan}), {6}), {1e300, 0, nan, nan, nan, nan}, 1e-15);
  expect_type(rng.gamma(2, {0}), "f32[0]");
  expect_values(rng.gamma(2, {0}), {});
  EXPECT_ERROR(TypeError, "f32 or f64", rng.gamma(2, {3}, i32));
}

TEST(GammaDraws, MakeBetaAndDirichletDraws) {
  Rng rng(8);
  expect_uniform(pow(rng.beta(0.3, 1, {many}), 0.3));
  expect_means(rng.beta(1e-4, 3e-4, {many}), {0.25});
  const Var weights = doubles({0.5, 2, 1.5}), p = rng.dirichlet(weights, {many});
  expect_means(concatenate({p, square(p)}, 1), {0.125, 0.5, 0.375, 0.0375, 0.3, 0.1875});
  expect_means(rop(p, weights, doubles({1, 0, 0})), {3.5 / 16, -2.0 / 16, -1.5 / 16});
}

// -(dF/da) / (x f), and its derivative along the same quantile, from differences of mpmath.gammainc at 40 digits.
TEST(GammaDraws, HaveSlopesThatAreAccurateInEveryRegion) {
  const Var table = doubles({1e-3, 1e-200, 459941.446667015,      -919881250.8008829,       //
                             1e-3, 5,      170.84585539302248,    -195729.20188710585,      //
                             0.5,  0.1,    5.097655670826972,     -17.211808781576547,      //
                             1,    2.9,    0.6590828559619396,    -0.6295064027662987,      //
                             3.1,  3.01,   0.34540084028018486,   -0.12126026501285272,     //
                             8,    0.05,   0.6457094595024041,    -0.14514733800449056,     //
                             8,    55,     0.041795237166392066,  -0.003050502257650182,    //
                             150,  140,    0.006906956718618567,  -4.691782721202394e-05,   //
                             999,  1250,   0.0008931529402766928, -8.442355435892379e-07,   //
                             1001, 780,    0.0011289697399949827, -1.1983471390126803e-06,  //
                             2e4,  20100,  4.987583074058862e-05, -2.4907132221389905e-09},
                            {{11, 4}});
  const Var a = table[{ellipsis, 0}], log_x = log(table[{ellipsis, 1}]), slope = gamma_slope(a, log_x);
  expect_values(slope / table[{ellipsis, 2}], Numbers(11, 1), 1e-13);
  expect_values(rop(slope, {a, log_x}, {ones_like(a), slope}) / table[{ellipsis, 3}], Numbers(11, 1), 1e-11);
}

// The mean of x is the shape, and that of log x is digamma of it. So are the means of their derivatives.
TEST(GammaDraws, HaveUnbiasedDerivativesOfEveryOrder) {
  Rng rng(9);
  const Var shapes = doubles({0.02, 0.6, 3, 40, 1e6}), each = broadcast_to(shapes, {many / 4, 5});
  Var x = rng.gamma(each, each.shape()), log_x = rng.log_of_gamma(each, each.shape()), expected = digamma(shapes);
  for (int order = 1; order <= 3; ++order) {
    x = grad(sum(x), each);
    log_x = rop(log_x, each, ones_like(each));
    expected = grad(sum(expected), shapes);
    if (order < 3) expect_means(x, Numbers(5, order == 1 ? 1 : 0));
    expect_means(log_x, numbers_of(expected));
  }
  const Var tiny = floats({1e-30, 1e-5});
  expect_values(grad(sum(rng.gamma(tiny, {2})), tiny), {0, 0});
}

using Draw = std::function<Var(Rng&, const Dim& count)>;
std::vector<Draw> every_draw() {
  return {[](Rng& rng, const Dim& n) { return rng.integer(0, 1000, {n}); },
          [](Rng& rng, const Dim& n) { return rng.permutation(n); },
          [](Rng& rng, const Dim& n) { return rng.categorical(zeros({n}), {n}); },
          [](Rng& rng, const Dim& n) { return rng.gamma(0.7, {n}, f64); }};
}

TEST(Draws, AreNewAtEveryCallStepAndLaneAndRepeatInAReversedLoop) {
  for (const Draw& draw : every_draw()) {
    Rng rng(10);
    const Var weights = input("weights", f64, {2, 3, "n"});
    const auto step = [&](const Vars& total, const Vars& row) -> Step {
      const Var drawn = cast(draw(rng, row[0].dim(0)), f64);
      return {{total[0] + sum(drawn * row[0])}, {drawn}};
    };
    const auto lane = [&](const Vars& rows) -> Vars {
      const Step loop = scan(step, {zeros({}, f64)}, rows);
      return {loop.carry[0], loop.outputs[0]};
    };
    const Vars made = vmap(lane, {weights});
    const Function f = compile({weights}, {made[1], grad(sum(made[0]), weights)});
    std::set<Numbers> seen;
    for (int call = 0; call < 2; ++call) {
      const Tensors results = f(Tensor::zeros({2, 3, 16}, f64));
      expect_close(results[1], results[0], 0);
      const Numbers all = results[0].to_vector<double>();
      for (auto row = all.begin(); row != all.end(); row += 16) seen.emplace(row, row + 16);
    }
    EXPECT_EQ(seen.size(), 12U);
  }
}

TEST(Draws, AreTheSameInGraphTextAndInC) {
  Rng rng(12);
  const Var shapes = doubles({0.4, 6, 2000});
  Vars all{grad(sum(rng.gamma(shapes, {3})), shapes),
           rng.integer(std::numeric_limits<std::int64_t>::min(), 5, {9}) & 1023};
  for (const Draw& draw : every_draw()) all.push_back(draw(rng, 9));

  const Feed feed = feed_for(all);
  const Graph again = parse_graph(to_text(Graph{feed.inputs, all}, {.state = true}));
  const Tensors found = compile(again.inputs, again.outputs)(feed.arguments), expected = reference_values_of(all);
  for (std::size_t i = 0; i < all.size(); ++i) expect_close(found[i], expected[i], 1e-12);
  InC in_c;
  in_c.add(all, 1e-12);
  in_c.expect_reference_values();
}

TEST(Draws, OfGammaHaveOneDerivativeInBothModesThroughLoopsAndLanes) {
  Rng rng(11);
  const Var shapes = fed(Tensor::from<double>({0.4, 6, 2000}, {3}), {"n"});
  const auto step = [&](const Vars& shape, const Vars&) { return Step{{0.5 + rng.gamma(shape[0], {})}}; };
  const Var end = vmap([&](const Vars& start) { return scan(step, start, {}, {.length = 3}).carry; }, {shapes})[0];
  const Tensors slopes = values_of({grad(sum(end), shapes), rop(end, shapes, ones_like(shapes))});
  expect_close(slopes[0], slopes[1], 1e-12);
  for (const double slope : slopes[0].to_vector<double>()) EXPECT_GT(slope, 0);
}

}  // namespace
}  // namespace tenon::testing
