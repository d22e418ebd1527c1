// The points on which frameworks differ, and faults that others have shipped.
// Those of derivatives are in autodiff/corners_test.cpp.
#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <cmath>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

constexpr double f32_error = 1e-6;

// ---- Rewrites ----

TEST(Semantics, NaNInfinityAndDomainsSurviveRewrites) {
  const Var x = floats({nan, inf, 2}), negative = floats({-3}), same = x.named("same");
  expect_values(x * 0, {nan, nan, 0});
  expect_values(x - same, {nan, nan, 0});
  expect_values(x / same, {nan, nan, 1});
  expect_values(x == same, {0, 1, 1});
  expect_values(0 / floats({0, 1}), {nan, 0});
  expect_values(dot(x, zeros({3})), {nan});
  expect_values(sqrt(square(negative)), {3});
  expect_values(square(sqrt(negative)), {nan});
  expect_values(exp(log(negative)), {nan});
  expect_values(pow(pow(negative, 2), 0.5), {3});
  expect_values(pow(floats({-inf, nan}), 0.5), {inf, nan});
  expect_values(pow(x, 0), {1, 1, 1});
  expect_values(relu(x), {nan, inf, 2});
  expect_values(clip(x, 0, 1), {nan, 1, 1});
  for (const Var& y : {amax(x), amin(x), amax(flip(x, 0)), maximum(1, x)[0], minimum(x, 1)[0], cummax(x, 0)[2]})
    expect_values(y, {nan});
}

TEST(Semantics, ABroadcastSurvivesRewrites) {
  const Var a = fed(Tensor::full({2, 3}, 1)), b = fed(Tensor::full({3, 2}, 1)), row = fed(Tensor::full({1, 3}, 1));
  expect_same(matmul(a, b) + matmul(row, b), 6 * ones({2, 2}));
  expect_same(row + zeros({2, 3}), a);
  expect_same(row * ones({2, 1}), a);
  expect_values(sum(row + zeros({2, 3})), {6});
}

TEST(Semantics, ANarrowingCastSurvivesRewrites) {
  expect_values(cast(cast(floats({1.75, -1.75}), i32), f32), {1, -1});
  expect_values(cast(cast(doubles({0.1}), f32), f64), {static_cast<double>(0.1F)});
  expect_values(cast(cast(integers({300, -1}), u8), i64), {255, 0});
  expect_values(cast(cast(integers({16777217}), f32), i64), {16777216});
  expect_values(cast(cast(floats({0.5}), boolean), f32), {1});
}

TEST(Semantics, MergingSeesEveryAttributeAndBit) {
  const Var one = floats({1}), x = noisy({3, 3}, 1);
  expect_values(concatenate({one / 0.0, one / -0.0}), {inf, -inf});
  expect_values(concatenate({one / constant(Tensor::full({1}, 0.0)), one / constant(Tensor::full({1}, -0.0))}),
                {inf, -inf});
  expect_values(1 / (floats({-0.0}) + 0.0), {inf});
  const Vars variants{cumsum(x, 0),
                      cumsum(x, 1),
                      cumsum(x, 0, {.reverse = true}),
                      cumsum(x, 0, {.exclusive = true}),
                      cumprod(x, 0),
                      softmax(x, 0),
                      log_softmax(x, 0),
                      amax(x, 0),
                      amin(x, 0),
                      argmax(x, 0),
                      argmin(x, 0),
                      argsort(x),
                      topk(x, 3).indices,
                      linalg::solve(x, x + 1),
                      linalg::solve_triangular(x, x + 1),
                      linalg::solve_triangular(x, x + 1, {.lower = false})};
  expect_all_same(variants, variants);
}

TEST(Semantics, MergingNeverJoinsTwoDraws) {
  Rng rng(1);
  const Var first = rng.uniform({8}), second = rng.uniform({8});
  expect_values(any_true(first - second == 0), {0});
}

// ---- State and memory ----

Var shared_matrix(const Numbers& values) { return shared(Tensor::from(values, {2, 2})); }

