// What a plan writes in place, and what it does when memory is short.
#include <gmock/gmock.h>

#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

// ---- State ----

TEST(InPlace, ACacheThatIsReadAfterItIsWritten) {
  const Extents shape{24, 32, 40};
  for (const int axis : {0, 1, 2}) {
    const Var cache = shared(noise(shape, 1)), place = input("place", i64, {});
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
  EXPECT_EQ(cache.value().slice(0, 8, 9).to_vector<float>()[0], 100);
}

TEST(InPlace, AnEarlierVersionCanUpdateAnotherVariable) {
  const Var a = shared(Tensor::zeros({3})), b = shared(Tensor::full({3}, 9)), i = input("i", i64, {});
  const Var once = set_at(a, {i}, 1), twice = set_at(once, {i + 1}, 2);
  compile({i}, {}, {.updates = {{a, twice}, {b, once}}})(0);
  EXPECT_THAT(a.value().to_vector<float>(), ElementsAre(1, 2, 0));
  EXPECT_THAT(b.value().to_vector<float>(), ElementsAre(1, 0, 0));

  const Var x = floats({0, 0, 0}), y = floats({9, 9, 9}), place = scalar(0, i64);
  const auto chain = [&] {
    const Var first = set_at(x, {place}, 1);
    return Vars{set_at(first, {place + 1}, 2), first};
  };
  const Tensors sides = values_of(cond(place != 0, [&] { return Vars{x, set_at(y, {place}, 3)}; }, chain));
  EXPECT_THAT(sides[0].to_vector<float>(), ElementsAre(1, 2, 0));
  EXPECT_THAT(sides[1].to_vector<float>(), ElementsAre(1, 0, 0));
}

// Adds 1 to each row from `first` on, three times over. At row 500 it doubles the whole instead.
Var with_rows_raised(const Var& table, const Var& first, const Var& count) {
  const auto step = [&](const Vars& carry) {
    const Var row = first + floor_divide(carry[1], 3);
    const auto raised = [&] { return Vars{add_at(carry[0], {row}, 1)}; };
    return Vars{cond(row == 500, [&] { return Vars{carry[0] * 2}; }, raised)[0], carry[1] + 1};
  };
  return while_loop([&](const Vars& carry) { return carry[1] < count; }, step, {table, zeros({}, i64)}, 100'000)[0];
}

TEST(InPlace, StateThatALoopWritesIsPutBackToo) {
  const Tensor before = noise({2000, 16}, 1);
  const Var cache = shared(before), first = input("first", i64, {}), count = input("count", i64, {});
  const Var next = with_rows_raised(cache, first, count);
  const Function step = compile({first, count}, {sum(next[0])}, {.updates = {{cache, next}}});
  // A few rows, more writes than the cache has room, and a write of the whole, each before the row that is not there.
  for (const int start : {1998, 501, 499}) {
    EXPECT_ERROR(IndexError, "index 2000", step(start, 10'000));
    expect_close(cache.value(), before, 0);
  }
  const Tensor expected = compile({first, count}, {next}, {.optimize = Optimize::none})(498, 12)[0];
  step(498, 12);
  expect_close(cache.value(), expected, 0);
}

TEST(InPlace, StateThatALoopWritesNeedsNoCopy) {
  const Var cache = shared(Tensor::zeros({20'000, 16})), places = input("places", i64, {5});
  const auto step = [](const Vars& carry, const Vars& items) {
    const auto raised = [&] { return Vars{add_at(carry[0], {items[0]}, 1)}; };
    return Step{cond(items[0] > 0, raised, [&] { return carry; })};
  };
  const Var next = scan(step, {cache}, {places}).carry[0];
  const Function function = compile({places}, {next[7]}, {.updates = {{cache, next}}});
  EXPECT_LT(function.workspace_bytes({Tensor::full({5}, 7, i64)}), 10'000);
  expect_close(function(Tensor::full({5}, 7, i64))[0], Tensor::full({16}, 5), 0);
}

TEST(InPlace, ASliceOfNamedLengthIsAPart) {
  const Var cache = shared(Tensor::zeros({2048, 64})), rows = input("rows", f32, {"count", 64});
  const Function prefill = compile({rows}, {}, {.updates = {{cache, set_at(cache, {Slice{0, "count"}}, rows)}}});
  EXPECT_THAT(prefill.text({Tensor::zeros({9, 64})}), ::testing::HasSubstr("scatter("));
  prefill(Tensor::full({9, 64}, 1));
  EXPECT_EQ(eval(sum(cache)).item<float>(), 9 * 64);
}

// ---- Carries ----

TEST(InPlace, ACarryThatNeverChangesIsNotCopied) {
  const Var x = noisy({100}, 1), bins = fed(labels({100}, 50'000, 2)), weights = noisy({50'000}, 3);
  const auto step = [](const Vars& carry, const Vars& items) {
    return Step{{add_at(carry[0], {items[1]}, square(items[0]))}};
  };
  const Var gradient = grad(sum(scan(step, {zeros_like(weights)}, {x, bins}).carry[0] * weights), x);
  EXPECT_LT(Planned({gradient}).bytes(), 50'000 * 8 * 3 / 2);
  expect_same(gradient, 2 * x * weights[bins]);
}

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
 protected:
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

TEST_F(ShortOfMemory, ACallFallsBackToThePlanForItsOwnSizes) {
  // The two extents are of one class, which cannot tell which product is the smaller.
  const Var a = input("a", f32, {"n", "m"}), b = input("b", f32, {"m", "n"});
  const Function function = compile({a, b}, {matmul(matmul(a, b), a)});
  set_memory_limit(2 << 20);
  const Tensor product = function(Tensor::full({1024, 257}, 1), Tensor::full({257, 1024}, 1))[0];
  set_memory_limit(0);
  expect_close(product, Tensor::full({1024, 257}, 1024 * 257), 0);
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

TEST_F(ShortOfMemory, NestedHistoriesShareTheRoomThatTheirSizesLeave) {
  const auto gradient_with = [](const Var& x, std::int64_t bound) {
    const auto repeated = [&](const Var& start, int steps, const std::function<Var(const Var&)>& change) {
      const auto step = [&](const Vars& carry) { return Vars{change(carry[0]), carry[1] + 1}; };
      return while_loop([&](const Vars& carry) { return carry[1] < steps; }, step, {start, zeros({}, i64)}, bound)[0];
    };
    const auto inner = [&](const Var& y) { return repeated(y, 100, [](const Var& z) { return sin(z); }); };
    return grad(sum(repeated(x, 2, [&](const Var& y) { return repeated(y, 2, inner); })), x);
  };
  const Tensor data = noise({1025}, 1);
  const Tensor expected = value_of(gradient_with(fed(data), 100));
  set_memory_limit(8 << 20);
  expect_close(value_of(gradient_with(fed(data, {"n"}), 1'000'000)), expected, 1e-5);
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
