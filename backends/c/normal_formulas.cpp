#include "backends/c/normal_formulas.hpp"

#include <fmt/format.h>

#include "graph/site.hpp"

namespace tenon::c99 {
namespace {

namespace normal = scalar::normal;

// The series have 64 terms, which keeps them within the bound on the stack's arrays.
constexpr std::string_view log_ndtr_derivative = R"(
  if (!(a >= 1 && a <= 64 && a == floor$f(a))) return ($T)NAN;
  const int order = (int)a;
  if (order == 1) return $log_ndtr_slope(b);
  if (order == 2) return $log_ndtr_curvature(b);
  $T y = b < -1 ? $log_ndtr_term_in_tail(order, -b) : $log_ndtr_term(order, b > 40 ? 40 : b);
  for (int k = 2; k < order; ++k) y *= ($T)k;
  return y;)";

// These two give a derivative of log_ndtr, over the factorial of one less than its order.
constexpr std::string_view term_by_recurrence = R"(
  $T h[64] = {$log_ndtr_slope(x), $log_ndtr_curvature(x)};
  for (int k = 1; k + 1 < order; ++k) {
    $T sum = x * h[k] + h[k - 1];
    for (int i = 0; i <= k; ++i) sum += h[i] * h[k - i];
    h[k + 1] = -sum / ($T)(k + 1);
  }
  return h[order - 1];)";

constexpr std::string_view term_in_lower_tail = R"(
  const $T root = sqrt$f(($T)order) + 14 / t;
  const int depth = (int)(root * root) + 6;
  $T m[64] = {0}, log_slope[64] = {0}, ratio = 2 / (t + sqrt$f(t * t + ($T)(4 * depth + 2)));
  for (int k = depth - 1; k > 0; --k) {
    ratio = 1 / (t + ($T)(k + 1) * ratio);
    if (k <= order) m[k - 1] = ratio;
  }
  for (int k = 0; k < order; ++k) {
    if (k > 0) m[k] *= m[k - 1];
    log_slope[k] = ($T)(k + 1) * m[k];
    for (int i = 0; i < k; ++i) log_slope[k] -= log_slope[i] * m[k - 1 - i];
  }
  return log_slope[order - 1];)";

template <class T>
std::string literal(T number) {
  return fmt::format("{:.{}e}$f", number, std::numeric_limits<T>::max_digits10 - 1);
}

// Statements that leave a polynomial of x in a new variable.
template <class T, std::size_t Terms>
std::string polynomial_into(std::string_view variable, const std::array<T, Terms>& coefficients) {
  std::string text = fmt::format("$T {} = {};\n", variable, literal(coefficients.back()));
  for (std::size_t power = Terms - 1; power-- > 0;)
    text += fmt::format("{0} = {0} * x + {1};\n", variable, literal(coefficients[power]));
  return text;
}

template <class Quotient>
std::string over_and_under(const Quotient& fit) {
  return polynomial_into("over", fit.over) + polynomial_into("under", fit.under);
}

template <class T>
std::vector<Part> parts_in() {
  const auto number = [](double value) { return literal(static_cast<T>(value)); };
  const std::string limit = number(normal::excess_limit<T>), peak = number(normal::peak_density);
  const std::string start = number(normal::inverse_start);
  return {
      {"normal_excess", "$T $name($T t)",
       fmt::format("const $T x = t > {0} ? {0} : t;\n{1}return 2 * {2} * (under / (under + x * over));", limit,
                   over_and_under(normal::excess_fit<T>()), peak)},
      {"normal_density", "$T $name($T a)",
       fmt::format(R"(
        const $T t = a > 40 ? 40 : a, leading = floor$f(t * 64) / 64;
        return {} * $exp((leading - t) * (leading + t) / 2) * $exp(leading * leading / -2);)",
                   peak)},
      {"normal_tail", "$T $name($T t)", "return $normal_density(t) / (t + $normal_excess(t));"},
      {"log_ndtr_slope", "$T $name($T x)",
       "return x < 0 ? $normal_excess(-x) - x : $normal_density(x) / (1 - $normal_tail(x));"},
      {"log_ndtr_curvature", "$T $name($T x)",
       fmt::format(R"(
        const $T t = fabs$f(x) > {0} ? {0} : fabs$f(x), lesser = x < 0 ? $normal_excess(t) : $log_ndtr_slope(t);
        return -lesser * (t + lesser);)",
                   limit)},
      {"log_ndtr_term", "$T $name(int order, $T x)", std::string(term_by_recurrence)},
      {"log_ndtr_term_in_tail", "$T $name(int order, $T t)", std::string(term_in_lower_tail)},
      {"inverse_erfc_of_log", "$T $name($T w)",
       fmt::format("const $T s = sqrt$f((w > 1000 ? 1000 : w) + {0} * {0}), x = s - {0};\n"
                   "{1}return w / (s + ({2} + x * (over / under)));",
                   start, over_and_under(normal::inverse_fit<T>()), number(normal::inverse_offset))},
  };
}

}  // namespace

std::string_view normal_formula(Fn fn) {
  switch (fn) {
    case Fn::ndtr: return "return a < 0 ? $normal_tail(-a) : 1 - $normal_tail(a);";
    case Fn::log_ndtr:
      return R"(
        if (a < 0) return a / -2 * a - log$f(($normal_excess(-a) - a) * 2.5066282746310007$f);
        return log1p$f(-$normal_tail(a));)";
    case Fn::log_ndtr_derivative: return log_ndtr_derivative;
    case Fn::erfinv: return "return copysign$f($inverse_erfc_of_log(-log1p$f(-fabs$f(a))), a);";
    case Fn::ndtri:
      return R"(
        const $T w = fabs$f(log$f(2 * (2 * a < 1 ? a : 1 - a)));
        return copysign$f(1.4142135623730951$f * $inverse_erfc_of_log(w), 2 * a - 1);)";
    default: fail<Error>("{} is no function of the normal distribution", info_of(fn).name);
  }
}

std::vector<Part> normal_parts(DType dtype) { return dtype == f32 ? parts_in<float>() : parts_in<double>(); }

}  // namespace tenon::c99
