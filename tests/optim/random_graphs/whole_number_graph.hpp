// A random graph on small whole numbers in f64, so that sums in any order are exact and comparisons cannot flip.
// It has updates and empty axes, and for odd seeds NaN and infinities.
#pragma once

#include <numeric>

#include "graph/dims.hpp"
#include "optim/random_graphs/choices.hpp"
#include "support/check.hpp"

namespace tenon::testing {

class WholeNumberGraph : Choices {
 public:
  explicit WholeNumberGraph(unsigned seed) : Choices(seed), finite(seed % 2 == 0) {
    for (int i = 0; i < 3; ++i) add_leaf(any_shape());
    for (int steps = 4 + below(16); steps > 0; --steps)
      if (const Value made = grown(pick()); made.bound < 1e6 && size_of(made.var) < 3000) values_.push_back(made);

    outputs = {values_.back().var, pick().var, pick().var > 0};
    for (const Var& target : Vars(state_))
      if (below(4) > 0) updates.push_back({target, shaped(target.shape()).var + (below(2) == 0 ? 1 : 0) * target});
    // With NaN or infinity, a derivative depends on the order of its products.
    const Var cotangent = shaped(outputs[0].shape()).var;
    if (finite) outputs.push_back(lop(outputs[0], values_[0].var, cotangent, Disconnected::zero));
  }

  bool finite;
  Vars outputs;
  Updates updates;

 private:
  struct Value {
    Var var;
    double bound;  // On its finite elements.
  };

  Value pick() { return below(2) == 0 ? values_.back() : one_of(values_); }
  std::int64_t any_extent() { return below(25) == 0 ? 0 : one_of<int>({1, 2, 2, 3, 3, 4, 32, 35}); }
  static std::int64_t size_of(const Var& x) { return extent_of(product_of(x.shape())); }

  Shape any_shape() {
    Shape shape;
    for (int rank = below(4); rank > 0; --rank) shape.emplace_back(shape.empty() ? any_extent() : 1 + below(4));
    shuffle(shape);
    return shape;
  }

  Value add_leaf(const Shape& shape) {
    Extents reversed = extents_of(shape);
    std::ranges::reverse(reversed);
    const Tensor data = Tensor::zeros(reversed, f64);
    for (double& element : data.data<double>())
      element = !finite && below(40) == 0 ? one_of<double>({nan, inf, -inf, -0.0}) : below(5) - 2;
    const Tensor value = data.transpose();
    const int kind = below(6);
    return values_.emplace_back(Value{kind < 2    ? state_.emplace_back(shared(value))
                                      : kind == 2 ? constant(value)
                                                  : fed(kind == 3 ? value : value.clone()),
                                      2});
  }

  // An existing value if one fits, so that subexpressions are shared.
  Value shaped(const Shape& shape) {
    std::vector<Value> fitting = values_;
    std::erase_if(fitting, [&](const Value& value) { return value.var.shape() != shape; });
    return fitting.empty() || below(5) == 0 ? add_leaf(shape) : one_of(fitting);
  }

  Value broadcasting_with(const Var& x) {
    Shape shape(x.shape().begin() + (below(4) == 0 ? below(x.shape().size() + 1) : 0), x.shape().end());
    for (Dim& dim : shape) dim = below(6) == 0 ? 1 : dim;
    return shaped(shape);
  }

  Var positions(const Dim& count, const Dim& extent) {
    Numbers rows(static_cast<std::size_t>(extent_of(count)));
    for (double& row : rows) row = below(static_cast<std::size_t>(extent_of(extent)));
    return integers(rows);
  }

  Value elementwise(const Value& a) {
    const auto [y, bound] = broadcasting_with(a.var);
    const Var& x = a.var;
    const double number = one_of<double>({0, 1, -1, 2});
    switch (below(10)) {
      case 0: return {x + y, a.bound + bound};
      case 1: return {x - -y, a.bound + bound};
      case 2: return {x * y, a.bound * bound};
      case 3: return {x * number - number, 2 * a.bound + 2};
      case 4: return {-x, a.bound};
      case 5: return {where(x > y, x, y + 1), a.bound + bound + 1};
      case 6: return {pow(x, 2), a.bound * a.bound};
      case 7: return {cast(cast(clip(x, -9, 9), i32) * 2, f64), 18};
      case 8: return {relu(x) + abs(y), a.bound + bound};
      default: return {maximum(x, y), a.bound + bound};
    }
  }