TEST(Semantics, UpdatesReadTheOldValues) {
  const Var a = shared_matrix({1, 2, 3, 4}), b = shared_matrix({0, 1, 1, 0});
  const auto update = [](const Updates& updates) { return values_of({}, {.updates = updates}); };
  update({{a, b}, {b, a}});
  expect_values(stack({a, b}), {0, 1, 1, 0, 1, 2, 3, 4});
  update({{b, transpose(b) + 1}});
  expect_values(b, {2, 4, 3, 5});
  update({{b, matmul(b, a)}});
  expect_values(b, {4, 2, 5, 3});
  update({{b, flip(b, 0)}, {a, a + b}});
  expect_values(stack({a, b}), {4, 3, 6, 3, 5, 3, 4, 2});
  update({{b, b - b[0]}});
  expect_values(b, {0, 0, -1, -1});
  EXPECT_EQ(values_of({b}, {.updates = {{b, b + 1}}})[0].to_vector<double>(), (Numbers{0, 0, -1, -1}));
}

TEST(Semantics, ACallThatThrowsChangesNoState) {
  Rng rng(1);
  const Var w = shared(noise({3, 4}, 1)), label = input("label", i64, {2});
  const Var loss = nn::cross_entropy(matmul(rng.normal({2, 3}), w), label);
  const Function step = compile({label}, {loss}, {.updates = train::adam({w}, {grad(loss, w)})});
  const auto snapshot = [&] {
    std::vector<Numbers> state;
    for (const Var& variable : step.state()) state.push_back(variable.value().to_vector<double>());
    return state;
  };
  step(Tensor::from<std::int64_t>({0, 3}, {2}));
  const std::vector<Numbers> before = snapshot();
  EXPECT_EQ(before.size(), 5U);
  EXPECT_ERROR(IndexError, "\"label\"", step(Tensor::from<std::int64_t>({0, 4}, {2})));
  EXPECT_ERROR(IndexError, "-1", step(Tensor::from<std::int64_t>({-1, 0}, {2})));
  EXPECT_EQ(snapshot(), before);
}

TEST(Semantics, ArgumentsAreNeverWrittenAndResultsShareNoMemory) {
  const Var x = input("x", f32, {2}), y = input("y", f32, {2}), doubled = x * 2;
  const Tensor argument = Tensor::from<float>({1, 2}, {2});
  const Tensors results = compile({x}, {x, x, doubled, doubled, reshape(doubled, {2, 1})})(argument);
  for (const Tensor& result : results) result.data<float>()[0] += 10;
  Numbers firsts;
  for (const Tensor& result : results) firsts.push_back(result.data<float>()[0]);
  EXPECT_EQ(firsts, (Numbers{11, 11, 12, 12, 12}));
  EXPECT_EQ(argument.to_vector<double>(), (Numbers{1, 2}));

  const Function crossed = compile({x, y}, {flip(y, 0), x + y});
  Tensors both{Tensor::from<float>({1, 2}, {2}), Tensor::from<float>({10, 20}, {2})};
  crossed.run(both, both);
  crossed.run(both, both);
  EXPECT_EQ(both[0].to_vector<double>(), (Numbers{22, 11}));
  EXPECT_EQ(both[1].to_vector<double>(), (Numbers{31, 32}));
}

TEST(Semantics, ANamedExtentOfOneDoesNotBroadcast) {
  const Var x = input("x", f32, {"n"}), y = input("y", f32, {"n"}), z = input("z", f32, {"m"});
  EXPECT_ERROR(ShapeError, "n is not m", x + z);
  const Function add = compile({x, y}, {x + y});
  for (const char* extent : {"1", "7"}) EXPECT_ERROR(ShapeError, extent, add(Tensor::zeros({1}), Tensor::zeros({7})));
}

// ---- Numbers and sizes ----

// One element in memory, seen at every index.
Var fed_everywhere(float& value, const Extents& shape) {
  return fed(Tensor::borrow(&value, shape, Extents(shape.size(), 0)));
}

TEST(Semantics, LongSumsStayAccurateOnEveryAxis) {
  constexpr std::int64_t count = 1 << 25;
  const Tensor units = Tensor::full({count, 2}, 1);
  expect_values(mean(fed(units), 0), {1, 1});
  expect_values(mean(fed(units.reshape({2, count})), 1), {1, 1});
  expect_values(sum(square(fed(units))), {2 * count});
  expect_values(cumsum(fed(units.reshape({2, count}))[0], 0)[-1], {count});
  float tenth = 0.1F;
  expect_values(mean(fed_everywhere(tenth, {1 << 22, 3}) * 10, 0), {1, 1, 1}, 1e-5);
}

