#include <gmock/gmock.h>
#include <unistd.h>

#include "cpu/harness.hpp"
#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

TEST(Function, WrongArgumentsNameTheInputAndChangeNothing) {
  const Var images = input("images", f32, {"batch", 3}), labels = input("labels", i64, {"batch"});
  const Var calls = shared(Tensor::zeros({}));
  const Function f = compile({images, labels}, {nn::cross_entropy(images, labels)}, {.updates = {{calls, calls + 1}}});
  const Tensor x = Tensor::zeros({2, 3}), y = Tensor::zeros({2}, i64);
  EXPECT_ERROR(GraphError, R"(takes 2 arguments ("images", "labels"), but was given 1)", f(x));
  EXPECT_ERROR(TypeError, "\"images\" is f32[batch, 3], but its argument is f64[2, 3]", f(x.astype(f64), y));
  EXPECT_ERROR(ShapeError, "\"images\" is f32[batch, 3], but its argument is f32[3, 2]", f(x.transpose(), y));
  EXPECT_ERROR(ShapeError, "i64[1]; batch is 2 in \"images\"", f(x, y.slice(0, 0, 1)));
  EXPECT_ERROR(ShapeError, "\"labels\" is i64[batch], but its argument is a plain number", f(x, 1));
  EXPECT_ERROR(IndexError, "value 3 in \"labels\" is out of the range [0, 3)", f(x, Tensor::full({2}, 3, i64)));
  EXPECT_ERROR(Error, "\"labels\" is an empty Tensor", f(x, Tensor()));
  EXPECT_EQ(calls.value().item<int>(), 0);
  f(x, y);
  EXPECT_EQ(calls.value().item<int>(), 1);
}

TEST(Function, CompileRefusesWhatCannotBeCalled) {
  const Var x = input("x", f32, {}), y = input("y", f32, {}), w = shared(Tensor::zeros({}), "w");
  EXPECT_ERROR(GraphError, "needs \"y\", which is not among the inputs", compile({x}, {x + y}));
  EXPECT_ERROR(GraphError, "listed twice", compile({x, x}, {x}));
  EXPECT_ERROR(GraphError, "\"w\" is not an input", compile({w}, {w}));
  EXPECT_ERROR(GraphError, "cannot be updated", compile({x}, {}, {.updates = {{x, x}}}));
  EXPECT_ERROR(GraphError, "updated twice", compile({x}, {}, {.updates = {{w, x}, {w, x}}}));
  EXPECT_ERROR(TypeError, "the update of \"w\" must be f32[]", compile({x}, {}, {.updates = {{w, cast(x, f64)}}}));
  EXPECT_ERROR(GraphError, "no input's shape gives the extent k", eval(zeros({"k"})));
  EXPECT_ERROR(Error, "empty", Function()());
}

TEST(Function, PlainNumbersTakeTheInputsDtypeIfTheyFit) {
  const Var rate = input("rate", f32, {}), count = input("count", u8, {});
  const Function f = compile({rate, count}, {rate * count});
  EXPECT_EQ(f(0.5, 6)[0].item<double>(), 3);
  EXPECT_EQ(f(2, 3.0)[0].item<double>(), 6);
  EXPECT_ERROR(TypeError, "\"count\" is u8, which cannot hold 1.5", f(1, 1.5));
  EXPECT_ERROR(TypeError, "cannot hold 256", f(1, 256));
}

TEST(Function, ExtentsAreSolvedFromArithmeticOnNames) {
  const Dim n = "n", m = "m";
  const Var a = input("a", f32, {n + m}), b = input("b", f32, {2 * n + 1});
  const Function f = compile({a, b}, {*Operand(m)});
  EXPECT_EQ(f(Tensor::zeros({10}), Tensor::zeros({7}))[0].item<int>(), 7);
  EXPECT_ERROR(ShapeError, "\"b\" is f32[2*n + 1]", f(Tensor::zeros({10}), Tensor::zeros({6})));
}

TEST(Function, PlansAreCachedBySizeAndStrideAndBounded) {
  const Var x = input("x", f32, {"n", 2});
  int plans = 0;
  const Rule counter{"counter", [&](const Var& value) {
                       plans += value.op_name() == "input" ? 1 : 0;
                       return std::nullopt;
                     }};
  const Function f = compile({x}, {sum(x, 0)}, {.rules = {counter}, .disable = {"simplify"}});
  const Tensor square = Tensor::from<float>({1, 2, 3, 4}, {2, 2});
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_THAT(f(square)[0].to_vector<int>(), ElementsAre(4, 6));
    EXPECT_THAT(f(square.transpose())[0].to_vector<int>(), ElementsAre(3, 7));
  }
  EXPECT_EQ(plans, 2);
  for (int n = 3; n < 43; ++n) EXPECT_EQ(f(Tensor::full({n, 2}, 1))[0].to_vector<int>()[0], n);
  f(square);
  EXPECT_EQ(plans, 43);
}

