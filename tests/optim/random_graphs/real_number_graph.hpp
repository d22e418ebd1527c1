// A random graph on real numbers in f32 or f64, with named extents and derivatives.
//
// Its results must be well defined, so that a difference is a fault and not bad luck. So every value stays finite and
// of about unit size, and functions keep away from their poles. Masks and branches test only inputs, which no rewrite
// can round to the other side. Kinks such as `relu` appear only in graphs that are not differentiated.
#pragma once

#include <numeric>

#include "optim/random_graphs/real_number_leaves.hpp"

namespace tenon::testing {

class RealNumberGraph : public RealNumberLeaves {
 public:
  explicit RealNumberGraph(unsigned seed) : RealNumberLeaves(seed), is_differentiated(one_in(2)) {
    room_ =
        one_of<std::int64_t>({30, 100, 100, 600, 600, 600, 1100, 1100, 2500, 2500, is_differentiated ? 600 : 17000});
    values_.push_back(new_input(first_shape()));
    for (int steps = 2 + below(is_differentiated ? 5 : 10); steps > 0; --steps)
      if (const Var made = grown(one_in(4) ? one_of(values_) : values_.back()); size_of(made) <= 2 * room_)
        values_.push_back(made);
    outputs = {values_.back(), one_of(values_)};
    if (is_differentiated) differentiate();
  }

  const bool is_differentiated;
  Vars outputs;

  // If it is differentiated, then by its first input and along its last, and these are the places of its outputs.
  enum Output : std::size_t { value, cost, gradient, value_tangent, gradient_tangent };

 private:
  Shape first_shape() {
    const bool has_names = one_in(2);
    Shape shape;
    std::int64_t room = room_;
    for (int rank = one_of<int>({1, 2, 2, 2, 3, 3, 4, 4}); rank > 0; --rank) {
      // The axes of an image share the room more evenly.
      const std::int64_t share = rank > 2 ? room / (std::int64_t{4} << rank) + 3 : room;
      const std::int64_t extent = shape.empty() && rank <= 2 && one_in(2) ? long_extent(share) : any_extent(share);
      shape.push_back(has_names && extent > 1 && !one_in(3) ? new_name(extent) : Dim(extent));
      room /= extent;
    }
    shuffle(shape);
    return shape;
  }

  // An existing value if one fits, so that subexpressions are shared.
  Var shaped(const Shape& shape) {
    Vars fitting = values_;
    std::erase_if(fitting, [&](const Var& other) { return other.shape() != shape; });
    return fitting.empty() || one_in(3) ? new_input(shape) : one_of(fitting);
  }

  Shape broadcasting_with(const Var& x) {
    Shape shape(x.shape().begin() + (one_in(3) ? below(x.shape().size() + 1) : 0), x.shape().end());
    for (Dim& dim : shape) dim = one_in(5) ? 1 : dim;
    return shape;
  }

  // Brings a sum of `terms` values back to about unit size, even if they all have one sign.
  static Var tamed(const Var& total, const Dim& terms) { return 2 * tanh(total / (2 * sqrt(terms))); }

  Var real_function(const Var& x) {
    switch (below(20)) {
      case 0: return tanh(x);
      case 1: return sigmoid(x);
      case 2: return softplus(x);
      case 3: return gelu(x);
      case 4: return silu(x);
      case 5: return sin(2 * x);
      case 6: return cos(x);
      case 7: return erf(x) - erfc(x) / 2;
      case 8: return atan(x);
      case 9: return exp(-square(x));
      case 10: return sqrt(1 + x * x);
      case 11: return rsqrt(square(x) + 0.5);
      case 12: return pow(1.5 + sin(x), 0.7);
      case 13: return sinh(tanh(x)) / cosh(x);
      case 14: return log2(2 + cos(x)) * lgamma(3 + sin(x));
      // The plain spellings of what the optimiser makes stable.
      case 15: return log(1 + exp(x));
      case 16: return 1 / (1 + exp(-x));
      case 17: return log(sigmoid(x));
      case 18: return exp(sin(x)) - 1;
      default: return log(1 + square(x));
    }
  }

  Var combined(const Var& x) {
    const Var y = shaped(broadcasting_with(x));
    switch (below(is_differentiated ? 7 : 9)) {
      case 0: return (x + y) * 0.7;
      case 1: return x / 2 - y * 0.3;
      case 2: return x * tanh(y);
      case 3: return x / (1 + square(y));
      case 4: return logaddexp(x, y) - 0.7;
      case 5: return atan2(x, 2 + sin(y));
      case 6: return where(new_input(broadcasting_with(x)) > 0, x, y);
      case 7: return relu(x) - abs(y) / 2;
      default: return clip(maximum(x, y), -0.5, 1.5);
    }
  }

