// The error function, the gamma function and their kin, from series whose coefficients have closed forms.
#include <cmath>
#include <numbers>

#include "formats/onnx/export/rules/spelled_functions.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon::onnx::exporting {
namespace {

namespace normal = scalar::normal;
using std::numbers::pi;

// B(2), B(4), ...
constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                               5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From here on, the asymptotic series with those numbers are exact in f64.
constexpr int asymptotic_from = 16;

// Below this size erf is the accurate one of the pair, and above it erfc.
constexpr double erf_range = 0.5;

Var erf_near_zero(const Var& x) {
  if (x.dtype() == f32) return erf(x);
  std::vector<double> series;
  double term = 2 * std::numbers::inv_sqrtpi;
  for (int k = 0; k < 13; term /= -++k) series.push_back(term / (2 * k + 1));
  return x * polynomial(x * x, series);
}

// For x above 0, the trapezoid rule with step h on erfc's integral gives
//
//     erfc(x) = (2 h x / pi) exp(-x^2) (1 / (2 x^2) + the sum over k >= 1 of exp(-(k h)^2) / ((k h)^2 + x^2))
//
// less 2 / (exp(2 pi x / h) - 1) where x < pi / h, with a relative error near exp(-(pi / h)^2).
Var erfc_of_positive(const Var& unbounded) {
  const bool is_f32 = unbounded.dtype() == f32;
  const double h = is_f32 ? 0.75 : 0.5;
  const Var x = minimum(unbounded, 30), squared = x * x;
  Var total = 0.5 / squared;
  for (int k = 1; k <= (is_f32 ? 5 : 12); ++k) total += std::exp(-k * h * k * h) / (squared + k * h * k * h);
  // The rounding of x^2 would cost digits in the tail, so the leading bits are squared apart, exactly.
  const Var leading = floor(x * 64) / 64;
  const Var gaussian = exp(-leading * leading) * exp((leading - x) * (leading + x));
  return x * (2 * h / pi) * total * gaussian - where(x < pi / h, 2 / (exp(x * (2 * pi / h)) - 1), 0);
}

// x, x + 1, ... along a new last axis.
Var run_from(const Var& x, int count) { return expand_dims(x, -1) + arange(count, f64); }

Var stirling(const Var& x) {
  std::vector<double> series;
  for (const double number : bernoulli) {
    const auto index = static_cast<double>(2 * series.size() + 2);
    series.push_back(number / (index * (index - 1)));
  }
  return (x - 0.5) * (log(x) - 1) + (std::log(2 * pi) - 1) / 2 + polynomial(1 / (x * x), series) / x;
}

// Around its zeros, at 1 and 2, it is Taylor's series about 2.
Var lgamma_of_positive(const Var& x) {
  const Var stepped = stirling(x + asymptotic_from) - log(prod(run_from(x, asymptotic_from), -1));
  std::vector<double> series;
  for (int order = 0; order < 27; ++order) series.push_back(scalar::polygamma_of(order, 2) / std::tgamma(order + 2));
  const Var is_low = x < 1.5, t = where(is_low, x - 1, x - 2);
  const Var near_zeros = t * polynomial(t, series) - where(is_low, log(x), 0);
  return where(abs(t) <= 0.5, near_zeros, where(x < asymptotic_from, stepped, stirling(x)));
}

// As `positive_polygamma`, but with the same number of steps for every x.
Var polygamma_of_positive(int order, const Var& small) {
  const int steps = asymptotic_from + order;
  const double n = order;
  std::vector<double> series{0};
  double factor = (n + 1) / 2, index = 2;
  for (const double number : bernoulli) {
    series.push_back(number * factor);
    factor *= (n + index) * (n + index + 1) / ((index + 1) * (index + 2));
    index += 2;
  }
  const Var x = small + steps, corrections = 0.5 / x + polynomial(1 / (x * x), series);
  const Var tail = order == 0 ? corrections - log(x) : pow(x, -n) * (corrections + 1 / n);
  return (sum(pow(run_from(small, steps), -n - 1), -1) + tail) * ((order % 2 == 0 ? -1 : 1) * std::tgamma(n + 1));
}

// As a polynomial in cot itself: cot' = -(1 + cot^2).
std::vector<double> cot_derivative(int order) {
  std::vector<double> coefficients{0, 1};
  for (; order > 0; --order) {
    std::vector<double> next(coefficients.size() + 1, 0);
    for (std::size_t power = 1; power < coefficients.size(); ++power)
      for (const std::size_t place : {power - 1, power + 1})
        next[place] -= static_cast<double>(power) * coefficients[power];
    coefficients = next;
  }
  return coefficients;
}

// Each derivative adds 1 to the order, and the optimiser may not have run.
std::optional<double> known_order(const Var& order) {
  const Op& op = op_of(order);
  if (op.traits().view || op.is<Cast>()) return known_order(operands_of(order)[0]);
  if (!is_function(op, Fn::add)) return uniform_value(order);
  const std::optional<double> a = known_order(operands_of(order)[0]), b = known_order(operands_of(order)[1]);
  return a && b ? std::optional(*a + *b) : std::nullopt;
}

int whole_order(Fn fn, const Var& order, int lowest) {
  constexpr double highest_order = 170;
  const double known = known_order(order).value_or(-1);
  if (!(known >= lowest && known <= highest_order && known == std::floor(known)))
    fail<GraphError>("{} can be saved as ONNX only if its order is a constant whole number up to 170",
                     info_of(fn).name);
  return static_cast<int>(known);
}

template <class T>
Var log_ndtr_derivative(int order, const Var& operand) {
  if (order == 1) return normal::log_cdf_slope<T>(operand);
  if (order == 2) return normal::log_cdf_curvature<T>(operand);
  const auto n = static_cast<std::size_t>(order);
  const double least = normal::lower_tail_from<T>(n);
  const Var x = as_dtype(operand, f64);
  const Var y =
      where(x < -least, normal::derivative_in_lower_tail(n, -x, least), normal::derivative_by_recurrence(n, x));
  return as_dtype(y, operand.dtype());
}

template <class T>
Var normal_function(Fn fn, const Var& a, const Var& b) {
  switch (fn) {
    case Fn::erfinv: return normal::inverse_erf<T>(a);
    case Fn::ndtri: return normal::inverse_cdf<T>(a);
    case Fn::ndtr: return normal::cdf<T>(a);
    case Fn::log_ndtr: return normal::log_cdf<T>(a);
    default: return log_ndtr_derivative<T>(whole_order(fn, a, 1), b);
  }
}

}  // namespace