TEST(Function, RunReusesOnlyResultsThatNothingElseSees) {
  const Var x = input("x", f32, {2});
  const Function f = compile({x}, {flip(x, 0) + 1});
  const Tensors one{Tensor::from<float>({1, 2}, {2})}, other{Tensor::from<float>({5, 6}, {2})};
  Tensors results;
  f.run(one, results);
  float* const first = results[0].data<float>().data();
  f.run(one, results);
  EXPECT_EQ(results[0].data<float>().data(), first);

  const Tensor view = results[0].slice(0, 0, 2);
  f.run(other, results);
  EXPECT_THAT(view.to_vector<int>(), ElementsAre(3, 2));
  f.run(Tensors{Tensor::borrow(results[0].data<float>().data(), {2})}, results);
  EXPECT_THAT(results[0].to_vector<int>(), ElementsAre(7, 8));
}

TEST(Function, ListsItsState) {
  Rng rng(1, "noise");
  const Var w = shared(Tensor::zeros({2}), "w");
  const Function f = compile({}, {}, {.updates = train::adam({w}, {rng.normal({2})})});
  std::vector<std::string> names;
  for (const Var& variable : f.state()) names.push_back(variable.name());
  EXPECT_THAT(names, ::testing::UnorderedElementsAre("w", "noise", "adam.step", "adam.w.exp_avg", "adam.w.exp_avg_sq"));
}

TEST(Function, RunsInAForkedChild) {
  set_num_threads(2);
  const Var x = input("x", f32, {256, 256});
  const Function f = compile({x}, {sum(matmul(x, x))});
  const auto works = [&] { return f(Tensor::full({256, 256}, 1))[0].item<int>() == 1 << 24; };
  ASSERT_TRUE(works());
  EXPECT_EXIT((alarm(60), _exit(works() ? 0 : 1)), ::testing::ExitedWithCode(0), "");
}

TENON_TEST_ON_EVERY_TARGET(FusedPrograms);

TEST_P(FusedPrograms, RoundAsTheirOpsDoApart) {
  for (const DType dtype : {f32, f64}) {
    const Var a = fed(noise({70}, 1, 1, dtype)), b = fed(noise({70}, 2, 1, dtype)), c = fed(noise({70}, 3, 1, dtype));
    for (const Var& inner : {a + b, a - b, a * b, -a, square(a)})
      for (const Var& pair : {inner + c, c + inner, inner - c, c - inner, inner * c, c * inner})
        expect_close(value_of(pair), values_of({pair}, {.disable = {"fuse"}})[0], 0);
  }
}

// Around the sizes of a unit, a tile and a block, with every kind of stride.
TEST_P(FusedPrograms, MatchTheReferenceAtAnySizeAndStride) {
  for (const DType dtype : {f32, f64})
    for (const auto& [rows, columns] :
         {std::pair(1, 1), {3, 10}, {7, 32}, {90, 31}, {40, 64}, {130, 33}, {5, 129}, {3, 513}, {2, 4100}}) {
      const auto operand = [&](const Extents& shape, int seed) { return fed(noise(shape, seed, 1, dtype)); };
      const Var dense = operand({2, rows, columns}, 1), across = transpose(operand({columns, rows}, 2));
      const Var spaced = operand({rows, std::int64_t{2} * columns}, 3)[{Slice{{}, {}, -1}, Slice{{}, {}, 2}}];
      const Var mixed = dense * across + operand({columns}, 4) - operand({rows, 1}, 5) * operand({}, 6);
      const Var mask = dense > spaced, chosen = where(mask, tanh(mixed), cast(cast(spaced * 9, i32) * 3, dtype));
      const Var product = matmul(operand({2, rows, 3}, 7), operand({2, 3, columns}, 8));
      expect_all_same({chosen, mask, mixed, exp(product) + spaced}, {chosen, mask, mixed, exp(product) + spaced},
                      dtype == f32 ? 2e-6 : 1e-14);
    }
}

}  // namespace
}  // namespace tenon::testing