  Var along_axis(const Var& x, int axis) {
    const KeepDims keep = one_in(2) ? keepdims : KeepDims::no;
    const Dim length = x.dim(axis);
    switch (below(is_differentiated ? 11 : 13)) {
      case 0: return tanh(softmax(x, axis) * length);
      case 1: return log_softmax(x, axis) + log(length);
      case 2: return exp(x) / sum(exp(x), axis, keepdims);
      case 3: return log(sum(exp(x), axis, keep)) - log(length);
      case 4: return tamed(sum(x, axis, keep), length);
      case 5: return x - mean(x, axis, keepdims);
      case 6: return tamed(cumsum(x, axis, {.reverse = one_in(2), .exclusive = one_in(2)}), length);
      case 7: return logcumsumexp(x, axis) / (1 + log(length));
      case 8: return tanh(nn::layer_norm(x, 0.1));
      case 9: return sqrt(variance(x, axis, keep) + 0.1);
      case 10: {
        if (x.rank() != 2) return tanh(softmax(x, axis));
        return x * tanh(nn::cross_entropy(x, new_positions({x.dim(0)}, x.dim(1))) / 8);
      }
      case 11: return x - amax(x, axis, keepdims) / 2;
      default: return sort(x, axis);
    }
  }

  Var rearranged(const Var& x, int axis) {
    std::vector<int> order(x.shape().size());
    std::iota(order.begin(), order.end(), 0);
    shuffle(order);
    switch (below(7)) {
      case 0: return transpose(x, order);
      case 1: return reshape(x, Shape(x.shape().rbegin(), x.shape().rend()));
      case 2: return x[Slice{.step = one_of<int>({2, -1})}];
      case 3: return concatenate({x, flip(shaped(x.shape()), axis)}, axis);
      case 4: return pad(x[{ellipsis, Slice{.step = -1}}], {{0, 1}});
      case 5: return take(x, new_positions({any_extent(room_ * largest(x.dim(axis)) / size_of(x))}, x.dim(axis)), axis);
      default: return tanh(add_at(x, {new_positions({x.dim(0)}, x.dim(0))}, shaped(x.shape())));
    }
  }

  // How many results each element of x may feed, so that the reference evaluator stays quick.
  std::int64_t most_fan_out(const Var& x) const { return std::clamp<std::int64_t>(40 * room_ / size_of(x), 1, 65); }

  Var contracted(const Var& x, int axis) {
    const Dim depth = x.dim(axis);
    const std::int64_t widest = std::min(most_fan_out(x), 2 * room_ * largest(depth) / size_of(x));
    const Dim width = one_in(2) ? long_extent(widest) : any_extent(widest);
    switch (below(x.rank() > 1 ? 6 : 3)) {
      case 0: return tamed(tensordot(x, shaped({depth, width}), axis, 0), depth);
      case 1: {
        const Var product = tensordot(x, shaped({width, depth}), axis, 1);
        return tamed(product + shaped({width}), depth);
      }
      case 2: return tamed(sum(x * shaped(broadcasting_with(x)), axis), depth);
      case 3: {  // A matrix for each row, chosen by index.
        const Var matrices = new_input({3, x.dim(-1), any_extent(5)});
        return tamed(einsum("k...j,kjn->k...n", {x, matrices[new_positions({x.dim(0)}, 3)]}), x.dim(-1));
      }
      case 4: {  // A chain, which the optimiser may regroup.
        const Dim waist = any_extent(most_fan_out(x) / 2);
        const Var narrow = matmul(x, shaped({x.dim(-1), waist}));
        return tamed(matmul(narrow, shaped({waist, x.dim(-1)})), x.dim(-1) * waist);
      }
      default: {
        if (largest(x.dim(-2)) > most_fan_out(x)) return x;
        return nn::attention(x, shaped(x.shape()), x, {.causal = one_in(2)});
      }
    }
  }