TEST(Semantics, VarianceDoesNotCancel) {
  const Var x = floats({10000, 10001, 10002});
  expect_values(variance(x), {2.0 / 3}, f32_error);
  expect_values(stddev(stack({x, x}, 1), 0), Numbers(2, std::sqrt(2.0 / 3)), f32_error);
  expect_values(nn::layer_norm(x, 0), {-std::sqrt(1.5), 0, std::sqrt(1.5)}, f32_error);
}

TEST(Semantics, EmptyIsOrdinary) {
  const Var wide = fed(Tensor::zeros({2, 0})), tall = fed(Tensor::zeros({0, 3})), start = floats({1, 2, 3});
  expect_same(matmul(wide, tall), zeros({2, 3}));
  expect_values(sum(wide, 1), {0, 0});
  expect_values(prod(wide, 1), {1, 1});
  expect_values(mean(wide, 1), {nan, nan});
  expect_values(logsumexp(wide, 1), {-inf, -inf});
  expect_values(stack({any_true(wide), all_true(wide)}), {0, 1});
  for (const Var& y : {softmax(wide), cumsum(wide, 1), cumprod(wide, 1), cummax(wide, 1), sort(wide), exp(wide),
                       grad(sum(matmul(wide, tall)), wide), grad(sum(prod(wide, 1)), wide)})
    expect_same(y, wide);
  const Step none = scan([](const Vars& c, const Vars& x) { return Step{{c[0] * x[0]}, c}; }, {start}, {tall});
  expect_all_same({none.carry[0], none.outputs[0]}, {start, tall});
  expect_values(grad(sum(none.carry[0]), start), {1, 1, 1});
  EXPECT_ERROR(ShapeError, "empty", amax(wide));
  EXPECT_ERROR(ShapeError, "empty", argmin(wide, 1));
  EXPECT_ERROR(ShapeError, "empty", value_of(amax(fed(Tensor::zeros({0}), {"n"}))));
}

