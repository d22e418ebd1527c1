// What a plan writes in place, and what it does when memory is short.
#include <gmock/gmock.h>

#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

// ---- State ----

TEST(InPlace, ACacheThatIsReadAfterItIsWritten) {
  const Extents shape{24, 32, 40};
  for (const int axis : {0, 1, 2}) {
    const Var cache = shared(noise({24 * 32, 40}, 1).reshape(shape)), place = input("place", i64, {});
    std::vector<Subscript> subscripts(static_cast<std::size_t>(axis), Slice{});
    subscripts.emplace_back(place);
    const Var next = add_at(set_at(cache, subscripts, 2), subscripts, 1);
    const Function step = compile({place}, {sum(next, axis)}, {.updates = {{cache, next}}});
    const Function pure = compile({place}, {sum(next, axis), next}, {.optimize = Optimize::none});
    for (const int position : {3, -1}) {
      const Tensors expected = pure(position);
      expect_close(step(position)[0], expected[0], 1e-5);
      expect_close(cache.value(), expected[1], 0);
    }
  }
}

TEST(InPlace, NeedsNoRoomForTheCache) {
  for (const int axis : {0, 1, 2}) {
    Extents shape{12, 12, 12};
    shape[static_cast<std::size_t>(axis)] = 20'000;
    const Var cache = shared(Tensor::zeros(shape)), place = input("place", i64, {}), key = input("key", f32, {12, 12});
    std::vector<Subscript> subscripts(static_cast<std::size_t>(axis), Slice{});
    subscripts.emplace_back(place);
    const Var next = set_at(cache, subscripts, key);
    const Function step = compile({place, key}, {sum(next, axis)}, {.updates = {{cache, next}}});
    EXPECT_LT(step.workspace_bytes({Tensor::scalar<std::int64_t>(3), Tensor::zeros({12, 12})}), 1 << 20) << axis;
  }
}

TEST(InPlace, AResultStillSeesTheOldValue) {
  const Var cache = shared(Tensor::zeros({1000, 16})), place = input("place", i64, {});
  const Var next = add_at(cache, {place}, 1);
  const Function step =
      compile({place}, {sum(next), sum(cache * sum(next)), cache[place]}, {.updates = {{cache, next}}});
  step(5);
  const Tensors results = step(5);
  EXPECT_EQ(results[0].item<float>(), 32);
  EXPECT_EQ(results[1].item<float>(), 16 * 32);
  expect_close(results[2], Tensor::full({16}, 1), 0);
}

TEST(InPlace, ACallThatThrowsTakesItsWritesBack) {
  const Tensor before = noise({1000, 16}, 1);
  const Var cache = shared(before), places = input("places", i64, {3}), value = input("value", f32, {});
  const Var next = set_at(add_at(cache, {places}, value), {places[0] + 1}, value);
  // This position comes from the new value, so it can be checked only after the writes.
  const Var read = next[cast(amax(next), i64)];
  const Function step = compile({places, value}, {read}, {.updates = {{cache, next}}});
  const Tensor repeated = Tensor::from(std::vector<std::int64_t>{7, 8, 7}, {3});
  ASSERT_LT(step.workspace_bytes({repeated, Tensor::zeros({})}), before.size());
  EXPECT_ERROR(IndexError, "out of range", step(repeated, 5000));
  expect_close(cache.value(), before, 0);
  step(repeated, 100);
  EXPECT_EQ(cache.value().to_vector<float>()[8 * 16], 100);
}

// ---- Carries ----

TEST(InPlace, ACarryHasNoSecondBuffer) {
  const Var x = fed(noise({5000, 300}, 1));
  const auto step = [](const Vars& carry, const Vars& items) {
    return Step{{set_at(carry[0], {items[1]}, items[0] + carry[0][items[1] - 1] / 2)}};
  };
  const Var filled = scan(step, {zeros_like(x)}, {x, arange(5000)}).carry[0];
  constexpr std::int64_t buffer_bytes = std::int64_t{5000} * 300 * 4;
  EXPECT_LT(Planned({sum(filled)}).bytes(), buffer_bytes * 3 / 2);
  EXPECT_LT(Planned({grad(sum(square(filled)), x)}).bytes(), 4 * buffer_bytes);
}

TEST(InPlace, AnArgumentThatStartsACarryIsLeftAlone) {
  const Tensor start = noise({600, 16}, 1), copy = start.clone();
  const Var x = input("x", f32, {"n", 16});
  const auto step = [](const Vars& carry, const Vars& items) { return Step{{add_at(carry[0], {items[0]}, 1)}}; };
  const Tensors results = compile({x}, {scan(step, {x}, {arange("n")}).carry[0], x + 1})(start);
  expect_close(start, copy, 0);
  expect_close(results[0], results[1], 0);
}