  // A value of any rank is taken as a batch of images, or of signals.
  Var convolved(const Var& x) {
    Var image = x;
    while (image.rank() < 4) image = expand_dims(image, image.rank() == 3 && one_in(2) ? 2 : 0);
    const auto count = [&](const Dim& extent) { return static_cast<int>(extent.known().value_or(1)); };
    const int channels = count(image.dim(1)), groups = one_in(4) ? channels : channels % 2 == 0 && one_in(3) ? 2 : 1;
    const Pair taps{image.dim(2) == 1 ? 1 : 1 + below(3), 1 + below(3)}, stride{1 + below(2), 1 + below(2)};
    const Pair dilation{1, 1 + below(2)};
    // Enough padding for the window to fit an image of any size.
    const ConvOptions options{.stride = stride,
                              .padding = {taps.height / 2, taps.width / 2 * dilation.width},
                              .dilation = dilation,
                              .groups = groups};
    const Dim depth = image.dim(1) / groups, terms = depth * taps.height * taps.width;
    const std::int64_t outputs =
        any_extent(std::min(most_fan_out(x) / 3, 2 * room_ * largest(depth) / size_of(x)));  // For each group.
    switch (below(6)) {
      case 0: {
        const Var filter = new_input({image.dim(1), outputs, taps.height, taps.width});
        return tamed(conv_transpose2d(image, filter, {.stride = {1, stride.width}, .groups = groups}), terms);
      }
      case 1: {
        const PoolOptions pooling{.stride = stride, .padding = 1};
        return is_differentiated || one_in(2) ? avg_pool2d(image, {2, 3}, pooling) : max_pool2d(image, {3, 2}, pooling);
      }
      default:
        return tamed(conv2d(image, new_input({outputs * groups, depth, taps.height, taps.width}), options), terms);
    }
  }

  // Each body shrinks its carry, so that rounding does not grow from step to step.
  Var scanned(const Var& x) {
    if (largest(x.dim(0)) > 33) return branched(x);
    const Shape row(x.shape().begin() + 1, x.shape().end());
    const bool mixes = !row.empty() && largest(row.back()) <= most_fan_out(x) && !one_in(3), branches = one_in(3);
    const Var weights = mixes ? new_input({row.back(), row.back()}) / (2 * sqrt(row.back())) : sin(shaped(row)) / 2;
    const auto step = [&](const Vars& carry, const Vars& item) {
      const auto weighted = [&](const Var& y) { return mixes ? dot(y, weights) : y * weights; };
      const auto moved = [&] { return Vars{tanh(weighted(carry[0]) + weighted(item[0]))}; };
      const auto kept = [&] { return Vars{carry[0] * 0.9}; };
      return Step{branches ? cond(item[1] > 0, moved, kept) : moved(), {carry[0] / 2 + sin(item[0])}};
    };
    const Var start = shaped(row), switches = new_input({x.dim(0)});
    const Step result = scan(step, {start}, {x, switches}, {.reverse = one_in(2)});
    return one_in(3) ? result.carry[0] : result.outputs[0];
  }

  Var branched(const Var& x) {
    const Var y = shaped(broadcasting_with(x));
    switch (below(3)) {
      case 0: {
        const Var predicate = new_input({}) > 0;
        return cond(predicate, [&] { return Vars{real_function(x)}; }, [&] { return Vars{(x - y) / 2}; })[0];
      }
      case 1: return recompute([&](const Vars& at) { return Vars{real_function(at[0]) * cos(y)}; }, {x})[0];
      default: {
        // The bound of three steps ends some of these.
        const Var steps = new_positions({}, 5);
        const auto step = [&](const Vars& at) { return Vars{sin(at[0] * 0.8 + y), at[1] + 1}; };
        return while_loop([&](const Vars& at) { return at[1] < steps; }, step, {x, zeros({}, i64)}, 3)[0];
      }
    }
  }

  Var grown(const Var& x) {
    const int kind = below(x.rank() == 0 ? 5 : 16);
    if (kind < 5) return kind < 2 ? real_function(x) : kind < 4 ? combined(x) : branched(x);
    const auto longest = std::ranges::max_element(x.shape(), {}, [&](const Dim& dim) { return largest(dim); });
    const int axis = one_in(2) ? static_cast<int>(longest - x.shape().begin()) : below(x.shape().size());
    if (kind < 8) return along_axis(x, axis);
    if (kind < 10) return rearranged(x, axis);
    if (kind < 13) return contracted(x, axis);
    return kind < 15 ? convolved(x) : scanned(x);
  }

  void differentiate() {
    const Var y = outputs[value], wrt = inputs[0];
    const Var total = sum(sin(y + new_input(y.shape()))), direction = new_input(wrt.shape());
    const auto zero = Disconnected::zero;
    outputs = {y, total, grad(total, wrt, zero), rop(y, wrt, direction, zero), hvp(total, wrt, direction, zero)};
    // Those of weights and filters take other kernels.
    for (const Var& other : inputs)
      if (other.dtype() == dtype && one_in(3)) outputs.push_back(grad(total, other, zero));
  }

  std::int64_t room_;  // About how many elements a value may have.
  Vars values_;
};

}  // namespace tenon::testing
