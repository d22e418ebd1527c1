// Log-probabilities of one count.
//
// A count is replaced only if it is wrong in itself, whatever the parameters are. Work on the counts alone, such as
// their factorials, is then shared by the lanes of a vmap and moves out of a sampler's loop.
#include <tenon/distributions.hpp>

#include "ops/statistics/domains.hpp"
#include "ops/statistics/saddle_point.hpp"

namespace tenon::distributions {
namespace {

// The chance that one trial has a certain outcome.
struct Chance {
  Var logarithm;
  Var probability = {};  // Empty if it comes from a logit, and so may underflow.

  Var is_zero() const { return is_set(probability) ? probability == 0 : logarithm == -infinity; }
  Var term(const Var& count, const Var& trials) const {
    return is_set(probability) ? poisson_term(count, trials * probability)
                               : poisson_term_of_log(count, logarithm, trials);
  }
};

struct Trial {
  Chance success, failure;
  Var parameter;  // NaN if it is invalid.

  Var rules_out(const Var& successes, const Var& failures) const {
    return ((success.is_zero() & (successes > 0)) | (failure.is_zero() & (failures > 0))) & !isnan(failures);
  }
};

Trial by_probability(const Var& given) {
  const Var p = valid_if_probability(given);
  return {Chance{flat_log(p), p}, Chance{flat_log1p(-p), 1 - p}, p};
}

Trial by_logit(const Var& logit) { return {Chance{-softplus(-logit)}, Chance{-softplus(logit)}, logit}; }

// The log-probability of so many successes and failures, in any order. They need not be whole.
Var binomial_term(const Var& successes, const Var& failures, const Trial& trial) {
  const Var trials = successes + failures;
  const Var mixed = trial.success.term(successes, trials) + trial.failure.term(failures, trials) - poisson_peak(trials);
  // That is accurate beside 1. A run of one outcome may be far nearer to certain.
  const Var run =
      absorbing_multiply(successes, trial.success.logarithm) + absorbing_multiply(failures, trial.failure.logarithm);
  return choose((successes == 0) | (failures == 0), run, mixed);
}

Var binomial(const Var& count, const Var& trials, const Var& parameter, Trial (*trial_from)(const Var&)) {
  const Vars real = as_reals({count, trials, parameter});
  // Whole numbers are subtracted before they are rounded.
  const bool are_whole = !is_float(count.dtype()) && !is_float(trials.dtype());
  const Var rest = are_whole ? as_dtype(trials, i64) - as_dtype(count, i64) : real[1] - real[0];
  const Var wrong = is_no_count(real[0], count.dtype()) | (rest < 0);
  const Var total = valid_if(!is_no_count(real[1], trials.dtype()), real[1]);
  const Var successes = choose(wrong, 0, real[0]), failures = choose(wrong, 0, as_reals({rest, real[0]})[0]);
  const Trial trial = trial_from(real[2]);
  return log_density(binomial_term(successes, failures, trial), wrong | trial.rules_out(successes, failures),
                     {total, trial.parameter});
}

// The last trial is a success, which of all the orders is true of a share of successes / trials.
Var negative_binomial(const Var& count, const Var& given_successes, const Var& parameter,
                      const std::function<Trial(const Var& successes, const Var& parameter)>& trial_from) {
  const Vars real = as_reals({count, given_successes, parameter});
  const Var wrong = is_no_count(real[0], count.dtype()), failures = choose(wrong, 0, real[0]);
  const Var successes = valid_if_positive(real[1]);
  const Trial trial = trial_from(successes, real[2]);
  return log_density(binomial_term(successes, failures, trial) - log1p(failures / successes),
                     wrong | trial.rules_out(successes, failures), {successes, trial.parameter});
}

Var is_no_bit(const Var& x, DType original) { return is_no_count(x, original) | (x > 1); }

}  // namespace

Var bernoulli_logpmf(Operand x, const Probability& probability) {
  const Site site("bernoulli_logpmf", {{"x", x}, {"probability", probability.value}});
  const Vars real = as_reals({*x, *probability.value});
  const Var wrong = is_no_bit(real[0], x->dtype()), bit = choose(wrong, 0, real[0]), p = valid_if_probability(real[1]);
  const Var formula = log_of_power(p, bit) + absorbing_multiply(1 - bit, flat_log1p(-p));
  return log_density(formula, wrong | (p == 1 - bit), {p});
}

Var bernoulli_logpmf(Operand x, const Logit& logit) {
  const Site site("bernoulli_logpmf", {{"x", x}, {"logit", logit.value}});
  const Vars real = as_reals({*x, *logit.value});
  const Var wrong = is_no_bit(real[0], x->dtype()), against = (1 - 2 * choose(wrong, 0, real[0])) * real[1];
  return log_density(-softplus(against), wrong | (against == infinity), {real[1]});
}

Var binomial_logpmf(Operand count, Operand trials, const Probability& probability) {
  const Site site("binomial_logpmf", {{"count", count}, {"trials", trials}, {"probability", probability.value}});
  return binomial(*count, *trials, *probability.value, by_probability);
}

Var binomial_logpmf(Operand count, Operand trials, const Logit& logit) {
  const Site site("binomial_logpmf", {{"count", count}, {"trials", trials}, {"logit", logit.value}});
  return binomial(*count, *trials, *logit.value, by_logit);
}

Var poisson_logpmf(Operand count, const Rate& rate) {
  const Site site("poisson_logpmf", {{"count", count}, {"rate", rate.value}});
  const Vars real = as_reals({*count, *rate.value});
  const Var wrong = is_no_count(real[0], count->dtype()), k = choose(wrong, 0, real[0]);
  const Var mean = valid_if(real[1] >= 0, real[1]);
  const Var outside = wrong | ((mean == infinity) & (k >= 0)) | ((mean == 0) & (k > 0));
  return log_density(poisson_term(k, mean), outside, {mean});
}

Var poisson_logpmf(Operand count, const LogRate& log_rate) {
  const Site site("poisson_logpmf", {{"count", count}, {"log rate", log_rate.value}});
  const Vars real = as_reals({*count, *log_rate.value});
  const Var wrong = is_no_count(real[0], count->dtype()), k = choose(wrong, 0, real[0]), &log_mean = real[1];
  const Var outside = wrong | ((log_mean == infinity) & (k >= 0)) | ((log_mean == -infinity) & (k > 0));
  return log_density(poisson_term_of_log(k, log_mean), outside, {log_mean});
}

Var negative_binomial_logpmf(Operand count, Operand successes, const Probability& probability) {
  const Site site("negative_binomial_logpmf",
                  {{"count", count}, {"successes", successes}, {"probability", probability.value}});
  return negative_binomial(*count, *successes, *probability.value,
                           [](const Var&, const Var& p) { return by_probability(valid_if(p > 0, p)); });
}

Var negative_binomial_logpmf(Operand count, Operand successes, const Logit& logit) {
  const Site site("negative_binomial_logpmf", {{"count", count}, {"successes", successes}, {"logit", logit.value}});
  return negative_binomial(*count, *successes, *logit.value, [](const Var&, const Var& z) { return by_logit(z); });
}

Var negative_binomial_logpmf(Operand count, Operand successes, const Mean& mean) {
  const Site site("negative_binomial_logpmf", {{"count", count}, {"successes", successes}, {"mean", mean.value}});
  return negative_binomial(*count, *successes, *mean.value, [](const Var& r, const Var& given) {
    const Var m = valid_if((given >= 0) & (given < infinity), given), failure = m / (r + m);
    return Trial{Chance{-log1p(m / r), r / (r + m)}, Chance{flat_log(failure), failure}, m};
  });
}

Var negative_binomial_logpmf(Operand count, Operand successes, const LogMean& log_mean) {
  const Site site("negative_binomial_logpmf",
                  {{"count", count}, {"successes", successes}, {"log mean", log_mean.value}});
  return negative_binomial(*count, *successes, *log_mean.value,
                           [](const Var& r, const Var& log_m) { return by_logit(log(r) - log_m); });
}

}  // namespace tenon::distributions
