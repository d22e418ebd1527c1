// The normal distribution function and its kin, from the C library's erf and erfc in long double.
#pragma once

#include <cmath>
#include <numbers>

namespace tenon::testing {

inline long double exact_ndtr(long double x) { return std::erfc(-x / std::numbers::sqrt2_v<long double>) / 2; }

// Below -100, where even a long double would soon underflow, the tail is the density times this over |x|.
inline long double tail_series(long double x) {
  long double sum = 1;
  for (int odd = 15; odd > 0; odd -= 2) sum = 1 - sum * odd / (x * x);
  return sum;
}

inline long double exact_log_ndtr(long double x) {
  if (x < -100) return std::log(tail_series(x) / -x) - (x * x + std::log(2 * std::numbers::pi_v<long double>)) / 2;
  return x < 0 ? std::log(exact_ndtr(x)) : std::log1p(-exact_ndtr(-x));
}

inline long double exact_log_ndtr_slope(long double x) {
  if (x < -100) return -x / tail_series(x);
  return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi_v<long double>) / exact_ndtr(x);
}

// The z at which erf is y and erfc is `rest`, for y >= 0. By Newton's method, on whichever of the two has the digits.
inline long double inverse_of_erf(long double y, long double rest) {
  if (!(rest > 0)) return rest == 0 ? HUGE_VALL : std::nanl("");
  long double z = y * std::sqrt(1 - std::log(rest));
  for (int step = 0; step < 7; ++step) {
    const long double shortfall = y < 0.5L ? y - std::erf(z) : std::log(std::erfc(z) / rest) * std::erfc(z);
    z += shortfall * std::exp(z * z) / (2 * std::numbers::inv_sqrtpi_v<long double>);
  }
  return z;
}

inline long double exact_erfinv(long double y) {
  return std::copysign(inverse_of_erf(std::abs(y), 1 - std::abs(y)), y);
}

inline long double exact_ndtri(long double p) {
  const long double y = 2 * p - 1, z = inverse_of_erf(std::abs(y), 2 * (y < 0 ? p : 1 - p));
  return std::copysign(std::numbers::sqrt2_v<long double> * z, y);
}

}  // namespace tenon::testing
