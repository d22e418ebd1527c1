// The normal distribution function, its logarithm with every derivative, and its inverse.
//
// `Number` is the float type T itself, or else a Var of that dtype, which spells the same formula for ONNX. So nothing
// here branches on a Number. GPU kernels compile this file too.
#pragma once

#include <cmath>
#include <concepts>
#include <numbers>

#include "ops/scalar/normal_fits.hpp"

namespace tenon::scalar::normal {

using std::abs, std::exp, std::floor, std::log, std::log1p, std::sqrt;

template <class T>
  requires std::floating_point<T>
T where(bool condition, T then, T otherwise) {
  return condition ? then : otherwise;
}

// It keeps a NaN.
template <class T, class Number>
Number at_most(const Number& x, T limit) {
  return where(x > limit, limit, x);
}

template <class T, std::size_t Terms, class Number>
Number polynomial(const Number& x, const std::array<T, Terms>& coefficients) {
  Number value = x * coefficients[Terms - 1] + coefficients[Terms - 2];
  for (std::size_t power = Terms - 2; power-- > 0;) value = value * x + coefficients[power];
  return value;
}

// See normal_fits.hpp.
template <class T, class Number>
Number excess(const Number& unbounded) {
  constexpr auto fit = excess_fit<T>();
  const Number t = at_most(unbounded, T{excess_limit<T>}), under = polynomial(t, fit.under);
  return static_cast<T>(2 * peak_density) * (under / (under + t * polynomial(t, fit.over)));
}

// From here on the density is 0, even in f64.
inline constexpr int density_limit = 40;

// At t >= 0. exp would magnify the rounding of t^2, so the leading bits are squared apart, exactly.
template <class T, class Number>
Number density(const Number& unbounded) {
  const Number t = at_most(unbounded, T{density_limit}), leading = floor(t * 64) / 64;
  return static_cast<T>(peak_density) * exp((leading - t) * (leading + t) / 2) * exp(leading * leading / -2);
}

// The probability beyond t >= 0.
template <class T, class Number>
Number tail(const Number& t) {
  return density<T>(t) / (t + excess<T>(t));
}

template <class T, class Number>
Number cdf(const Number& x) {
  const Number lesser = tail<T>(abs(x));
  return where(x < 0, lesser, 1 - lesser);
}

template <class T, class Number>
Number log_cdf(const Number& x) {
  const Number t = abs(x);
  return where(x < 0, x / -2 * x - log(t + excess<T>(t)) - static_cast<T>(std::log(sqrt_two_pi)), log1p(-tail<T>(t)));
}

// The first two derivatives of log_cdf. With h for the first, the second is -h (x + h).
template <class T, class Number>
Number log_cdf_slope(const Number& x) {
  const Number t = abs(x);
  return where(x < 0, t + excess<T>(t), density<T>(t) / (1 - tail<T>(t)));
}
template <class T, class Number>
Number log_cdf_curvature(const Number& x) {
  const Number t = at_most(abs(x), T{excess_limit<T>}), slope = log_cdf_slope<T>(where(x < 0, -t, t));
  return -slope * where(x < 0, excess<T>(t), t + slope);
}

// ---- Derivatives of log_cdf from the third on, in f64 ----

inline constexpr std::size_t highest_order = 170;  // Beyond it, the factorial overflows.
template <class Number>
using Series = std::array<Number, highest_order + 1>;

// Below minus this, `derivative_by_recurrence` cancels too much for a result of type T. The other way slows near 0.
template <class T>
constexpr double lower_tail_from(std::size_t order) {
  if (order > 4) return 1;
  return sizeof(T) == 4 ? 8 : 2;
}

// The Taylor coefficient of the slope that belongs to this order, as a derivative.
template <class Number>
Number times_factorial(const Number& coefficient, std::size_t order) {
  double factorial = 1;
  for (std::size_t k = 2; k < order; ++k) factorial *= static_cast<double>(k);
  return coefficient * factorial;
}

// h' = -h (x + h) gives each Taylor coefficient of the slope h from those before it.
template <class Number>
Number derivative_by_recurrence(std::size_t order, const Number& unbounded) {
  const Number x = at_most(unbounded, double{density_limit});
  Series<Number> h{log_cdf_slope<double>(x), log_cdf_curvature<double>(x)};
  for (std::size_t k = 1; k + 1 < order; ++k) {
    Number sum = x * h[k] + h[k - 1];
    for (std::size_t i = 0; i <= k; ++i) sum = sum + h[i] * h[k - i];
    h[k + 1] = sum / -static_cast<double>(k + 1);
  }
  return times_factorial(h[order - 1], order);
}

// At x = -t, for t >= least. Let U be the amount by which a normal variable that is over t exceeds it. Then
//
//     cdf(x + e) = cdf(x) exp(-x e - e^2 / 2) (1 + m[1] e + m[2] e^2 + ...),   where m[k] = E(U^k) / k!
//
// so the derivatives are those of the logarithm of that series: the cumulants of U. The ratios r[k] = m[k] / m[k - 1]
// obey  r[k] = 1 / (t + (k + 1) r[k + 1]),  which forgets a rough start as it runs down.
template <class Number>
Number derivative_in_lower_tail(std::size_t order, const Number& t, double least) {
  const double root = std::sqrt(static_cast<double>(order)) + 14 / least;
  const std::size_t depth = static_cast<std::size_t>(root * root) + 6;
  Series<Number> m{}, log_slope{};
  Number ratio = 2 / (t + sqrt(t * t + static_cast<double>(4 * depth + 2)));
  for (std::size_t k = depth - 1; k > 0; --k) {
    ratio = 1 / (t + static_cast<double>(k + 1) * ratio);
    if (k <= order) m[k] = ratio;
  }
  for (std::size_t k = 1; k <= order; ++k) {
    if (k > 1) m[k] = m[k] * m[k - 1];
    log_slope[k] = static_cast<double>(k) * m[k];
    for (std::size_t i = 1; i < k; ++i) log_slope[k] = log_slope[k] - log_slope[i] * m[k - i];
  }
  return times_factorial(log_slope[order], order);
}

// NaN unless the order is a whole number from 1 on.
template <class T>
T log_cdf_derivative(T order, T x) {
  if (order == 1) return log_cdf_slope<T>(x);
  if (order == 2) return log_cdf_curvature<T>(x);
  if (!(order > 2 && order <= highest_order && order == floor(order))) return static_cast<T>(std::nan(""));
  const auto n = static_cast<std::size_t>(order);
  const double t = -double{x};
  return static_cast<T>(t > lower_tail_from<T>(n) ? derivative_in_lower_tail(n, t, t)
                                                  : derivative_by_recurrence(n, -t));
}

// ---- Inverses ----

// The z at which erfc(z) = exp(-w).
template <class T, class Number>
Number inverse_erfc_of_log(const Number& w) {
  constexpr auto fit = inverse_fit<T>();
  constexpr auto start = static_cast<T>(inverse_start);
  const Number s = sqrt(at_most(w, T{1000}) + start * start), v = s - start;
  return w / (s + (static_cast<T>(inverse_offset) + v * (polynomial(v, fit.over) / polynomial(v, fit.under))));
}

template <class T, class Number>
Number inverse_erf(const Number& y) {
  const Number z = inverse_erfc_of_log<T>(-log1p(-abs(y)));
  return where(y == 0, y, where(y < 0, -z, z));
}

template <class T, class Number>
Number inverse_cdf(const Number& p) {
  const Number lesser = where(2 * p < 1, p, 1 - p);
  const Number size = static_cast<T>(std::numbers::sqrt2) * inverse_erfc_of_log<T>(abs(log(2 * lesser)));
  return where(2 * p < 1, -size, size);
}

}  // namespace tenon::scalar::normal
