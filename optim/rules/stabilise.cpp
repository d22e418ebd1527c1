#include "core/never_destroyed.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"
#include "optim/rules/rules.hpp"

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
  if (!is_set(value)) return {};
  const Var broadcast = seen_as<Broadcast>(value, lens);
  const Var& unspread = is_set(broadcast) ? operands_of(broadcast)[0] : value;
  const Shape& narrow = unspread.shape();
  Var source = seen_as<T>(under_reshapes(unspread, lens), lens);
  const bool lines_up =
      is_set(source) && source.shape() == joined(Shape(value.shape().size() - narrow.size(), 1), narrow);
  return lines_up ? source : Var();
}

// What `reduction` combines, if it does so in this way.
Var terms_of(Combine combine, const Var& reduction) {
  return is_set(reduction) && made_by<Reduce>(reduction)->combine == combine ? operands_of(reduction)[0] : Var();
}

bool same(const Var& a, const Var& b) { return is_set(a) && is_set(b) && a.is(b); }

// x, given x - amax(x, axes), which has the same softmax.
Var unshifted(const Var& x, const AxisList& axes, Lens lens) {
  const Var peak = spread_from<Reduce>(argument_of(Fn::subtract, x, lens, 1), lens);
  const Var plain = argument_of(Fn::subtract, x, lens);
  return same(terms_of(Combine::max, peak), plain) && made_by<Reduce>(peak)->axes == axes ? plain : x;
}

Var softmax_over(const Var& x, const AxisList& axes) {
  if (axes.size() == 1) return softmax(x, axes[0]);
  const AxisList others = other_axes(axes, x.rank()), order = joined(others, axes);
  const Shape rows = joined(picked(x.shape(), others), {product_of(picked(x.shape(), axes))});
  const Var flat = softmax(reshaped(permuted(x, order), rows));
  return permuted(reshaped(flat, picked(x.shape(), order)), Transpose::inverse(order));
}

Var softmax_of(const Var& exps, const Var& total, Lens lens) {
  const Var x = argument_of(Fn::exp, exps, lens);
  if (!is_set(x)) return declined("the numerator is not an exp");
  if (!is_set(terms_of(Combine::sum, total)))
    return declined("the denominator is not a sum, spread along its own axes");
  if (!same(x, argument_of(Fn::exp, terms_of(Combine::sum, total), lens)))
    return declined("the sum is not of the numerator");
  const AxisList& axes = made_by<Reduce>(total)->axes;
  return softmax_over(unshifted(x, axes, lens), axes);
}

Var softmax_of_quotient(const Var& quotient, Lens lens) {
  return softmax_of(operands_of(quotient)[0], spread_from<Reduce>(operands_of(quotient)[1], lens), lens);
}

Var softmax_of_product(const Var& product, Lens lens) {
  for (const std::size_t i : {0U, 1U}) {
    const Var reciprocal = spread_from<Apply>(operands_of(product)[i], lens);
    const Var one = argument_of(Fn::divide, reciprocal, lens);
    if (is_set(one) && is_set(lens(one)) && uniform_value(lens(one)) == 1)
      return softmax_of(operands_of(product)[1 - i], spread_from<Reduce>(operands_of(reciprocal)[1], lens), lens);
  }
  return declined("neither factor is 1 over a sum");
}

Var log_of_sum(const Var& logarithm, Lens lens) {
  const Var total = seen_as<Reduce>(under_reshapes(operands_of(logarithm)[0], lens), lens);
  const Var x = argument_of(Fn::exp, terms_of(Combine::sum, total), lens);
  if (!is_set(x)) return declined("the logarithm is not of a sum of exps");
  return reshaped(logsumexp(x, made_by<Reduce>(total)->axes, keepdims), logarithm.shape());
}

