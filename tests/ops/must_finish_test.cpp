// A while_loop for which being cut short by its bound is an error.
#include <gmock/gmock.h>

#include "support/folder.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* cut_short = "the loop must finish, but its condition still holds at the bound, max_steps = 3";

// Halves x until no element is over 1. From 8 that takes 3 steps, and from 9 it takes 4.
Var halved(const Var& x, std::int64_t max_steps = 3, Location where = Location::current()) {
  return while_loop([](const Vars& c) { return amax(c[0]) > 1; }, [](const Vars& c) { return Vars{c[0] / 2}; }, {x},
                    max_steps, {.must_finish = true}, where)[0];
}

// `form` of an x that is filled with `fits` gives `expected` everywhere, and of one filled with `overruns` it throws.
// That holds however the loop is run.
void expect_checked(const std::function<Var(const Var&)>& form, double fits, double expected, double overruns,
                    std::string_view message = cut_short, Location where = Location::current()) {
  for (const std::int64_t width : {2, 3000}) {
    const Var x = input("x", f64, {width}), y = form(x);
    for (const CompileOptions& options :
         std::vector<CompileOptions>{{}, {.optimize = Optimize::none}, {.machine_code = false}}) {
      const Function function = compile({x}, {y}, options);
      expect_thrown<LimitError>(thrown_by([&] { function(Tensor::full({width}, overruns, f64)); }), message, where);
      const Tensor found = function(Tensor::full({width}, fits, f64))[0];
      expect_close(found, Tensor::full(found.shape(), expected, f64), 0, where);
    }
  }
  expect_thrown<LimitError>(thrown_by([&] { reference_values_of({form(doubles({overruns}))}); }), message, where);
}

TEST(MustFinish, AllowsTheLastStepAndNoMore) {
  expect_checked([](const Var& x) { return halved(x); }, 8, 1, 9);
  expect_values(halved(scalar(3)), {0.75});
  expect_values(halved(scalar(0.5)), {0.5});
  EXPECT_ERROR(LimitError, cut_short, eval(halved(ones({}) * 9)));
}

TEST(MustFinish, IsOffByDefault) {
  const auto always = [](const Vars&) { return ones({}, boolean); };
  const auto step = [](const Vars& c) { return Vars{c[0] + 1}; };
  expect_values(while_loop(always, step, {scalar(0)}, 3, WhileOptions())[0], {3});
  EXPECT_ERROR(LimitError, cut_short, value_of(while_loop(always, step, {scalar(0)}, 3, {.must_finish = true})[0]));
}

TEST(MustFinish, WithABoundOfZeroChecksTheFirstTest) {
  expect_checked([](const Var& x) { return halved(x, 0); }, 1, 1, 2, "max_steps = 0");
  expect_checked([](const Var& x) { return grad(sum(halved(x, 0)), x); }, 1, 1, 2, "max_steps = 0");
  expect_checked([](const Var& x) { return vmap([](const Vars& one) { return Vars{halved(one[0], 0)}; }, {x})[0]; }, 1,
                 1, 2, "max_steps = 0");
}

TEST(MustFinish, HoldsWhereOnlyADerivativeIsComputed) {
  expect_checked([](const Var& x) { return grad(sum(halved(x)), x); }, 8, 0.125, 9);
  expect_checked([](const Var& x) { return rop(halved(x), x, ones_like(x)); }, 8, 0.125, 9);
  expect_checked([](const Var& x) { return grad(sum(grad(sum(square(halved(x))), x)), x); }, 8, 1.0 / 32, 9);
}

TEST(MustFinish, HoldsInsideOtherBodiesWhenTheyRun) {
  const auto if_small = [](const Var& x) {
    return cond(amax(x) < 50, [&] { return Vars{halved(x)}; }, [&] { return Vars{x}; })[0];
  };
  expect_checked(if_small, 99, 99, 9);
  const auto thrice = [](const Var& x) {
    const auto step = [&](const Vars& c, const Vars&) { return Step{{halved(c[0]) * x}}; };
    return scan(step, {ones_like(x)}, {}, {.length = 3}).carry[0];
  };
  expect_checked(thrice, 8, 8, 9);
}

TEST(MustFinish, UnderVmapBlamesOnlyLanesThatAreCutShort) {
  const auto each = [](const Vars& one) { return Vars{halved(one[0])}; };
  const auto each_small = [&](const Vars& one) {
    return cond(one[0] < 50, [&] { return each(one); }, [&] { return one; });
  };
  const Var x = doubles({0.5, 8, 3});
  expect_values(vmap(each, {x})[0], {0.5, 1, 0.75});
  expect_values(grad(sum(vmap(each, {x})[0]), x), {1, 0.125, 0.25});
  expect_values(vmap(each_small, {doubles({99, 8, 3})})[0], {99, 1, 0.75});
  for (const Optimize optimize : {Optimize::none, Optimize::full}) {
    const Var over = doubles({0.5, 9, 3}), y = vmap(each, {over})[0];
    for (const Var& result : {y, grad(sum(y), over), vmap(each_small, {doubles({99, 3, 9})})[0]})
      EXPECT_ERROR(LimitError, cut_short, values_of({result}, {.optimize = optimize}));
  }
}

TEST(MustFinish, LeavesASmallLoopOneRoutine) {
  const Planned small({halved(doubles({8, 3}))}), large({halved(fed(Tensor::full({3000}, 8)))});
  EXPECT_THAT(small.function.kernel_text(small.arguments), Not(HasSubstr("check_steps")));
  EXPECT_THAT(large.function.kernel_text(large.arguments), HasSubstr("check_steps"));
}

TEST(MustFinish, NamesItsLineAndChangesNoState) {
  for (const std::int64_t width : {2, 3000}) {
    const Var x = input("x", f32, {width}), calls = shared(Tensor::zeros({})), last = shared(Tensor::zeros({width}));
    const Location here = Location::current();
    const Function step = compile({x}, {}, {.updates = {{calls, calls + 1}, {last, halved(x, 3, here)}}});
    step(Tensor::full({width}, 8));
    EXPECT_ERROR(LimitError, "while_loop: the loop must", step(Tensor::full({width}, 9)));
    EXPECT_ERROR(LimitError, "must_finish_test.cpp:" + std::to_string(here.line), step(Tensor::full({width}, 9)));
    expect_values(stack({calls, amin(last), amax(last)}), {1, 1, 1});
  }
}

TEST(MustFinish, IsOffWithEmptyBraces) {
  const auto halve = [](const Vars& c) { return Vars{c[0] / 2}; };
  expect_values(while_loop([](const Vars& c) { return c[0] > 1; }, halve, {scalar(16)}, 3, {})[0], {2});
}

using MustFinishInFiles = InFolder;

TEST_F(MustFinishInFiles, SurvivesSavingAndLoading) {
  const Var x = input("x", f32, {}), y = halved(x);
  save(at("halve.safetensors"), compile({x}, {y}));
  const Graph parsed = parse_graph(to_text(Graph{{x}, {y}}, {.sources = true}));
  const Function from_text = compile(parsed.inputs, parsed.outputs);
  for (const Function& function : {load_function(at("halve.safetensors")), from_text}) {
    EXPECT_EQ(function(8)[0].item<float>(), 1);
    EXPECT_ERROR(LimitError, cut_short, function(9));
  }
  EXPECT_ERROR(LimitError, "must_finish_test.cpp:", from_text(9));
}

}  // namespace
}  // namespace tenon::testing