// ---- When memory is short ----

class ShortOfMemory : public ::testing::Test {
  void TearDown() override { set_memory_limit(0); }
};

// Each head's projections could leave the loop, as 64 MB.
Function loop_with_heads(int count, const Dim& steps) {
  const Var x = input("x", f32, {steps, 64});
  Vars heads;
  for (int i = 0; i < count; ++i) heads.push_back(shared(noise({64, 4000}, i, 0.1)));
  const auto step = [&](const Vars& carry, const Vars& row) {
    Var total = carry[0];
    for (const Var& w : heads) total = sin(logsumexp(dot(row[0], w) + total));
    return Step{{total}};
  };
  return compile({x}, scan(step, {zeros({})}, {x}).carry);
}

TEST_F(ShortOfMemory, HoistingHasOneBudget) {
  for (const Dim& steps : {Dim(4000), Dim("steps")})
    EXPECT_LT(loop_with_heads(8, steps).workspace_bytes({Tensor::zeros({4000, 64})}), 80 << 20);
}

TEST_F(ShortOfMemory, ACallFallsBackToTheSmallerPlan) {
  for (const Dim& steps : {Dim(200), Dim("steps")}) {
    set_memory_limit(0);
    const Function function = loop_with_heads(2, steps);
    const Tensors arguments{noise({200, 64}, 9)}, expected = function(arguments);
    const std::int64_t roomy = function.workspace_bytes(arguments);
    ASSERT_GT(roomy, 3'000'000);
    set_memory_limit(2'000'000);
    EXPECT_LT(function.workspace_bytes(arguments), 200'000);
    expect_close(function(arguments)[0], expected[0], 1e-4);
    set_memory_limit(0);
    EXPECT_EQ(function.workspace_bytes(arguments), roomy);
  }
}

Var settled(const Var& w, const Var& steps, std::int64_t bound) {
  const auto step = [&](const Vars& carry) { return Vars{tanh(dot(carry[0], w) + 1), carry[1] + 1}; };
  const Vars initial{ones({4, w.dim(0)}, f64), zeros({}, i64)};
  return sum(while_loop([&](const Vars& carry) { return carry[1] < steps; }, step, initial, bound)[0]);
}

TEST_F(ShortOfMemory, AnyBoundServesEveryOrderOfDerivative) {
  for (const std::int64_t width : {2, 16}) {
    const Var w = noisy({width, width}, 1), steps = scalar(10, i64);
    const auto derivatives = [&](std::int64_t bound) {
      Vars found{grad(settled(w, steps, bound), w)};
      while (found.size() < 3) found.push_back(grad(sum(sin(found.back())), w));
      return found;
    };
    for (const std::int64_t bound : {std::int64_t{1} << 32, std::numeric_limits<std::int64_t>::max()})
      expect_all_same(derivatives(bound), derivatives(10), 1e-9);
  }
}

TEST_F(ShortOfMemory, AHistoryIsAnErrorOnlyOnceItIsFull) {
  const Var w = input("w", f64, {16, 16}), steps = input("steps", i64, {});
  const Tensor weights = noise({16, 16}, 1, 0.1, f64);
  const Function function = compile({w, steps}, {grad(settled(w, steps, 1'000'000), w)});
  const Tensor expected = compile({w, steps}, {grad(settled(w, steps, 100), w)})(weights, 100)[0];
  set_memory_limit(1'000'000);
  expect_close(function(weights, 100)[0], expected, 1e-12);
  EXPECT_ERROR(LimitError, "the memory limit leaves its derivative no room", function(weights, 5000));
  set_memory_limit(20'000'000);
  expect_close(function(weights, 5000)[0], expected, 1e-12);
}

// Memory that a plan has not written is whatever the last call left there.
TEST(AHistory, ShowsNothingOfAnEarlierAndLongerRun) {
  const Var w = input("w", f64, {16, 16}), steps = input("steps", i64, {});
  const auto second_derivative = [&] {
    return compile({w, steps}, {grad(sum(square(grad(settled(w, steps, 1000), w))), w)});
  };
  const Function used = second_derivative();
  used(Tensor::full({16, 16}, nan, f64), 1000);
  const Tensor weights = noise({16, 16}, 1, 0.3, f64);
  for (const int count : {3, 0}) expect_close(used(weights, count)[0], second_derivative()(weights, count)[0], 0);
}

}  // namespace
}  // namespace tenon::testing