// Not logsumexp(x) - log(n), which cancels where the result is near 0.
Var log_of_mean(const Var& logarithm, Lens lens) {
  const Var mean = under_reshapes(operands_of(logarithm)[0], lens), count = argument_of(Fn::divide, mean, lens, 1);
  const Full* number = is_set(count) && is_set(lens(count)) ? made_by<Full>(lens(count)) : nullptr;
  if (number == nullptr || uniform_value(lens(count)).value_or(1) <= 0)
    return declined("the logarithm is not of a mean");
  const Var total = seen_as<Reduce>(under_reshapes(argument_of(Fn::divide, mean, lens), lens), lens);
  const Var x = argument_of(Fn::exp, terms_of(Combine::sum, total), lens);
  if (!is_set(x)) return declined("the mean is not of exps");
  const AxisList& axes = made_by<Reduce>(total)->axes;
  // A whole multiple of this is taken from x. That leaves ordinary data as they are, and brings any other near to 0.
  constexpr double stride = 32;
  const bool has_peak = is_nonnegative(product_of(picked(x.shape(), axes)) - 1);
  const Var data = emit(StopGradient{}, {x});
  const Var rough = has_peak ? amax(data, axes, keepdims) : logsumexp(data, axes, keepdims),
            n = full(number->value, type_of(rough));
  const Var is_infinite = gate(abs(rough) == infinity), shift = stride * sign(rough) * floor(abs(rough) / stride);
  const Var mean_of_exps = where(is_infinite, 1, sum(exp(x - shift), axes, keepdims) / n);
  return reshaped(where(is_infinite, rough - log(n), shift + log(mean_of_exps)), logarithm.shape());
}

// x - logsumexp(x, axis)
Var log_softmax_of_difference(const Var& difference, Lens lens) {
  const Var &x = operands_of(difference)[0], total = spread_from<Softmax>(operands_of(difference)[1], lens);
  if (!is_set(total) || made_by<Softmax>(total)->form != SoftmaxForm::logsumexp || !x.is(operands_of(total)[0]))
    return declined("the right side is not the logsumexp of the left, spread along its own axis");
  const int axis = made_by<Softmax>(total)->axis;
  return log_softmax(unshifted(x, {axis}, lens), axis);
}

// log(softmax(x)), also where some of the probabilities were picked out first.
Var log_of_probabilities(const Var& probabilities, Lens lens, int most_picks = 4) {
  const Var inside = lens(probabilities);
  if (!is_set(inside)) return {};
  if (const auto* op = made_by<Softmax>(inside))
    return op->form == SoftmaxForm::softmax ? log_softmax(operands_of(inside)[0], op->axis) : Var();
  const bool picks = op_of(inside).traits().picks;
  const Var logs = picks && most_picks > 0 ? log_of_probabilities(operands_of(inside)[0], lens, most_picks - 1) : Var();
  return is_set(logs) ? same_op(inside, with_item(operands_of(inside), 0, logs)) : Var();
}

Var log_of_softmax(const Var& logarithm, Lens lens) { return log_of_probabilities(operands_of(logarithm)[0], lens); }

}  // namespace

const Rewrites& stabilising_rules() {
  static const Var x = placeholder({f64, {}}, "x"), y = placeholder({f64, {}}, "y");
  // clang-format off
  static const NeverDestroyed<Rewrites> rules{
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
      stabilising("scaled-sigmoid",      y / (1 + exp(-x)),     times_sigmoid(y, x)),
      stabilising("over-one-plus-exp",   y / (1 + exp(x)),      times_sigmoid(y, -x)),
      stabilising("sigmoid-of-power",    pow(1 + exp(x), -1),   sigmoid(-x)),
      stabilising("minus-softplus",      x - softplus(x),       -softplus(-x)),
      stabilising("log-sigmoid",         log(sigmoid(x)),       -softplus(-x)),
      stabilising("log-sigmoid-negated", log1p(-sigmoid(x)),    -softplus(x)),
      stabilising("log-ndtr",            log(ndtr(x)),          log_ndtr(x)),
      stabilising("log-ndtr-negated",    log1p(-ndtr(x)),       log_ndtr(-x)),
      {"softmax", Accuracy::stabilising, "divide", softmax_of_quotient,
       "exp(x) / sum(exp(x)) -> softmax(x)"},
      {"softmax-of-product", Accuracy::stabilising, "multiply", softmax_of_product,
       "exp(x) * (1 / sum(exp(x))) -> softmax(x)"},
      {"logsumexp", Accuracy::stabilising, "log", log_of_sum,
       "log(sum(exp(x))) -> logsumexp(x)"},
      {"logmeanexp", Accuracy::stabilising, "log", log_of_mean,
       "log(mean(exp(x))) -> m + log(mean(exp(x - m)))"},
      {"log-softmax", Accuracy::stabilising, "log", log_of_softmax,
       "log(softmax(x)) -> log_softmax(x)"},
      {"log-softmax-of-difference", Accuracy::stabilising, "subtract", log_softmax_of_difference,
       "x - logsumexp(x) -> log_softmax(x)"},
  };
  // clang-format on
  return rules;
}

}  // namespace tenon