  Value rearranged(const Value& a, int axis) {
    const Var& x = a.var;
    std::vector<int> order(x.shape().size());
    std::iota(order.begin(), order.end(), 0);
    shuffle(order);
    const std::int64_t length = extent_of(x.dim(axis));
    switch (below(12)) {
      case 9: return {x - sum(x * 2, axis, keepdims), a.bound * 2 * static_cast<double>(length + 1)};
      case 10: return {expand_dims(-sum(abs(x), axis), axis) + x, a.bound * static_cast<double>(length + 1)};
      case 11: {
        const auto [y, bound] = broadcasting_with(x);
        return {sum(x * y, axis), a.bound * bound * static_cast<double>(length)};
      }
      case 0: return {transpose(x, order), a.bound};
      case 1:
        return {reshape(x, below(2) == 0 ? Shape{size_of(x)} : Shape(x.shape().rbegin(), x.shape().rend())), a.bound};
      case 2: return {x[Slice{below(3), {}, one_of<int>({1, 2, -1})}], a.bound};
      case 3: return {repeat(x, 2, axis), a.bound};
      case 4: return {concatenate({x, flip(x, axis)}, axis), a.bound};
      case 5: return {cumsum(x, axis), a.bound * static_cast<double>(length)};
      case 6:
        return {sum(x, std::vector(order.begin() + below(order.size()), order.end()),
                    below(2) == 0 ? keepdims : KeepDims::no),
                a.bound * static_cast<double>(size_of(x))};
      case 7: return length == 0 ? a : Value{take(x, positions(any_extent(), length), axis), a.bound};
      default: return x.dim(0) == 0 ? a : Value{add_at(x, {positions(x.dim(0), x.dim(0))}, x), a.bound * 36};
    }
  }

  Value contracted(const Value& a, int axis) {
    const Var& x = a.var;
    const Dim depth = x.dim(axis);
    const int kind = below(x.rank() > 1 && x.dim(0) != 0 ? 5 : 3);
    const auto [y, bound] = shaped(kind == 0   ? Shape{depth}
                                   : kind == 1 ? Shape{depth, any_extent()}
                                   : kind == 2 ? Shape{any_extent(), depth}
                                   : kind == 3 ? Shape{x.dim(0), x.dim(-1)}
                                               : Shape{3, x.dim(-1)});
    const double total = a.bound * bound * 36;
    if (kind < 3) return {tensordot(x, y, axis, kind == 2 ? 1 : 0), total};
    return {einsum("k...j,kj->...k", {kind == 3 ? x : x[positions(3, x.dim(0))], y}), total};
  }

  Value looped(const Value& a) {
    const Var& x = a.var;
    const Shape row(x.shape().begin() + 1, x.shape().end());
    const Value start = shaped(row), weights = shaped(row.empty() ? Shape() : Shape{row.back(), row.back()});
    const auto step = [&](const Vars& carry, const Vars& item) {
      const Var moved = dot(item[0], weights.var) + carry[0];
      const Var next = cond(sum(item[0]) > 0, [&] { return Vars{moved}; }, [&] { return Vars{-carry[0]}; })[0];
      return Step{{x.dim(0) == 2 ? dot(moved, weights.var) : x.dim(0) == 3 ? moved : next}, {carry[0]}};
    };
    const Step result = scan(step, {start.var}, {x}, {.reverse = below(2) == 0});
    return {below(2) == 0 ? result.carry[0] : result.outputs[0], (start.bound + a.bound) * weights.bound * 1000};
  }

  Value grown(const Value& a) {
    const int kind = below(10);
    if (kind < 4 || a.var.rank() == 0) return elementwise(a);
    const int axis = below(a.var.shape().size());
    return kind < 7 ? rearranged(a, axis) : kind < 9 ? contracted(a, axis) : looped(a);
  }

  std::vector<Value> values_;
  Vars state_;
};

}  // namespace tenon::testing