TEST(Semantics, OddStridesReachGemmSafely) {
  const Var a = floats({1, 2, 3, 4}, {{2, 2}});
  float two = 2;
  expect_values(matmul(a, broadcast_to(scalar(2), {2})), {6, 14});
  expect_values(matmul(a, fed_everywhere(two, {2})), {6, 14});
  expect_values(matmul(fed_everywhere(two, {2, 2}), a), {8, 12, 8, 12});
  std::array<float, 2> pair{1, 2};
  expect_values(matmul(fed(Tensor::borrow(pair.data(), {1, 2}, {1'000'000'007, 1})), a), {7, 10});
  expect_values(matmul(a, fed(Tensor::borrow(pair.data(), {2, 1}, {1, -77}))), {5, 11});
}

TEST(Semantics, ABroadcastBatchIsNotExpanded) {
  const Var x = input("x", f32, {4096, 8, 1, 512}), w = input("w", f32, {1, 8, 512, 512}), y = matmul(x, w);
  float zero = 0;
  const Tensors arguments{Tensor::borrow(&zero, {4096, 8, 1, 512}, {0, 0, 0, 0}), Tensor::zeros({1, 8, 512, 512})};
  EXPECT_LT(compile({x, w}, {y, grad(sum(square(y)), w)}).workspace_bytes(arguments), 1 << 29);
}

// Two rows 2^32 elements apart, in address space of which only their pages are backed.
TEST(Semantics, OffsetsAre64Bit) {
  constexpr std::size_t apart = std::size_t{1} << 32U, bytes = (apart + 2) * sizeof(float);
  void* space = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(space, MAP_FAILED);
  auto* const first_row = static_cast<float*>(space);
  for (float next = 1; float* row : {first_row, first_row + apart}) {
    ASSERT_EQ(mprotect(row, 2 * sizeof(float), PROT_READ | PROT_WRITE), 0);
    row[0] = next++;
    row[1] = next++;
  }
  const Var x = fed(Tensor::borrow(first_row, {2, 2}, {apart, 1}));
  expect_values(x + transpose(x), {2, 5, 5, 8});
  expect_values(matmul(x, x), {7, 10, 15, 22});
  expect_values(concatenate({sum(x, 0), cumsum(x, 0)[1], x[scalar(1, i64)], flip(x, 0)[0]}), {4, 6, 4, 6, 3, 4, 3, 4});
  munmap(space, bytes);
}

TEST(Semantics, ABatchMayExceed65535) {
  const Var stacks = fed(Tensor::full({70'000, 2, 2}, 1));
  expect_values(sum(matmul(stacks, stacks)), {560'000});
  expect_values(sum(softmax(stacks, 1)), {140'000});
  expect_values(sum(conv2d(expand_dims(stacks, 1), floats({1, 2}, {{1, 1, 1, 2}}))), {420'000});
}

TEST(Semantics, IntegersNeverTrap) {
  constexpr double most = 2147483647, least = -2147483648.0;
  const Var edges = typed(i32, {most, least}), zero = typed(i32, {0, 0}), minus_one = typed(i32, {-1, -1});
  expect_values(edges + 1, {least, least + 1});
  expect_values(edges * 2, {-2, 0});
  expect_values(abs(edges), {most, least});
  expect_values(typed(u8, {200, 0}) - typed(u8, {201, 1}), {255, 255});
  expect_values(floor_divide(edges, zero), {0, 0});
  expect_values(mod(edges, zero), {0, 0});
  expect_values(floor_divide(edges, minus_one), {-most, least});
  expect_values(mod(edges, minus_one), {0, 0});
  expect_values(floor_divide(integers({-0x1p63}), integers({-1})), {-0x1p63});
  const Var wild = floats({nan, inf, -inf, 3e9, -0.9});
  expect_values(cast(wild, i32), {0, most, least, most, 0});
  expect_values(cast(wild, u8), {0, 255, 0, 255, 0});
  expect_values(cast(wild, i64), {0, 0x1p63, -0x1p63, 3e9, 0});
}

TEST(Semantics, DenormalsDoNotLingerAndTheCallersModeIsRestored) {
  const Var w = shared(Tensor::full({4}, 1)), gradient = input("gradient", f32, {4});
  const Function step = compile({gradient}, {}, {.updates = train::adam({w}, {gradient})});
  step(Tensor::full({4}, 1));
  const Tensor none = Tensor::zeros({4});
  for (int i = 0; i < 1000; ++i) step(none);
  for (const Var& variable : step.state())
    for (const float element : variable.value().to_vector<float>()) EXPECT_NE(std::fpclassify(element), FP_SUBNORMAL);

  const volatile float smallest = std::numeric_limits<float>::min();
  EXPECT_EQ(std::fpclassify(smallest / 4), FP_SUBNORMAL);
  EXPECT_ERROR(IndexError, "out of range", value_of(floats({1})[integers({5})]));
  EXPECT_EQ(std::fpclassify(smallest / 4), FP_SUBNORMAL);
}

// The sweep is in ops/scalar_functions_test.cpp.
TEST(Semantics, ScalarFunctionsHoldFarFromZero) {
  expect_values(exp(floats({1000, -1000, nan})), {inf, 0, nan});
  expect_values(sin(floats({1e10})), {-0.487506025087}, f32_error);
}

void run_on_small_stack(void (*work)()) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{1} << 20U);
  const auto start = [](void* function) -> void* {
    EXPECT_NO_THROW((*static_cast<void (**)()>(function))());
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, static_cast<void*>(&work)), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Semantics, AChainOfAMillionNodesFitsASmallStack) {
  run_on_small_stack([] {
    const Var x = input("x", f64, {}), step = input("step", f64, {});
    Var y = x;
    double value = 0.5, slope = 1;
    for (int i = 0; i < 1'000'000; ++i) {
      const bool bends = i % 1000 == 0;
      y = bends ? sin(y) : y + step;
      slope *= bends ? std::cos(value) : 1;
      value = bends ? std::sin(value) : value + 1e-9;
    }
    const Tensors results = compile({x, step}, {y, grad(y, x)})(0.5, 1e-9);
    EXPECT_NEAR(results[0].item<double>(), value, 1e-10);
    EXPECT_NEAR(results[1].item<double>(), slope, 1e-10);
  });
}

TEST(Semantics, AMuchSharedGraphCompilesAtOnce) {
  const Var x = doubles({1}), y = doubles({3});
  Var p = x, q = y;
  for (int i = 0; i < 40; ++i) std::tie(p, q) = std::pair(p + q, p - q);
  expect_values(concatenate({p, q, grad(sum(p), x), rop(q, y, x)}), {0x1p20, 3 * 0x1p20, 0x1p20, 0x1p20});
}

}  // namespace
}  // namespace tenon::testing
