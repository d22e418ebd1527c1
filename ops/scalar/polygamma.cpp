#include "ops/scalar/scalar_helpers.hpp"

namespace tenon::scalar {
namespace {

using std::numbers::pi;
constexpr std::size_t highest_order = 170;  // Beyond it, the factorial overflows.

// Derivative n of cot, as a polynomial in cot itself: cot' = -(1 + cot^2).
double cot_derivative(std::size_t n, double cot) {
  using Coefficients = std::array<double, highest_order + 2>;
  Coefficients coefficients{0, 1};
  for (std::size_t order = 0; order < n; ++order) {
    Coefficients next{};
    for (std::size_t power = 1; power < order + 2; ++power) {
      next[power - 1] -= static_cast<double>(power) * coefficients[power];
      next[power + 1] -= static_cast<double>(power) * coefficients[power];
    }
    coefficients = next;
  }
  double value = 0;
  for (std::size_t power = n + 2; power-- > 0;) value = value * cot + coefficients[power];
  return value;
}

// Steps up to where the asymptotic series is exact in f64, then sums that.
double positive_polygamma(double n, double x) {
  constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
  double sum = 0;
  while (x < 16 + n) sum += std::pow(x++, -n - 1);
  sum += (n == 0 ? -std::log(x) : std::pow(x, -n) / n) + std::pow(x, -n - 1) / 2;
  double factor = (n + 1) / 2 * std::pow(x, -n - 2), index = 2;
  for (const double number : bernoulli) {
    sum += number * factor;
    factor *= (n + index) * (n + index + 1) / ((index + 1) * (index + 2) * x * x);
    index += 2;
  }
  return (std::fmod(n, 2) == 0 ? -1 : 1) * std::tgamma(n + 1) * sum;
}

}  // namespace

double polygamma_of(double order, double x) {
  if (!(order >= 0 && order <= highest_order) || std::isnan(x)) return std::nan("");
  if (x >= 0) return positive_polygamma(order, x);
  const double cot = 1 / std::tan(pi * (x - std::nearbyint(x)));
  return (std::fmod(order, 2) == 0 ? 1 : -1) * positive_polygamma(order, 1 - x) -
         std::pow(pi, order + 1) * cot_derivative(static_cast<std::size_t>(order), cot);
}

}  // namespace tenon::scalar
