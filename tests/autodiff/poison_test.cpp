// Random programs that drop some of their data. Whatever stands in the dropped places, derivatives must not change.
#include <gmock/gmock.h>

#include <cstdlib>
#include <random>

#include "support/check.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

// Builds a chain of ops on matrices, with a weight wherever one fits.
class Program {
 public:
  Program(int seed, Var x) : random_(static_cast<std::uint32_t>(seed)), y_(std::move(x)) {
    y_ = pick(2) == 0 ? log(y_) : sqrt(y_) * weight(shape());
    for (int steps = 2 + pick(4); steps > 0; --steps) y_ = pick(2) == 0 ? dropped() : mixed();
    y_ = dropped();
  }

  Var cost() const { return sum(sin(y_)); }
  const Vars& weights() const { return weights_; }

 private:
  int pick(std::int64_t count) { return static_cast<int>(random_() % static_cast<std::uint64_t>(count)); }
  std::int64_t extent(int axis) const { return shape()[static_cast<std::size_t>(axis)]; }
  Extents shape() const { return {y_.dim(0).known().value_or(0), y_.dim(1).known().value_or(0)}; }
  Var weight(const Extents& extents) { return weights_.emplace_back(noisy(extents, pick(1000))); }
  Var positions(const Extents& extents, std::int64_t limit) { return fed(labels(extents, limit, pick(1000))); }

  Var dropped() {
    const int axis = pick(2);
    const Slice part{pick(extent(axis)), {}, pick(4) == 0 ? -1 : 1 + pick(2)};
    switch (pick(8)) {
      case 0: return axis == 0 ? y_[part] : y_[{Slice{}, part}];
      case 1: return take(y_, positions({3}, extent(axis)), axis);
      case 2: return take_along_axis(y_, positions({extent(0), 2}, extent(1)), 1);
      case 3: return where(noisy(shape(), pick(1000)) > 0, y_, 0.5);
      case 4: return where(noisy({extent(0), 1}, pick(1000)) > 0, 0.5, y_);
      case 5: return set_at(y_, {positions({1}, extent(0))}, 0.5);
      case 6: return set_at(y_, {Slice{}, part}, 0.5);
      default: return tril(y_, pick(2));
    }
  }

  Var mixed() {
    const int axis = pick(2);
    switch (pick(16)) {
      case 0: return tanh(y_ * weight({extent(1)}));
      case 1: return matmul(y_, weight({extent(1), 3}));
      case 2: return matmul(weight({3, extent(0)}), y_);
      case 3: return transpose(y_);
      case 4: return reshape(y_, {extent(1), extent(0)});
      case 5: return concatenate({y_, weight(shape()), square(y_)}, axis);
      case 6: return y_ + sum(square(y_), axis, keepdims);
      case 7: return softmax(y_, axis);
      case 8: return cumsum(y_, axis, {.reverse = pick(2) == 0, .exclusive = pick(2) == 0}) + 0.5;
      case 9: return cumprod(y_, axis, {.reverse = pick(2) == 0});
      case 10: return conv2d(expand_dims(y_, {0, 1}), weight({1, 1, 1, 3}), {.padding = {0, 1}})[{0, 0}];
      case 11: return conv1d(expand_dims(y_, 0), weight({extent(0), 1, 1}), {.groups = static_cast<int>(extent(0))})[0];
      case 12: return linalg::solve(4 * eye(extent(0), f64) + weight({extent(0), extent(0)}) / extent(0), y_);
      case 13: return y_ * l2_norm(y_ + 3, axis, keepdims);
      case 14: return recompute([&](const Vars& v) { return Vars{sin(v[0])}; }, {y_})[0];
      default: {
        const Var w = weight({extent(1)});
        const auto step = [&](const Vars& c, const Vars& row) { return Step{{sin(c[0] * w + row[0])}, {c[0] + 0.5}}; };
        return scan(step, {w}, {y_}, {.reverse = axis == 0}).outputs[0];
      }
    }
  }

  std::mt19937 random_;
  Var y_;
  Vars weights_;
};

