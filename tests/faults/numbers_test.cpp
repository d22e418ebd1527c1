// Precision that nobody gave up, and norms at the ends of the range.
#include <numbers>

#include "faults/expect.hpp"

namespace tenon::faults {
namespace {

using Formula = std::function<Var(const Var&)>;
constexpr double f64_error = 1e-15;

TEST(Numbers, ADoubleProgramHasNoFloatInIt) {
  const Var count = constant(Tensor::scalar<std::int64_t>(1000000));
  near(at(vec({1e6}), [&](auto rate) { return count * log(rate) - rate - lgamma(count + 1); }), {-7.826693896}, 1e-8);
  near(at(vec({1}), [](auto x) { return x * where(x > 0, 0.1, 0.2); }), {0.1}, 1e-15);
  near(at(vec({1}), [](auto x) { return x * (arange(4) * 0.1)[1]; }), {0.1}, 1e-15);
}

// Each is 0.1 in f32.
Vars tenths_by_default(const Var& positive) {
  const Var one = cast(positive > 0, i64);
  const auto add = [](const Vars& c, const Vars&) { return Step{{c[0] + 0.05}}; };
  return {one / 10,
          one * 0.1,
          mean(arange(10) < one),
          exp(-log(10 * one)),
          softmax(zeros({10}, i32) + one)[0],
          l2_norm(one * arange(2)) / 10,
          dot(one * arange(2), arange(2) * 0.1),
          pad(one * 0.2, {{1, 0}}, 0.1)[0],
          concatenate({one * 0.1, one * 0.3})[0],
          clip(one, 0.05, 0.1),
          (ones({2}) * 0.1)[0],
          stddev(one * arange(2)) / 5,
          ones_like(one * 0.5) * 0.1,
          linalg::inv(eye(1) * 10)[0],
          avg_pool2d(reshape(arange(2) * 0.2, {1, 1, 1, 2}), {1, 2}),
          (eye(2) / 10)[{0, 0}],
          linspace(0, 1, 11)[1],
          one_hot(one, 2)[{0, 1}] * 0.1,
          set_at(zeros({2}), {0}, 0.1)[0],
          vmap([](const Vars& v) { return Vars{v[0] * 0.1}; }, {one})[0],
          cond(
              positive[0] > 0, [] { return Vars{*Operand(0.1)}; }, [] { return Vars{*Operand(0.2)}; })[0],
          scan(add, {zeros({})}, {}, {.length = 2}).carry[0]};
}

TEST(Numbers, WhatIsAFloatByDefaultStaysOneUntilItMeetsADouble) {
  const Var x = input("x", f64, {1});
  for (const Var& tenth : tenths_by_default(x)) {
    SCOPED_TRACE(to_text({tenth}));
    const Tensors results = compile({x}, {tenth, x * tenth, grad(sum(x * tenth), x), cast(tenth, f64)})(vec({1}));
    EXPECT_EQ(results[0].dtype(), f32);
    near(results[0].to_vector<double>(), {0.1}, 1e-6);
    for (const std::size_t i : {1U, 2U, 3U}) near(results[i].to_vector<double>(), {0.1}, f64_error);
  }
}

TEST(Numbers, ItMayMeetTheDoubleInsideABody) {
  const Var times = arange(3) * 0.1;
  const auto by_items = [](const Vars& c, const Vars& item) { return Step{{c[0] + item[0]}}; };
  const auto captured = [&](const Vars& c, const Vars&) { return Step{{c[0] + times[1] * 1.5}}; };
  near(at(vec({0}), [&](auto x) { return scan(by_items, {x}, {times}).carry[0]; }), {0.3}, f64_error);
  near(at(vec({0}), [&](auto x) { return scan(captured, {x}, {}, {.length = 2}).carry[0]; }), {0.3}, f64_error);
  const auto clocked = [](const Vars& c, const Vars&) { return Step{{c[0] + c[1], c[1] + 0.1}}; };
  near(at(vec({0}), [&](auto x) { return scan(clocked, {x, zeros({})}, {}, {.length = 3}).carry[0]; }), {0.3},
       f64_error);
  const auto in_branch = [&](const Var& x) {
    return cond(x[0] > 0, [&] { return Vars{x}; }, [&] { return Vars{x + sum(times)}; })[0];
  };
  near(at(vec({0}), in_branch), {0.3}, f64_error);
}

TEST(Numbers, AFloatThatSomebodyWroteIsRoundedAsOne) {
  const Vars tenths{cast(arange(2) * 0.1, f32)[1], (arange(2, f32) * 0.1)[1], ones({}, f32) * 0.1,
                    linspace(0, 1, 11, f32)[1],    (eye(1, f32) * 0.1)[0],    constant(vec({1}, f32)) * 0.1};
  for (const Var& tenth : tenths) EXPECT_EQ(at(vec({1}), [&](auto x) { return x * tenth; }), Values{double{0.1F}});
}

TEST(Numbers, AWidenedValueCanStillBeDifferentiatedReplacedAndSaved) {
  const Var x = input("x", f64, {}), t = linspace(0, 0.1, 2), y = x * square(t);
  near(compile({x}, {grad(sum(y), t)})(2.0)[0].to_vector<double>(), {0, 0.4}, 1e-6);
  near(compile({x}, replace({y}, {{t, ones({2}, f32)}}))(2.0)[0].to_vector<double>(), {2, 2});
  const auto path = scratch("widened.safetensors");
  save(path, compile({x}, {y}));
  near(load_function(path)(2.0)[0].to_vector<double>(), {0, 0.02}, f64_error);
}

TEST(Numbers, TrainingInDoublesHasNoFloatInIt) {
  const Var w = shared(vec({1})), step = shared(Tensor::scalar<std::int64_t>(1));
  const Function f = compile({}, {}, {.updates = train::adam({w}, {0.3 * w}, {.lr = 0.3 / (2 + step)})});
  f();
  near(w.value().to_vector<double>(), {1 - 0.1 * 0.3 / (0.3 + 1e-8)}, 1e-14);
}

// ---- Norms ----

Values scaled(Values values, double scale) {
  for (double& value : values) value *= scale;
  return values;
}

// Every power of ten at which the dtype can hold the data.
void for_each_scale(const std::function<void(DType, double scale, double tolerance)>& check) {
  for (int exponent = -36; exponent <= 37; ++exponent) check(f32, std::pow(10.0, exponent), 2e-6);
  for (int exponent = -305; exponent <= 307; exponent += 9) check(f64, std::pow(10.0, exponent), 1e-14);
}

TEST(Numbers, ANormThatFitsIsFinite) {
  near(at(vec({3e19, 4e19}, f32), [](auto x) { return l2_norm(x); }), {5e19});
  near(at(vec({3e19, 4e19}, f32), [](auto x) { return grad(l2_norm(x), x); }), {0.6, 0.8});
  near(at(vec({3e38, -3e38, -3e38, -3e38}, f32), [](auto x) { return stddev(x); }), {1.5e38 * std::numbers::sqrt3});
}

TEST(Numbers, NormsAndTheirGradientsHoldAtEveryScale) {
  for_each_scale([](DType dtype, double scale, double tolerance) {
    SCOPED_TRACE(scale);
    const Var x = input("x", dtype, {"n"});
    const Vars all{l2_norm(x), stddev(x), grad(l2_norm(x), x), grad(stddev(x), x)};
    const Tensors results = compile({x}, all)(vec(scaled({3, 4}, scale), dtype));
    near(scaled({results[0].item<double>(), results[1].item<double>()}, 1 / scale), {5, 0.5}, tolerance);
    near(results[2].to_vector<double>(), {0.6, 0.8}, tolerance);
    near(results[3].to_vector<double>(), {-0.5, 0.5}, tolerance);
  });
}

TEST(Numbers, NormsOfNothingAndOfWhatIsNotFinite) {
  const Var x = input("x", f32, {"n"});
  const Function norms = compile({x}, {l2_norm(x), stddev(x), nn::layer_norm(x)});
  const Tensors of_nothing = norms(Tensor::zeros({0}));
  EXPECT_EQ(of_nothing[0].item<double>(), 0);
  EXPECT_TRUE(std::isnan(of_nothing[1].item<double>()));
  EXPECT_EQ(of_nothing[2].size(), 0);
  EXPECT_EQ(norms(vec({1, -INFINITY}, f32))[0].item<double>(), INFINITY);
  for (const Tensor& result : norms(vec({1, NAN}, f32))) EXPECT_TRUE(std::isnan(result.to_vector<double>()[0]));
}

TEST(Numbers, LayerNormOfAConstantIsZero) {
  for (const double y : at(vec(Values(3, 12345.678), f32), [](auto x) { return nn::layer_norm(x); }))
    EXPECT_NEAR(y, 0, 1e-3);
  for (const double level : {-0.1, 12345.678, 1e20, -3e38}) {
    near(at(vec(Values(1001, level), f32), [](auto x) { return nn::layer_norm(x); }), Values(1001, 0));
    near(at(vec(Values(1001, level), f32), [](auto x) { return stddev(x); }), {0});
  }
}

TEST(Numbers, LayerNormHoldsAtEveryScaleAndOffset) {
  const double root = std::sqrt(1.5);
  for_each_scale([&](DType dtype, double scale, double tolerance) {
    SCOPED_TRACE(scale);
    const Var x = input("x", dtype, {3}), y = nn::layer_norm(x, 0);
    const Tensors results = compile({x}, {y[{Slice{0, 3, 2}}], grad(y[0], x)})(vec(scaled({-1, 1, 3}, scale), dtype));
    near(results[0].to_vector<double>(), {-root, root}, tolerance);
    const bool gradient_is_normal = scale < (dtype == f32 ? 1e36 : 1e306);
    if (gradient_is_normal)
      near(scaled(results[1].to_vector<double>(), scale), scaled({1, -2, 1}, root / 12), 10 * tolerance);
  });
  for (const double scale : {1e3, 1e9, 1e10, 1e19, 1e30, 1e35}) {
    const Tensor x = vec(scaled({-1, 1, 3}, scale), f32);
    near(scaled(at(x, [](auto v) { return grad(nn::layer_norm(v)[0], v); }), scale), scaled({1, -2, 1}, root / 12));
  }
  const double third = std::sqrt(0.5);
  near(at(vec({1e7, 1e7, 1e7 + 1}, f32), [](auto x) { return nn::layer_norm(x, 0); }), {-third, -third, 2 * third});
  near(at(vec({-3e38, -3e38, 3e38}, f32), [](auto x) { return nn::layer_norm(x); }), {-third, -third, 2 * third});
}

TEST(Numbers, BatchNormHoldsAtEveryScaleAndOffset) {
  const auto normalised = [](const Var& x) {
    return nn::BatchNorm(nn::Store(), 1)(expand_dims(x, 1), nn::Mode::training(Rng(1)));
  };
  near(at(vec(Values(3, 12345.678), f32), normalised), {0, 0, 0});
  near(at(vec({3e19, 5e19}, f32), normalised), {-1, 1});
}

TEST(Numbers, HugeGradientsAreClippedToTheLimit) {
  const auto clipped = [](const Var& g) { return train::clip_by_norm({g}, 1)[0]; };
  near(at(vec({3e30, 4e30}, f32), clipped), {0.6, 0.8});
  near(at(vec({3e200, 4e200}), clipped), {0.6, 0.8});
}

// The lengths reach each way that the kernel has of running a line.
TEST(Numbers, LogSoftmaxKeepsTheDigitsOfANearlyCertainClass) {
  for (const std::int64_t length : {2, 300, 300'000}) {
    for (const int axis : {0, 1}) {
      const Tensor logits = Tensor::full(axis == 0 ? Extents{length, 3} : Extents{3, length}, -30);
      logits.data<float>()[0] = 0;
      const Var x = input("x", f32, logits.shape());
      const double found = compile({x}, {log_softmax(x, axis)})(logits)[0].data<float>()[0];
      EXPECT_NEAR(found / -std::log1p(static_cast<double>(length - 1) * std::exp(-30.0)), 1, 1e-5) << length;
    }
  }
}

TEST(Numbers, LogSoftmaxKeepsThoseDigitsInsideALoop) {
  const Var x = input("x", f64, {3, 2});
  const auto step = [](const Vars& carry, const Vars& row) { return Step{{log_softmax(row[0] + carry[0])[0]}}; };
  const Function last = compile({x}, scan(step, {zeros({}, f64)}, {x}).carry);
  EXPECT_NEAR(last(Tensor::from<double>({1, 1, 1, 2, 0, -50}, {3, 2}))[0].item<double>() / -std::exp(-50.0), 1, 1e-12);
}

}  // namespace
}  // namespace tenon::faults
