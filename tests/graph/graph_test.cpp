#include <random>

#include "graph/leaves.hpp"
#include "graph/traverse.hpp"
#include "support/check.hpp"

namespace tenon::testing {
namespace {

TEST(Dim, EqualExpressionsAreEqual) {
  const Dim n = "n", m = "m";
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ((4 * n + 7) / 2, 2 * n + 3);
  EXPECT_EQ(n / 2 / 3, n / 6);
  EXPECT_EQ(floor_quotient(n * m + m, n + 1), m);
  EXPECT_EQ(min_of(n, 1) + max_of(n - 1, 0), n);
  EXPECT_EQ(min_of(n, m), min_of(m, n));
  EXPECT_EQ((n - n).known(), 0);
  EXPECT_NE(n, m);
  EXPECT_NE(n / 2 * 2, n);
  EXPECT_EQ(str(2 * n * m - (n + 1) / 2 + 3), "2*m*n - floor((n + 1) / 2) + 3");
}

TEST(Dim, SimplifyingNeverChangesAValue) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const Bindings bindings{{"m", random() % 6}, {"n", random() % 6}};
    std::vector<std::pair<Dim, std::int64_t>> made{{"m", bindings.at("m")}, {"n", bindings.at("n")}, {1, 1}, {-3, -3}};
    for (int step = 0; step < 6; ++step) {
      const auto [a, u] = made[random() % made.size()];
      const auto [b, v] = made[random() % made.size()];
      const std::int64_t divisor = 2 + static_cast<std::int64_t>(random() % 3);
      const std::vector<std::pair<Dim, std::int64_t>> choices{
          {a + b, u + v},
          {a - b, u - v},
          {a * b, u * v},
          {max_of(a, b), std::max(u, v)},
          {min_of(a, b), std::min(u, v)},
          {a / divisor, (u - (u % divisor + divisor) % divisor) / divisor}};
      const auto& [dim, value] = made.emplace_back(choices[random() % choices.size()]);
      ASSERT_EQ(substitute(dim, bindings), value) << dim;
      ASSERT_TRUE(value >= 0 || !is_nonnegative(dim)) << dim;
      if (std::abs(value) > 10000) break;
    }
  }
}

TEST(Dim, RefusesBadInput) {
  EXPECT_ERROR(ShapeError, "divided by zero", Dim("n") / 0);
  EXPECT_ERROR(LimitError, "64 bits", Dim(INT64_MAX) + 1);
  EXPECT_ERROR(ShapeError, "cannot be empty", Dim(""));
}

TEST(Graph, BuildingNeitherMergesNorDropsNodes) {
  const Var x = input("x", f32, {3});
  EXPECT_FALSE(exp(x).is(exp(x)));
  for (const Var& same : {cast(x, f32), reshape(x, {3}), x[ellipsis], sum(x, std::vector<int>{}), einsum("i", {x})})
    EXPECT_FALSE(same.is(x));
  EXPECT_TRUE(x.named("y").is(x));
  EXPECT_EQ(exp(x).op_name(), "exp");
  EXPECT_TRUE(exp(x).operands()[0].is(x));
}

TEST(Graph, TextIsOneNodeToALineAndNamesStayNames) {
  const Var x = input("x", f32, {"batch", 2}), odd = input("a = \"b\"\n", f32, {"batch", 2});
  const Var y = tanh(x * 0.1).named("x");
  EXPECT_EQ(to_text({cumsum(y + odd, 1, {.reverse = true})}), R"(tenon 1
x = input() : f32[batch, 2]
"a = \"b\"\x0a" = input() : f32[batch, 2]
%0 = full(0.1) : f32[batch, 2]
%1 = multiply(x, %0) : f32[batch, 2]
x.1 = tanh(%1) : f32[batch, 2]
%2 = add(x.1, "a = \"b\"\x0a") : f32[batch, 2]
%3 = cumsum(%2, axis=1, reverse=true) : f32[batch, 2]
return %3
)");
}

TEST(Graph, SharedVariablesAndConstantsCopy) {
  const Tensor source = Tensor::full({2}, 1);
  const Var state = shared(source, "w"), fixed = constant(source);
  source.data<float>()[0] = 5;
  const Tensor snapshot = state.value();
  state.set_value(Tensor::full({2}, 2));
  expect_close(snapshot, Tensor::full({2}, 1), 0);
  expect_close(eval(state + fixed), Tensor::full({2}, 3), 0);
  EXPECT_ERROR(ShapeError, "\"w\" is f32[2], but the value is f32[3]", state.set_value(Tensor::zeros({3})));
  EXPECT_ERROR(TypeError, "f64[2]", state.set_value(Tensor::zeros({2}, f64)));
  EXPECT_ERROR(GraphError, "not a shared variable", fixed.value());
  EXPECT_ERROR(GraphError, "empty", exp(Var()));
}

TEST(Verifier, FindsOpenBodiesAndBadParameters) {
  const Var x = input("x", f32, {}), y = input("y", f32, {});
  EXPECT_NO_THROW(verify({{x, y}, {x + y}}));
  EXPECT_ERROR(GraphError, "\"y\" is not a parameter", verify({{x}, {x + y}}));
  EXPECT_ERROR(GraphError, "is a parameter twice", verify({{x, x}, {x}}));
  EXPECT_ERROR(GraphError, "is not an input", verify({{exp(x)}, {}}));
}

TEST(Verifier, FindsATypeRuleThatChangesItsMind) {
  int calls = 0;
  const Primitive fickle("fickle", {.infer = [&](const Vars&) { return TensorType{f32, {++calls}}; },
                                    .kernel = [](const Tensors&, const Tensor&) {},
                                    .rop = [](const Vars&, const Var& y, const Vars&) { return y; }});
  EXPECT_ERROR(GraphError, "the types of fickle have changed", verify({{}, {fickle({})}}));
}

}  // namespace
}  // namespace tenon::testing
