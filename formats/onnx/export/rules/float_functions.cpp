// No formula here depends on the rounding of a sum such as (1 + x) - 1, which a reader's optimiser may undo.
#include <numbers>

#include "formats/onnx/export/rules/spelled_functions.hpp"

namespace tenon::onnx::exporting {
namespace {

using std::numbers::ln2, std::numbers::pi;

// It holds for -0 too.
Var has_minus_sign(const Var& x) { return (x < 0) | (1 / x < 0); }

// With the dividend's sign, and whether that is not the divisor's.
struct Remainder {
  Remainder(const Var& a, const Var& b)
      : rest(elementwise("Mod", {a, b}, {}, {{"fmod", 1}})), is_opposed((rest != 0) & ((rest < 0) != (b < 0))) {}
  Var rest, is_opposed;
};

Var floor_remainder(const Var& a, const Var& b) {
  const Remainder remainder(a, b);
  return where(remainder.is_opposed, remainder.rest + b, remainder.rest);
}

Var floor_quotient_of(const Var& a, const Var& b) {
  const Remainder remainder(a, b);
  return where(b == 0, a / b, round((a - remainder.rest) / b) - as_dtype(remainder.is_opposed, a.dtype()));
}

// Near 0, with s = x / (2 + x), it is 2 (s + s^3 / 3 + s^5 / 5 + ...).
Var log_of_one_plus(const Var& x) {
  std::vector<double> series;
  for (int power = 1; power <= (x.dtype() == f32 ? 7 : 19); power += 2) series.push_back(2.0 / power);
  const Var s = x / (2 + x);
  return where(abs(x) < 0.25, s * polynomial(s * s, series), log(1 + x));
}

Var exp_minus_one(const Var& x) {
  const Var t = tanh(x * 0.5);
  return where(abs(x) < 0.5, 2 * t / (1 - t), exp(x) - 1);
}

// Exact at the powers of two.
Var binary_log(const Var& x) {
  const Var rough = log(x) / ln2, whole = round(rough);
  return where(pow(2, whole) == x, whole, rough);
}

// exp(x) / 2, which does not overflow before it must.
Var half_exp(const Var& x) {
  const Var root = exp(x * 0.5);
  return root * 0.5 * root;
}

Var hyperbolic_sine(const Var& x) {
  const Var t = tanh(x * 0.5);
  return where(abs(x) < 1, 2 * t / (1 - t * t), half_exp(x) - half_exp(-x));
}

// For asinh and acosh, which far out are log(2x). There x^2 may have overflowed.
Var log1p_or_log_of_twice(const Var& moderate, const Var& x) { return where(x > 1e9, log(x) + ln2, log1p(moderate)); }

Var inverse_hyperbolic_sine(const Var& x) {
  const Var a = abs(x);
  return sign(x) * log1p_or_log_of_twice(a + a * a / (1 + sqrt(1 + a * a)), a);
}

// The angle in f32 is out by so little that the rest equals its own tangent.
Var arctangent_in_f64(const Var& unbounded) {
  const Var x = clip(unbounded, -1e30, 1e30), rough = as_dtype(atan(as_dtype(x, f32)), f64);
  const Var c = cos(rough), s = sin(rough);
  return rough + (x * c - s) / (c + x * s);
}

Var angle_of(const Var& y, const Var& x) {
  const Var both_infinite = (abs(x) == infinity) & (abs(y) == infinity);
  const Var angle = atan(where(both_infinite, sign(y) * sign(x), y / where((x == 0) & (y == 0), 1, x)));
  return where(has_minus_sign(x), where(has_minus_sign(y), angle - pi, angle + pi), angle);
}

}  // namespace

Var polynomial(const Var& x, const std::vector<double>& coefficients) {
  Var value = x * coefficients.back();
  for (std::size_t power = coefficients.size() - 2; power > 0; --power) value = (value + coefficients[power]) * x;
  return value + coefficients[0];
}

Var spelled_for_floats(Fn fn, const Var& a, const Var& b) {
  switch (fn) {
    case Fn::absorbing_multiply: return where((a == 0) | (b == 0), 0, a * b);
    case Fn::floor_divide: return floor_quotient_of(a, b);
    case Fn::mod: return floor_remainder(a, b);
    case Fn::relu: return elementwise("Relu", {a});
    case Fn::rsqrt: return elementwise("Reciprocal", {sqrt(a)});
    case Fn::pow: return elementwise("Pow", {a, b});
    case Fn::expm1: return exp_minus_one(a);
    case Fn::log1p: return log_of_one_plus(a);
    case Fn::log2: return binary_log(a);
    case Fn::logaddexp: return where(a == b, a + ln2, maximum(a, b) + log1p(exp(-abs(a - b))));
    case Fn::tan: return sin(a) / cos(a);
    case Fn::asin: return atan(a / sqrt((1 - a) * (1 + a)));
    case Fn::acos: return 2 * atan(sqrt((1 - a) / (1 + a)));
    case Fn::atan: return arctangent_in_f64(a);
    case Fn::atan2: return angle_of(a, b);
    case Fn::sinh: return hyperbolic_sine(a);
    case Fn::cosh: return half_exp(a) + half_exp(-a);
    case Fn::asinh: return inverse_hyperbolic_sine(a);
    case Fn::acosh: return log1p_or_log_of_twice(a - 1 + sqrt((a - 1) * (abs(a) + 1)), a);
    case Fn::atanh: return 0.5 * (log1p(a) - log1p(-a));
    case Fn::erfinv:
    case Fn::ndtri:
    case Fn::ndtr:
    case Fn::log_ndtr:
    case Fn::log_ndtr_derivative: return spelled_normal(fn, a, b);
    case Fn::erf: return spelled_erf(a);
    case Fn::erfc: return spelled_erfc(a);
    case Fn::lgamma: return spelled_lgamma(a);
    case Fn::polygamma: return spelled_polygamma(a, b);
    case Fn::sigmoid: return 1 / (1 + exp(-a));
    case Fn::times_sigmoid: return a / (1 + exp(-b));
    case Fn::softplus: return relu(a) + log1p(exp(-abs(a)));
    case Fn::gelu: return a * (0.5 * erfc(a * (-1 / std::numbers::sqrt2)));
    case Fn::silu: return a * sigmoid(a);
    default: fail<GraphError>("{} cannot be saved as ONNX", info_of(fn).name);
  }
}

}  // namespace tenon::onnx::exporting
