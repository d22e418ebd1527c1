// A rule that is classed as exact changes no bit.
#include <gmock/gmock.h>

#include <bit>
#include <set>

#include "cpu/harness.hpp"
#include "faults/expect.hpp"
#include "ops/primitives/markers.hpp"
#include "support/noise.hpp"
#include "support/sweep.hpp"

namespace tenon::faults {
namespace {

TEST(Numbers, ARuleCalledExactChangesNoBit) {
  Rng rng(1);
  const Tensor t = eval(rng.normal({300, 70}));
  for (const RuleInfo& rule : list_rules())
    for (const int axis : {0, 1}) {
      const auto f = [&](const Var& x) { return sum(tanh(x) * x, axis) * tanh(ones({}) * 0.37); };
      if (rule.accuracy == "exact") {
        EXPECT_TRUE(at(t, f) == at(t, f, {.disable = {rule.name}})) << rule.name;
      }
    }
}

// Values of two matrices, on which each exact rule fires, and each that only a denormal keeps from being so.
Vars targets(const Var& x, const Var& y) {
  const Var row = x[0], rows = broadcast_to(row, x.shape()), column = x[{Slice{}, Slice{0, 1}}];
  const auto same = [](const Vars& in) { return in[0]; };
  const auto tangent = [](const Vars&, const Var&, const Vars& dx) { return dx[0]; };
  const auto step = [&](const Vars& c, const Vars& item) { return Step{{sin(c[0]) * exp(row) + item[0], cos(c[1])}}; };
  const Var state = scan(step, {row, row}, {y}).carry[0], tall = broadcast_to(rows, {2, x.dim(0), x.dim(1)});
  return {exp(x) * y + y * exp(x),
          stop_gradient(x),
          custom_rop(same, tangent, {x}),
          clip(x, y, 2),
          emit(Vanishing{false}, {x}),
          rop(linalg::expm_symmetric(x[{Slice{0, 4}, Slice{0, 4}}]), x, y),
          -(-x),
          x + -y,
          x - -y,
          x * 1,
          x * -1,
          x / 1,
          x - 0,
          pow(x, 1),
          absorbing_multiply(x, 5),
          cast(x, x.dtype()),
          sum(column, 1, keepdims),
          where(ones(x.shape(), boolean), x, y),
          where(x > y, x, x),
          (x > y) | false,
          exp(rows),
          tanh(reshape(x, {-1})),
          reshape(x, x.shape()),
          broadcast_to(x, x.shape()),
          flip(x, std::vector<int>{}),
          reshape(reshape(x, {-1}), {2, -1}),
          tall,
          sum(x[{0, 0}] * reshape(arange(1 << 16), {256, 256}), 0),
          transpose(transpose(x)),
          transpose(column),
          state,
          grad(sum(sin(state)), y),
          sin(x) * y + x,
          tanh(matmul(x, transpose(y)))};
}

// What the values feed, since a rule may change which kernel that takes, or the order of its sums.
Vars with_readers(const Var& value) {
  if (value.dtype() == boolean) return {value};
  Vars all{value, sum(value), sum(value, 0), softmax(value), cumsum(value, 0)};
  if (value.rank() == 2) all.push_back(matmul(transpose(value)[Slice{0, 20}], value));
  return all;
}

bool have_the_same_bits(const Tensor& a, const Tensor& b) {
  const auto are_same = [](double x, double y) {
    return std::bit_cast<std::uint64_t>(x) == std::bit_cast<std::uint64_t>(y) || (std::isnan(x) && std::isnan(y));
  };
  return std::ranges::equal(a.to_vector<double>(), b.to_vector<double>(), are_same);
}

// Each instruction set has its own block sizes, and so its own orders of summing.
TENON_TEST_ON_EVERY_TARGET(ExactRules);

TEST_P(ExactRules, ChangeNoBitOverTheWholeRangeOfBothFloatTypes) {
  // A rule that is not exact may fire because an exact one did, and that is its own doing.
  std::vector<std::string> inexact, exact;
  for (const RuleInfo& rule : list_rules())
    if (rule.name != "lower-contraction") (rule.accuracy == "exact" ? exact : inexact).push_back(rule.name);

  std::set<std::string> fired;
  for (const DType dtype : {f32, f64}) {
    Tensors extreme = testing::pairs_over_the_range(dtype);
    const Extents shape{std::ssize(testing::magnitudes_over_the_range(dtype, 31)),
                        std::ssize(testing::magnitudes_over_the_range(dtype, 1))};
    for (Tensor& points : extreme) points = points.reshape(shape);
    const Tensors ordinary{noise(shape, 1, 1, dtype), noise(shape, 2, 1, dtype)};
    const Var x = input("x", dtype, shape), y = input("y", dtype, shape);
    for (const Var& target : targets(x, y)) {
      const Function with = compile({x, y}, with_readers(target), {.disable = inexact});
      std::set<std::string> rules;
      for (const Firing& firing : with.trace(ordinary)) rules.insert(firing.rule);
      rules.erase("lower-contraction");
      for (const std::string& rule : rules) {
        std::vector<std::string> disabled = inexact;
        disabled.push_back(rule);
        const Function without = compile({x, y}, with_readers(target), {.disable = disabled});
        for (const Tensors& data : {extreme, ordinary})
          EXPECT_TRUE(std::ranges::equal(with(data), without(data), have_the_same_bits)) << rule << " in\n"
                                                                                         << to_text({target});
      }
      fired.merge(rules);
    }
  }
  EXPECT_THAT(fired, ::testing::IsSupersetOf(exact));
}

TEST(MovingABroadcast, ChangesNoBitExceptThroughAProduct) {
  for (const DType dtype : {f32, f64}) {
    const Tensor points = testing::pairs_over_the_range(dtype)[1];
    const Extents shape{std::ssize(testing::magnitudes_over_the_range(dtype, 31)),
                        std::ssize(testing::magnitudes_over_the_range(dtype, 1))};
    const Var x = input("x", dtype, shape), value = exp(broadcast_to(x[0], x.shape()));
    const Vars outputs{value, sum(value), sum(value, 0), softmax(value), cumsum(value, 0)};
    const Function with = compile({x}, outputs, {.disable = {"fuse-rows"}});
    const Function without = compile({x}, outputs, {.disable = {"fuse-rows", "broadcast-last"}});
    for (const Tensor& data : {points.reshape(shape), noise(shape, 1, 1, dtype)}) {
      EXPECT_THAT(with.trace({data}), ::testing::Contains(::testing::Field(&Firing::rule, "broadcast-last")));
      EXPECT_TRUE(std::ranges::equal(with(data), without(data), have_the_same_bits));
    }
  }
}

}  // namespace
}  // namespace tenon::faults
