// One function serves every size, and plans once for each class of them.
#include <gmock/gmock.h>

#include "runtime/compiled.hpp"
#include "support/check.hpp"
#include "support/sized_models.hpp"

namespace tenon::testing {
namespace {

// The distinct blueprints that a function has used. Holding them keeps their addresses apart.
class Blueprints {
 public:
  void add(const Function& function, const Tensors& arguments) {
    const std::shared_ptr<const Plan> plan = compiled_of(function).plan_for(arguments);
    plans_.try_emplace(&plan->program.blueprint(), plan);
  }
  std::size_t count() const { return plans_.size(); }

 private:
  std::map<const Blueprint*, std::shared_ptr<const Plan>> plans_;
};

Pass counting(int& runs) {
  return {"count", [&runs](const Vars& outputs) {
            ++runs;
            return outputs;
          }};
}

TEST(SizeClasses, GiveWhatFixedSizesGive) {
  for (const SizedModel& model : SizedModel::all()) {
    const Function named = model.compiled("n", f64);
    for (const std::int64_t size : {1, 2, 5, 16, 11, 64, 17, 33, 65, 200}) {
      SCOPED_TRACE(model.name + " at " + std::to_string(size));
      const Tensors arguments = model.arguments(size, f64);
      const Tensors actual = named(arguments), expected = model.compiled(size, f64)(arguments);
      for (std::size_t i = 0; i < actual.size(); ++i) expect_close(actual[i], expected[i], 1e-9);
    }
  }
}

TEST(SizeClasses, ArePlannedOnce) {
  for (const SizedModel& model : SizedModel::all()) {
    const Function function = model.compiled();
    Blueprints blueprints;
    for (std::int64_t size = 17; size <= 256; ++size) blueprints.add(function, model.arguments(size));
    EXPECT_EQ(blueprints.count(), 2) << model.name;
  }
}

TEST(SizeClasses, AreFewUpToAMillion) {
  const Var x = input("x", f32, {"n"});
  const Function function = compile({x}, {softmax(x) * sum(x)});
  const Tensor data = Tensor::zeros({1'000'000});
  Blueprints blueprints;
  for (std::int64_t size = 1; size <= 1'000'000; size += 1 + size / 100)
    blueprints.add(function, {data.slice(0, 0, size)});
  EXPECT_EQ(blueprints.count(), 13);
}

TEST(SizeClasses, TakeWindowsOfALongerBuffer) {
  const Var x = input("x", f64, {3, "time", 4});
  const Function function = compile({x}, {dot(tanh(x), transpose(x[0]))});
  Blueprints blueprints;
  for (std::int64_t length = 17; length <= 64; ++length) {
    const Tensor window = noise({3, 70 + length % 5, 4}, 1, 1, f64).slice(1, 0, length);
    blueprints.add(function, {window});
    expect_close(function(window)[0], function(window.clone())[0], 1e-13);
  }
  EXPECT_EQ(blueprints.count(), 1);
}

TEST(SizeClasses, LeaveNoTraceOfEarlierCalls) {
  for (const SizedModel& model : SizedModel::all()) {
    const Function upwards = model.compiled(), downwards = model.compiled();
    std::map<std::int64_t, Tensors> results;
    for (std::int64_t size = 17; size <= 80; ++size) results[size] = upwards(model.arguments(size));
    for (std::int64_t size = 80; size >= 17; size -= 3) {
      SCOPED_TRACE(model.name + " at " + std::to_string(size));
      const Tensors later = downwards(model.arguments(size));
      for (std::size_t i = 0; i < later.size(); ++i) expect_close(later[i], results[size][i], 0);
    }
  }
}

TEST(SizeClasses, StillCheckEachSize) {
  const Var x = input("x", f32, {1, 1, "n"}), y = input("y", f32, {"m"});
  const Function function = compile({x, y}, {conv1d(x, ones({1, 1, 10})), y[8]});
  const auto call = [&](std::int64_t n, std::int64_t m) { return function(Tensor::zeros({1, 1, n}), noise({m}, 1)); };
  EXPECT_EQ(call(10, 9)[0].shape(), (Extents{1, 1, 1}));
  EXPECT_ERROR(ShapeError, "conv1d", call(8, 9));
  EXPECT_ERROR(Error, "8", call(10, 8));
  EXPECT_EQ(call(16, 16)[1].item<float>(), noise({16}, 1).to_vector<float>()[8]);
}

TEST(SizeClasses, NameTheLineOfTheLayerThatFailed) {
  const Var x = input("x", f32, {"n", 2}), first = input("first", i64, {"n"}), second = input("second", i64, {"n"});
  const Function function = compile({x, first, second}, {x[first], x[second]});
  const Tensor good = Tensor::zeros({7}, i64), bad = Tensor::full({7}, 7, i64);
  EXPECT_ERROR(IndexError, "first", function(Tensor::zeros({7, 2}), bad, good));
  EXPECT_ERROR(IndexError, "second", function(Tensor::zeros({7, 2}), good, bad));
}

TEST(SizeClasses, ShareKernelsOnlyBetweenAlikeSteps) {
  const auto works_for = [](int layers, double growth) {
    const Var w = input("w", f64, {3, 3}), x = input("x", f64, {"n", 3});
    Var y = x;
    for (int layer = 0; layer < layers; ++layer) y = tanh(dot(y, w) * (1 + growth * layer) + 1);
    const Function function = compile({w, x}, {y});
    const Tensors arguments{noise({3, 3}, 1, 1, f64), noise({9, 3}, 2, 1, f64)};
    expect_close(function(arguments)[0], compile({w, x}, {y}, {.optimize = Optimize::none})(arguments)[0], 1e-12);
    return compiled_of(function).plan_for(arguments)->program.blueprint().works.size();
  };
  EXPECT_EQ(works_for(40, 0), works_for(4, 0));
  EXPECT_GE(works_for(40, 0.01), 40);
}

TEST(SizeClasses, GiveWayWhereExtentsAreTooIntricate) {
  const auto outputs_for = [](const Var& x) {
    Vars chunks;
    for (int i = 0; i < 48; ++i) chunks.push_back(sin(x[Slice{4 * i, 4 * i + 4}]));
    Var window = x;
    for (int i = 0; i < 12; ++i) window = concatenate({window, sum(sin(window), 0, keepdims)})[Slice{-40}];
    return Vars{sum(matmul(concatenate(chunks), transpose(concatenate(chunks)))), window};
  };
  for (const std::int64_t size : {20, 100}) {
    const Tensor data = noise({size, 4}, 1, 1, f64);
    const Vars named = outputs_for(fed(data, {"n", 4})), fixed = outputs_for(fed(data));
    for (const std::size_t i : {0U, 1U}) expect_close(value_of(named[i]), value_of(fixed[i]), 1e-12);
  }
}

TEST(SizeClasses, LetASmallLoopBeOneKernel) {
  const auto kernels_for = [](const Dim& width) {
    const Var x = input("x", f32, {"time", width});
    const auto step = [](const Vars& carry, const Vars& items) { return Step{{sin(carry[0]) / 2 + items[0]}}; };
    return compile({x}, scan(step, {zeros({width})}, {x}).carry).kernel_count({Tensor::zeros({100, 7})});
  };
  EXPECT_EQ(kernels_for("width"), kernels_for(7));
}

TEST(SizeClasses, HaveFaultsThatBisectFindsAndReduceDeclines) {
  const Rule wrong{"wrong", [](const Var& value) -> std::optional<Var> {
                     if (value.op_name() != "exp" || value.dim(0).known()) return std::nullopt;
                     return value.operands()[0];
                   }};
  const Var x = input("x", f32, {"n"});
  const Function function = compile({x}, {exp(x)}, {.rules = {for_any_size(wrong)}});
  EXPECT_EQ(bisect(function, {noise({6}, 1)}).value_or(Firing()).rule, "wrong");
  EXPECT_ERROR(Error, "shows only while they have names", reduce(function, {noise({6}, 1)}));
}

TEST(UsersRules, SeeNumbersForEachSize) {
  std::set<std::int64_t> seen;
  const Rule rule{"look", [&](const Var& value) -> std::optional<Var> {
                    if (value.op_name() == "exp") seen.insert(value.dim(0).known().value_or(-1));
                    return std::nullopt;
                  }};
  const Var x = input("x", f32, {"n"});
  const Function function = compile({x}, {exp(x)}, {.rules = {rule}});
  for (const std::int64_t size : {20, 21, 22}) function(Tensor::zeros({size}));
  EXPECT_THAT(seen, ::testing::ElementsAre(20, 21, 22));
}

TEST(UsersRules, RunOnceIfTheyNeedNoSizes) {
  int runs = 0;
  const Var x = input("x", f32, {"n"}), any = wildcard();
  const Function function = compile(
      {x}, {exp(x)},
      {.rules = {for_any_size(pattern("to-twice", exp(any), 2 * any))}, .passes = {for_any_size(counting(runs))}});
  Blueprints blueprints;
  for (std::int64_t size = 5; size <= 64; ++size) {
    expect_close(function(Tensor::full({size}, 3))[0], Tensor::full({size}, 6), 0);
    blueprints.add(function, {Tensor::zeros({size})});
  }
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(blueprints.count(), 2);
}

}  // namespace
}  // namespace tenon::testing