Var spelled_erf(const Var& x) {
  return where(abs(x) < erf_range, erf_near_zero(x), sign(x) * (1 - erfc_of_positive(abs(x))));
}

Var spelled_erfc(const Var& x) {
  const Var tail = erfc_of_positive(abs(x));
  return where(x < erf_range, x.dtype() == f32 ? 1 - erf(x) : where(x > -erf_range, 1 - erf_near_zero(x), 2 - tail),
               tail);
}

// Negative numbers are reflected.
Var spelled_lgamma(const Var& operand) {
  const Var x = as_dtype(operand, f64), positive = lgamma_of_positive(where(x < 0, 1 - x, abs(x)));
  const Var reflected = std::log(pi) - log(abs(sin(pi * (x - round(x))))) - positive;
  const Var is_pole = (x < 0) & (x == round(x));
  return as_dtype(where(is_pole, infinity, where(x < 0, reflected, positive)), operand.dtype());
}

Var spelled_polygamma(const Var& order, const Var& operand) {
  const int n = whole_order(Fn::polygamma, order, 0);
  const Var x = as_dtype(operand, f64), positive = polygamma_of_positive(n, where(x < 0, 1 - x, x));
  const Var of_cot = polynomial(1 / tan(pi * (x - round(x))), cot_derivative(n)) * std::pow(pi, n + 1);
  return as_dtype(where(x < 0, (n % 2 == 0 ? positive : -positive) - of_cot, positive), operand.dtype());
}

Var spelled_normal(Fn fn, const Var& a, const Var& b) {
  return a.dtype() == f32 ? normal_function<float>(fn, a, b) : normal_function<double>(fn, a, b);
}

}  // namespace tenon::onnx::exporting
