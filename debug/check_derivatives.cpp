// Derivatives against finite differences.
#include <tenon/autodiff.hpp>
#include <tenon/function.hpp>

#include <random>

#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/tracing.hpp"

namespace tenon {
namespace {

Var unless_missing(FunctionRef<Var()> derivative) {
  try {
    return derivative();
  } catch (const MissingRule&) {
    return {};
  }
}

class Checker {
 public:
  // `precision` is the coarsest dtype that f may work in.
  Checker(Tensors arguments, const CheckOptions& options, DType precision)
      : options_(options), precision_(precision), arguments_(std::move(arguments)) {
    for (const Tensor& value : arguments_)
      inputs_.push_back(placeholder({value.dtype(), value.shape()}, fmt::format("argument {}", inputs_.size())));
    if (precision == f64) return;
    if (options_.step == CheckOptions().step) options_.step = 4e-3;
    if (options_.tolerance == CheckOptions().tolerance) options_.tolerance = 1e-3;
  }

  void check_all(const std::function<Vars(const Vars&)>& f) {
    const Vars results = call_back(f, inputs_);
    for (std::size_t i = 0; i < results.size(); ++i)
      if (results[i].dtype() == f32 && precision_ == f64)
        fail<TypeError>("result {} is f32, though the arguments were given in f64", i);
    for (std::size_t i = 0; i < results.size(); ++i) check(results[i], fmt::format("result {}", i), options_.order);
  }

 private:
  // Checks the derivatives of `y`, and then theirs.
  void check(const Var& y, const std::string& what, int order) {
    if (order == 0 || !is_float(y.dtype())) return;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Var& x = inputs_[i];
      if (!is_float(x.dtype())) continue;
      const Var v = direction_like(x), u = direction_like(y);
      const Var forward = unless_missing([&] { return rop(y, x, v, Disconnected::zero); });
      const auto pull_back = [&] { return lop(y, x, u, Disconnected::zero); };
      const bool has_nothing_else = order == options_.order && !is_set(forward);
      const Var reverse = has_nothing_else ? pull_back() : unless_missing(pull_back);

      const auto moved = [&](double step) { return cast(substitute({y}, {x}, {x + step * v})[0], f64); };
      const Var difference = (moved(options_.step) - moved(-options_.step)) / (2 * options_.step);
      // The difference itself is only as exact as y's rounding allows.
      const Var noise = 16 * epsilon_of(precision_) / options_.step * l2_norm(cast(y, f64));
      const Var allowed =
          options_.tolerance * (l2_norm(difference) + l2_norm(is_set(forward) ? forward : difference)) + noise;
      const std::string by = fmt::format("{} with respect to argument {}", what, i);
      if (is_set(forward)) require_within(l2_norm(forward - difference), allowed, "the R-op of " + by);
      // u is random, so its product with an error is hardly ever over 3 times that error's length, however long u is.
      if (is_set(reverse))
        require_within(abs(sum(cast(reverse, f64) * v) - sum(u * difference)), allowed * minimum(l2_norm(u), 3),
                       "the gradient of " + by);
      if (is_set(forward)) check(forward, "the R-op of " + what, order - 1);
      if (is_set(reverse)) check(reverse, "the gradient of " + what, order - 1);
    }
  }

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
  DType precision_;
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
  Tensors wide;
  for (const Tensor& argument : arguments) wide.push_back(is_float(argument.dtype()) ? argument.astype(f64) : argument);
  try {
    Checker(wide, options, f64).check_all(f);
  } catch (const TypeError&) {
    // Whether it takes only f32 may show when it is traced, or not until a kernel runs.
    if (std::ranges::count(arguments, f32, &Tensor::dtype) == 0) throw;
    Checker(arguments, options, f32).check_all(f);
  }
}

}  // namespace tenon