TEST(Poison, DroppedDataChangeNoDerivative) {
  const char* asked = std::getenv("TENON_RANDOM_GRAPHS");
  int poisoned = 0;
  const int count = asked != nullptr ? std::stoi(asked) : 150;
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    const Tensor clean = eval(constant(noise({4, 5}, seed, 0.4, f64)) + 1.5);
    const Var x = fed(clean);
    const Program program(seed, x);
    SCOPED_TRACE(std::to_string(seed) + "\n" + to_text({program.cost()}));
    Vars wrt{x}, directions;
    wrt.insert(wrt.end(), program.weights().begin(), program.weights().end());
    for (const Var& value : wrt) directions.push_back(ones_like(value));
    Vars all = grad(program.cost(), wrt, Disconnected::zero);
    for (const Vars& second : {hvp(program.cost(), wrt, directions, Disconnected::zero),
                               grad(rop(program.cost(), wrt, directions, Disconnected::zero), wrt, Disconnected::zero)})
      all.insert(all.end(), second.begin(), second.end());
    all.push_back(program.cost());

    Planned planned(all, {}, {x});
    const Tensors expected = planned.run();
    // An element is unread if a NaN in its place leaves the cost alone.
    Tensor data = clean.clone();
    planned.arguments[0] = data;
    for (double& element : data.data<double>()) {
      const double before = std::exchange(element, nan);
      const bool is_unread = planned.run().back().item<double>() == expected.back().item<double>();
      element = !is_unread ? before : ++poisoned % 2 == 0 ? nan : 0;
    }
    const Tensors found = planned.run();
    for (std::size_t i = 0; i < all.size(); ++i) expect_close(found[i], expected[i], 1e-12);
  }
  EXPECT_GT(poisoned, 5 * count);
}

// The plan has no boolean but those that the model itself computes.
void expect_unguarded(const Vars& derivatives, int choices, Location where = Location::current()) {
  const Planned planned(derivatives);
  const ::testing::ScopedTrace trace(where.file, where.line, planned.text());
  EXPECT_EQ(planned.count("where"), choices);
  EXPECT_EQ(planned.count("bitwise_or") + planned.count("bitwise_and") + planned.count("absorbing_multiply"), 0);
}

TEST(Guards, CostNothingWhereNothingIsDropped) {
  const Var x = noisy({6, 4}, 1), w = noisy({4, 8}, 2), v = noisy({8, 3}, 3), classes = fed(labels({6}, 3, 4));
  const Var logits = matmul(tanh(matmul(sqrt(x), w)), v);
  expect_unguarded(hvp(sum(log(logits)), {x, w, v}, {x, w, v}), 0);
  expect_unguarded(grad(nn::cross_entropy(logits, classes), {x, w, v}), 1);
  expect_unguarded(grad(sum(log_softmax(logits)[{arange(6), classes}]), {x, w, v}), 1);
  expect_unguarded(grad(sum(amax(logits, 1)), {x, w, v}), 1);
  expect_unguarded(grad(sum(where(logits > 0, logits, 0.1 * logits)), {x, w, v}), 2);
  expect_unguarded(grad(sum(square(logits[Slice{1}] - logits[Slice{0, -1}])), {x, w, v}), 0);

  const auto cell = [&](const Vars& state, const Vars& row) {
    const Vars gates = split(dot(row[0] + concatenate({state[0], state[0]}), w), 4);
    const Var memory = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
    return Step{{sigmoid(gates[3]) * tanh(memory), memory}};
  };
  expect_unguarded(grad(sum(scan(cell, {zeros({2}, f64), zeros({2}, f64)}, {sqrt(x)}).carry[0]), {x, w}), 0);
}

TEST(Guards, StopAtATriangle) {
  const Var x = sqrt(noisy({5, 5}, 1)), b = noisy({5}, 2);
  const Var factor = linalg::cholesky(x), fit = sum(linalg::solve_triangular(factor, b)) + sum(log(diagonal(factor)));
  for (const Var& cost : {fit, sum(sin(nn::attention(x, x, x, {.causal = true})))}) {
    const Planned planned({grad(cost, x.operands()[0])});
    EXPECT_EQ(planned.count("less"), 0) << planned.text();
  }
}

TEST(Guards, TheMaskOfATableIsNotWrittenAtEachStep) {
  const Var x = noisy({50}, 1), table = exp(x);
  const auto step = [&](const Vars& c, const Vars& i) { return Step{{tanh(c[0] + table[i[0]])}}; };
  const std::string plan = Planned({grad(scan(step, {zeros({}, f64)}, {arange(40)}).carry[0], x)}).text();
  EXPECT_THAT(plan, ::testing::ContainsRegex("\n%[0-9]+ = scatter[^:]*: boolean.50."));
}

TEST(Guards, CostANetworkOfRelusNothing) {
  const Var x = noisy({6, 4}, 1), w = noisy({4, 8}, 2), v = noisy({8, 8}, 3);
  expect_unguarded(grad(sum(relu(matmul(relu(matmul(x, w)), v))), {w, v}), 2);
  expect_unguarded(grad(sum(relu(matmul(nn::layer_norm(matmul(x, w)), v))), {w}), 1);
}

}  // namespace
}  // namespace tenon::testing
