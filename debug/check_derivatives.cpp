// Derivatives against finite differences.
#include <tenon/autodiff.hpp>
#include <tenon/function.hpp>

#include <random>

#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/tracing.hpp"

namespace tenon {
namespace {

class Checker {
 public:
  Checker(const Tensors& arguments, const CheckOptions& options) : options_(options) {
    for (const Tensor& argument : arguments) {
      const Tensor value = is_float(argument.dtype()) ? argument.astype(f64) : argument;
      arguments_.push_back(value);
      inputs_.push_back(placeholder({value.dtype(), value.shape()}, fmt::format("argument {}", inputs_.size())));
    }
  }

  const Vars& inputs() const { return inputs_; }

  // Checks the derivatives of `y`, and then theirs.
  void check(const Var& y, const std::string& what, int order) {
    if (order == 0 || !is_float(y.dtype())) return;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Var& x = inputs_[i];
      if (!is_float(x.dtype())) continue;
      const Var v = direction_like(x), u = direction_like(y);
      const Var forward = rop(y, x, v, Disconnected::zero), reverse = lop(y, x, u, Disconnected::zero);
      const auto moved = [&](double step) { return substitute({y}, {x}, {x + step * v})[0]; };
      const Var difference = (moved(options_.step) - moved(-options_.step)) / (2 * options_.step);
      // The difference itself is only as exact as y's rounding allows.
      const Var noise = 16 * std::numeric_limits<double>::epsilon() / options_.step * l2_norm(y);
      const Var allowed = options_.tolerance * (l2_norm(difference) + l2_norm(forward)) + noise;
      const std::string by = fmt::format("{} with respect to argument {}", what, i);
      require_within(l2_norm(forward - difference), allowed, "the R-op of " + by);
      require_within(abs(sum(reverse * v) - sum(u * difference)), allowed * l2_norm(u), "the gradient of " + by);
      check(forward, "the R-op of " + what, order - 1);
      check(reverse, "the gradient of " + what, order - 1);
    }
  }

 private:
  Var direction_like(const Var& value) {
    const Tensor direction = Tensor::zeros(extents_of(value.shape()), f64);
    for (double& element : direction.data<double>()) element = std::uniform_real_distribution(-1.0, 1.0)(random_);
    return constant(direction.astype(value.dtype()));
  }

  void require_within(const Var& error, const Var& allowed, const std::string& what) const {
    // Shared variables become constants, so that no generator advances.
    const Vars frozen = SortedGraph({error, allowed}).rebuilt([](const NodePtr& node, Vars operands) {
      return node->op->is<Shared>() ? Vars{constant(output_of(node).value())}
                                    : remake_if_changed(node, std::move(operands));
    });
    const Tensors found = compile(inputs_, frozen)(arguments_);
    if (!(found[0].item<double>() <= found[1].item<double>()))
      fail<NumericError>("{} is {:.3g} from its finite difference, where {:.3g} is allowed", what,
                         found[0].item<double>(), found[1].item<double>());
  }

  CheckOptions options_;
  Tensors arguments_;
  Vars inputs_;
  std::mt19937_64 random_;
};

}  // namespace

void check_derivatives(const std::function<Vars(const Vars&)>& f, const Tensors& arguments, CheckOptions options) {
  const Site site("check_derivatives", Location{});
  if (options.order < 1 || !(options.step > 0) || !(options.tolerance >= 0))
    fail<Error>("the order and the step must be positive, and the tolerance cannot be negative");
  if (std::ranges::none_of(arguments, is_float, &Tensor::dtype))
    fail<TypeError>("no argument is a float, so there is nothing to check");
  Checker checker(arguments, options);
  const Vars results = call_back(f, checker.inputs());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].dtype() == f32) fail<TypeError>("result {} is f32, though the arguments were given in f64", i);
    checker.check(results[i], fmt::format("result {}", i), options.order);
  }
}

}  // namespace tenon
