// Log-densities of one real number.
#include <tenon/distributions.hpp>

#include <cmath>
#include <numbers>

#include "ops/primitives/views.hpp"
#include "ops/statistics/domains.hpp"
#include "ops/statistics/saddle_point.hpp"

namespace tenon::distributions {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

// log(1 + z^2), even where z^2 would overflow, or the z^4 in its second derivative. Far out, the 1 is lost anyway.
Var log1p_of_square(const Var& z) {
  const Var is_far = abs(z) > 1e8;
  const Var logarithm = log1p(choose(is_far, choose(z < 0, -z, z) - 1, square(z)));
  return choose(is_far, 2 * logarithm, logarithm);
}

Var standard_normal(const Var& z) { return -0.5 * square(z) - 0.5 * std::log(2 * pi); }
Var standard_cauchy(const Var& z) { return -log1p_of_square(z) - std::log(pi); }
Var standard_laplace(const Var& z) { return -abs(z) - ln2; }
Var standard_logistic(const Var& z) { return -z - 2 * softplus(-z); }

Var standard_student_t(const Var& z, const Var& freedom) {
  const Var half = freedom / 2, large = choose(is_large(half), half, 1);
  // Both are lgamma(half + 1/2) - lgamma(half) - log(half) / 2.
  const Var by_series = large * log1p(0.5 / large) - 0.5 + stirling_remainder(large + 0.5) - stirling_remainder(large);
  const Var directly = lgamma(half + 0.5) - lgamma(half) - 0.5 * log(half);
  const Var constant = choose(is_large(half), by_series, directly) - 0.5 * std::log(2 * pi);
  return constant - (half + 0.5) * log1p_of_square(z / sqrt(freedom));
}

// x / scale. Where many points share a scale, neither this nor its derivatives divide for each of them. The second
// factor is 1: it carries the derivative, which for a plain 1 / scale would overflow with the square of a small scale.
Var divided(const Var& x, const Var& scale) {
  if (x.shape() == scale.shape()) return x / scale;
  const Var fixed = emit(StopGradient{}, {scale});
  return (x * (1 / fixed)) * (fixed / scale);
}

using Standard = std::function<Var(const Var& z)>;

Var shifted_and_scaled(const Standard& standard, const Var& x, const Var& location, const Var& scale,
                       const Vars& other_parameters = {}) {
  const Var spread = valid_if_positive(scale), distance = x - location, outside = abs(distance) == infinity;
  const Var formula = standard(divided(choose(outside, 0, distance), spread)) - log(spread);
  return log_density(formula, outside, joined(Vars{spread}, other_parameters));
}

Var located(const char* name, const Standard& standard, const Operand& x, const Operand& location,
            const Operand& scale) {
  const Site site(name, {{"x", x}, {"location", location}, {"scale", scale}});
  const Vars real = as_reals({*x, *location, *scale});
  return shifted_and_scaled(standard, real[0], real[1], real[2]);
}

Var is_negative_or_infinite(const Var& x) { return (x < 0) | (x == infinity); }

Var folded(const char* name, const Standard& standard, const Operand& x, const Operand& scale) {
  const Site site(name, {{"x", x}, {"scale", scale}});
  const Vars real = as_reals({*x, *scale});
  const Var spread = valid_if_positive(real[1]), outside = is_negative_or_infinite(real[0]);
  return log_density(standard(divided(choose(outside, 0, real[0]), spread)) + (ln2 - log(spread)), outside, {spread});
}

// Whether a density with the factor x^(shape - 1) is 0 because of it.
Var vanishes(const Var& x, const Var& shape) { return (x == 0) & (shape > 1); }

Var exponential(const Var& x, const Var& given_rate) {
  const Var rate = valid_if_positive(given_rate), outside = is_negative_or_infinite(x);
  return log_density(log(rate) - rate * choose(outside, 0, x), outside, {rate});
}

Var gamma(const Var& x, const Var& given_shape, const Var& given_rate) {
  const Var shape = valid_if_positive(given_shape), rate = valid_if_positive(given_rate);
  const Var outside = (x < 0) | (x * rate == infinity) | vanishes(x, shape);
  return log_density(gamma_term(choose(outside, 1, x), shape, rate), outside, {shape, rate});
}

}  // namespace

// The formula is -inf at an infinite x by itself, and has no NaN in its slopes there. A mask would double its cost.
Var normal_logpdf(Operand x, Operand location, Operand scale) {
  const Site site("normal_logpdf", {{"x", x}, {"location", location}, {"scale", scale}});
  const Vars real = as_reals({*x, *location, *scale});
  const Var spread = valid_if_positive(real[2]);
  return -0.5 * square(divided(real[0] - real[1], spread)) - (log(spread) + 0.5 * std::log(2 * pi));
}

Var cauchy_logpdf(Operand x, Operand location, Operand scale) {
  return located("cauchy_logpdf", standard_cauchy, x, location, scale);
}

Var laplace_logpdf(Operand x, Operand location, Operand scale) {
  return located("laplace_logpdf", standard_laplace, x, location, scale);
}

Var logistic_logpdf(Operand x, Operand location, Operand scale) {
  return located("logistic_logpdf", standard_logistic, x, location, scale);
}

