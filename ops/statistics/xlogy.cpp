// x log(y), which is 0 where x is.
//
// At x = y = 0 its slope in x is -inf. In an entropy, x is a probability that a mask or underflow has made 0. Its own
// slope is then 0 too, and falls far faster than the logarithm grows. So the term adds nothing to a derivative, though
// the chain rule would make it 0 times infinity.
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"

namespace tenon {
namespace {

constexpr int most_steps_upstream = 8;

// Whether it lies in [0, 1], and reaches either end only as a limit.
bool is_probability(const Var& x) {
  if (const auto* softmax = made_by<Softmax>(x)) return softmax->form == SoftmaxForm::softmax;
  return is_function(op_of(x), Fn::sigmoid) || is_function(op_of(x), Fn::ndtr);
}

// Whether it is never negative, and reaches 0 only as exp(-inf) does, with all its derivatives.
bool is_flat_at_zero(const Var& x, int steps_left = most_steps_upstream) {
  const Op& op = op_of(x);
  if (op.is<Full>()) return uniform_value(x).value_or(1) > 0;  // It may be a count.
  if (is_probability(x) || is_function(op, Fn::exp)) return true;
  if (steps_left == 0) return false;
  const VarSpan operands = operands_of(x);
  const auto is_flat = [&](const Var& operand) { return is_flat_at_zero(operand, steps_left - 1); };
  if (is_function(op, Fn::subtract)) return uniform_value(operands[0]) == 1 && is_probability(operands[1]);
  if (is_function(op, Fn::add) || is_function(op, Fn::multiply) || is_function(op, Fn::divide))
    return std::ranges::all_of(operands, is_flat);
  return (op.traits().view || op.is<Cast, Gather, Reduce>()) && is_flat(operands[0]);
}

Var times_logarithm(const char* name, Fn logarithm, const Operand& x, const Operand& y) {
  const Site site(name, x, y);
  const Vars reals = promoted({*x, *y}, true);
  const Var &factor = reals[0], &argument = reals[1], logs = apply_function(logarithm, {argument});
  Var at_zero = absorbing_multiply(factor, logs);
  if (is_flat_at_zero(factor)) at_zero = where(isfinite(logs), at_zero, 0);
  return where((factor == 0) & !isnan(argument), at_zero, factor * logs);
}

}  // namespace

Var xlogy(Operand x, Operand y) { return times_logarithm("xlogy", Fn::log, x, y); }
Var xlog1py(Operand x, Operand y) { return times_logarithm("xlog1py", Fn::log1p, x, y); }

}  // namespace tenon
