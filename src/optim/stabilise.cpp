#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "optim/rules.hpp"

namespace tenon {
namespace {

// Each of these helpers gives an empty Var for one, and for anything that does not match.

template <class T>
Var seen_as(const Var& value, Lens lens) {
  const Var inside = is_set(value) ? lens(value) : Var();
  return is_set(inside) && made_by<T>(inside) != nullptr ? inside : Var();
}

Var argument_of(Fn fn, const Var& value, Lens lens, std::size_t operand = 0) {
  const Var call = seen_as<Apply>(value, lens);
  return is_set(call) && is_function(op_of(call), fn) ? operands_of(call)[operand] : Var();
}

Var under_reshapes(Var value, Lens lens) {
  for (Var view; is_set(view = seen_as<Reshape>(value, lens)) || is_set(view = seen_as<StopGradient>(value, lens));)
    value = operands_of(view)[0];
  return value;
}

// The value with an axis of extent 1 that `value` spreads back along that axis.
template <class T>
Var spread_from(const Var& value, Lens lens) {
  const Var broadcast = seen_as<Broadcast>(value, lens);
  if (!is_set(broadcast)) return {};
  const Shape& narrow = operands_of(broadcast)[0].shape();
  Var source = seen_as<T>(under_reshapes(operands_of(broadcast)[0], lens), lens);
  const bool lines_up =
      is_set(source) && source.shape() == joined(Shape(value.shape().size() - narrow.size(), 1), narrow);
  return lines_up ? source : Var();
}

// What `reduction` combines, if it does so in this way.
Var terms_of(Combine combine, const Var& reduction) {
  return is_set(reduction) && made_by<Reduce>(reduction)->combine == combine ? operands_of(reduction)[0] : Var();
}

bool same(const Var& a, const Var& b) { return is_set(a) && is_set(b) && a.is(b); }

// x, given x - amax(x, axis), which has the same softmax.
Var unshifted(const Var& x, int axis, Lens lens) {
  const Var peak = spread_from<Reduce>(argument_of(Fn::subtract, x, lens, 1), lens);
  const Var plain = argument_of(Fn::subtract, x, lens);
  return same(terms_of(Combine::max, peak), plain) && made_by<Reduce>(peak)->axes == AxisList{axis} ? plain : x;
}

// exp(x) / sum(exp(x), axis)
Var softmax_of_exps(const Var& quotient, Lens lens) {
  const Var total = spread_from<Reduce>(operands_of(quotient)[1], lens);
  const Var x = argument_of(Fn::exp, operands_of(quotient)[0], lens);
  if (!same(x, argument_of(Fn::exp, terms_of(Combine::sum, total), lens))) return {};
  const AxisList& axes = made_by<Reduce>(total)->axes;
  return axes.size() == 1 ? softmax(unshifted(x, axes[0], lens), axes[0]) : Var();
}

// log(sum(exp(x), axes))
Var logsumexp_of_exps(const Var& logarithm, Lens lens) {
  const Var total = seen_as<Reduce>(under_reshapes(operands_of(logarithm)[0], lens), lens);
  const Var x = argument_of(Fn::exp, terms_of(Combine::sum, total), lens);
  return is_set(x) ? reshaped(logsumexp(x, made_by<Reduce>(total)->axes, keepdims), logarithm.shape()) : Var();
}

// x - logsumexp(x, axis)
Var log_softmax_of_difference(const Var& difference, Lens lens) {
  const Var &x = operands_of(difference)[0], total = spread_from<Softmax>(operands_of(difference)[1], lens);
  if (!is_set(total) || made_by<Softmax>(total)->form != SoftmaxForm::logsumexp || !x.is(operands_of(total)[0]))
    return {};
  const int axis = made_by<Softmax>(total)->axis;
  return log_softmax(unshifted(x, axis, lens), axis);
}

// log(softmax(x)), also where some of the probabilities were picked out first.
Var log_of_probabilities(const Var& probabilities, Lens lens, int most_picks = 4) {
  const Var inside = lens(probabilities);
  if (!is_set(inside)) return {};
  if (const auto* op = made_by<Softmax>(inside))
    return op->form == SoftmaxForm::softmax ? log_softmax(operands_of(inside)[0], op->axis) : Var();
  const bool picks = made_by<Gather>(inside) != nullptr || made_by<Window>(inside) != nullptr ||
                     made_by<Reshape>(inside) != nullptr || made_by<Transpose>(inside) != nullptr;
  const Var logs = picks && most_picks > 0 ? log_of_probabilities(operands_of(inside)[0], lens, most_picks - 1) : Var();
  return is_set(logs) ? output_of(make_node(node_of(inside)->op, with_item(operands_of(inside), 0, logs))) : Var();
}

Var log_of_softmax(const Var& logarithm, Lens lens) { return log_of_probabilities(operands_of(logarithm)[0], lens); }

}  // namespace

const Rewrites& stabilising_rules() {
  static const Var x = wildcard(), y = wildcard();
  // clang-format off
  static const Rewrites rules{
      stabilising("log1p",               log(1 + x),            log1p(x)),
      stabilising("log1p-negated",       log(1 - x),            log1p(-x)),
      stabilising("expm1",               exp(x) - 1,            expm1(x)),
      stabilising("expm1-of-sum",        exp(x) + -1,           expm1(x)),
      stabilising("expm1-negated",       1 - exp(x),            0 - expm1(x)),
      stabilising("softplus",            log1p(exp(x)),         softplus(x)),
      stabilising("logaddexp",           log(exp(x) + exp(y)),  logaddexp(x, y)),
      stabilising("sigmoid",             1 / (1 + exp(-x)),     sigmoid(x)),
      stabilising("sigmoid-negated",     1 / (1 + exp(x)),      sigmoid(-x)),
      stabilising("sigmoid-of-ratio",    exp(x) / (1 + exp(x)), sigmoid(x)),
      stabilising("silu",                x / (1 + exp(-x)),     silu(x)),
      stabilising("log-sigmoid",         log(sigmoid(x)),       -softplus(-x)),
      stabilising("log-sigmoid-negated", log1p(-sigmoid(x)),    -softplus(x)),
      {"softmax",                   Accuracy::stabilising, "divide",   softmax_of_exps},
      {"logsumexp",                 Accuracy::stabilising, "log",      logsumexp_of_exps},
      {"log-softmax",               Accuracy::stabilising, "log",      log_of_softmax},
      {"log-softmax-of-difference", Accuracy::stabilising, "subtract", log_softmax_of_difference},
  };
  // clang-format on
  return rules;
}

}  // namespace tenon