Var student_t_logpdf(Operand x, Operand degrees_of_freedom, Operand location, Operand scale) {
  const Site site("student_t_logpdf",
                  {{"x", x}, {"degrees of freedom", degrees_of_freedom}, {"location", location}, {"scale", scale}});
  const Vars real = as_reals({*x, *degrees_of_freedom, *location, *scale});
  const Var is_normal = real[1] == infinity, freedom = valid_if_positive(choose(is_normal, 1, real[1]));
  const auto standard = [&](const Var& z) {
    return choose(is_normal, standard_normal(z), standard_student_t(z, freedom));
  };
  return shifted_and_scaled(standard, real[0], real[2], real[3], {freedom});
}

Var half_normal_logpdf(Operand x, Operand scale) { return folded("half_normal_logpdf", standard_normal, x, scale); }
Var half_cauchy_logpdf(Operand x, Operand scale) { return folded("half_cauchy_logpdf", standard_cauchy, x, scale); }

Var log_normal_logpdf(Operand x, Operand location, Operand scale) {
  const Site site("log_normal_logpdf", {{"x", x}, {"location", location}, {"scale", scale}});
  const Vars real = as_reals({*x, *location, *scale});
  const Var outside = (real[0] <= 0) | (real[0] == infinity), log_x = log(choose(outside, 1, real[0]));
  const Var of_log = shifted_and_scaled(standard_normal, log_x, real[1], real[2]);
  return log_density(of_log - log_x, outside, {real[1], valid_if_positive(real[2])});
}

Var exponential_logpdf(Operand x, const Rate& rate) {
  const Site site("exponential_logpdf", {{"x", x}, {"rate", rate.value}});
  const Vars real = as_reals({*x, *rate.value});
  return exponential(real[0], real[1]);
}

Var exponential_logpdf(Operand x, const Scale& scale) {
  const Site site("exponential_logpdf", {{"x", x}, {"scale", scale.value}});
  const Vars real = as_reals({*x, *scale.value});
  return exponential(real[0], 1 / real[1]);
}

Var gamma_logpdf(Operand x, Operand shape, const Rate& rate) {
  const Site site("gamma_logpdf", {{"x", x}, {"shape", shape}, {"rate", rate.value}});
  const Vars real = as_reals({*x, *shape, *rate.value});
  return gamma(real[0], real[1], real[2]);
}

Var gamma_logpdf(Operand x, Operand shape, const Scale& scale) {
  const Site site("gamma_logpdf", {{"x", x}, {"shape", shape}, {"scale", scale.value}});
  const Vars real = as_reals({*x, *shape, *scale.value});
  return gamma(real[0], real[1], 1 / real[2]);
}

Var chi_squared_logpdf(Operand x, Operand degrees_of_freedom) {
  const Site site("chi_squared_logpdf", {{"x", x}, {"degrees of freedom", degrees_of_freedom}});
  const Vars real = as_reals({*x, *degrees_of_freedom, *Operand(0.5)});
  return gamma(real[0], real[1] / 2, real[2]);
}

Var inverse_gamma_logpdf(Operand x, Operand shape, const Scale& scale) {
  const Site site("inverse_gamma_logpdf", {{"x", x}, {"shape", shape}, {"scale", scale.value}});
  const Vars real = as_reals({*x, *shape, *scale.value});
  const Var a = valid_if_positive(real[1]), b = valid_if_positive(real[2]);
  const Var outside = is_negative_or_infinite(real[0]) | (abs(b / real[0]) == infinity);
  const Var inside = choose(outside, 1, real[0]);
  return log_density(poisson_term(a, b / inside) + log(a) - log(inside), outside, {a, b});
}

Var weibull_logpdf(Operand x, Operand shape, const Scale& scale) {
  const Site site("weibull_logpdf", {{"x", x}, {"shape", shape}, {"scale", scale.value}});
  const Vars real = as_reals({*x, *shape, *scale.value});
  const Var k = valid_if_positive(real[1]), spread = valid_if_positive(real[2]);
  const Var outside = is_negative_or_infinite(real[0]) | vanishes(real[0], k), inside = choose(outside, 1, real[0]);
  const Var hazard = choose((inside == 0) & (k < 1), 0, pow(inside / spread, k));
  const Var formula = log(k) - k * log(spread) + log_of_power(inside, k - 1) - hazard;
  return log_density(formula, outside, {k, spread});
}

Var uniform_logpdf(Operand x, Operand low, Operand high) {
  const Site site("uniform_logpdf", {{"x", x}, {"low", low}, {"high", high}});
  const Vars real = as_reals({*x, *low, *high});
  const Var width = valid_if_positive(real[2] - real[1]);
  return log_density(-log(width), (real[0] < real[1]) | (real[0] > real[2]), {real[0], width});
}

Var beta_logpdf(Operand x, Operand a, Operand b) {
  const Site site("beta_logpdf", {{"x", x}, {"a", a}, {"b", b}});
  const Vars real = as_reals({*x, *a, *b});
  const Var first = valid_if_positive(real[1]), second = valid_if_positive(real[2]), total = first + second;
  const Var outside = (real[0] < 0) | (real[0] > 1) | vanishes(real[0], first) | vanishes(1 - real[0], second);
  const Var inside = choose(outside, 0.5, real[0]);
  const Var apart = gamma_term(inside, first, total) + gamma_term(1 - inside, second, total);
  return log_density(apart - gamma_term(ones_like(total), total, total), outside, {total});
}

}  // namespace tenon::distributions
