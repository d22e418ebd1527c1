// One expression serves small counts too: it measures the rate in a unit, which is the count if that is large and
// otherwise 1. So each element takes one logarithm of its rate, and not one for each form.
#include "ops/statistics/saddle_point.hpp"

#include <cmath>
#include <numbers>

#include "ops/statistics/domains.hpp"

namespace tenon::distributions {
namespace {

Var unit_for(const Var& count) { return choose(is_large(count), count, 1); }

Var peak_of_large(const Var& count) {
  return -0.5 * (log(count) + std::log(2 * std::numbers::pi)) - stirling_remainder(count);
}

// The rate, less the count if that is large. Near the mode it must round as `ratio`, which is rate / count, has. Far
// above, that form's slope in the count would cancel.
Var reduced_rate(const Var& rate, const Var& count, const Var& ratio) {
  return choose(is_large(count) & (ratio < 2), count * (ratio - 1), rate - choose(is_large(count), count, 0));
}

// The part of a Poisson term that the rate has no share in.
Var normaliser(const Var& count) { return choose(is_large(count), peak_of_large(unit_for(count)), -lgamma(count + 1)); }

}  // namespace

Var stirling_remainder(const Var& x) {
  const Var inverse = 1 / x, squared = square(inverse);
  Var total = *Operand(1.0 / 156);
  for (const double coefficient : {-691.0 / 360360, 1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12})
    total = total * squared + coefficient;
  return total * inverse;
}

Var poisson_term(const Var& count, const Var& rate) {
  const Var ratio = rate / unit_for(count);
  return log_of_power(ratio, count) - reduced_rate(rate, count, ratio) + normaliser(count);
}

Var poisson_term_of_log(const Var& count, const Var& log_rate, const Var& exposure) {
  const Var unit = unit_for(count), log_ratio = log_rate - log(is_set(exposure) ? unit / exposure : unit);
  return absorbing_multiply(count, log_ratio) - unit * choose(is_large(count), expm1(log_ratio), exp(log_ratio)) +
         normaliser(count);
}

Var poisson_peak(const Var& count) {
  // As poisson_term rounds it, so that a certain outcome has exactly 0.
  return choose(is_large(count), 0, log_of_power(count, count) - count) + normaliser(count);
}

// It is poisson_term(shape - 1, rate * x) + log(rate). But a tiny shape would be lost in shape - 1, and rate * x may
// underflow.
Var gamma_term(const Var& x, const Var& shape, const Var& rate) {
  const Var power = shape - 1, large = is_large(power), unit = unit_for(power);
  const Var ratio = x * choose(large, rate / unit, 1);
  const Var constant = choose(large, log(rate) + peak_of_large(unit), shape * log(rate) - lgamma(shape));
  return log_of_power(ratio, power) - reduced_rate(rate * x, power, ratio) + constant;
}

}  // namespace tenon::distributions
