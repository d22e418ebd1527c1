#include "autodiff/taylor/closing_rules.hpp"

#include <cmath>

#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"
#include "ops/scalar/normal.hpp"

namespace tenon::series {
namespace {

// A positive exponent is lowered, which is right at a = 0 too. A whole one ends there, and any other turns negative.
Var power_rule(const Var& a, double exponent, const Var& y, const Var& da) {
  if (exponent == 0) return {};
  if (exponent == 1) return da;
  return da * (exponent * (exponent < 0 ? y / a : pow(a, exponent - 1)));
}

Var times_sigmoid_rule(const Jvp& given) {
  const Var &b = given.x[1], &da = given.dx[0];
  const Var through_b = given.dx[1] * (given.y[0] * times_sigmoid(1, -b));
  return sum_of(is_set(da) ? da * times_sigmoid(1, b) : da, through_b);
}

// `a` clipped to where the normal density is not 0, but with its own tangent. That of `clip` would mask every term.
Var within_normal_range(const Var& a) {
  constexpr int limit = scalar::normal::density_limit;
  return emit(StopGradient{}, {clip(a, -limit, limit)}) + emit(Vanishing{true}, {a});
}

Var ndtr_rule(const Var& a, const Var& da) {
  return da * (scalar::normal::peak_density * exp(-0.5 * square(within_normal_range(a))));
}

// gelu(a) is a ndtr(a). Its own slope holds the density twice, and each copy would get a series.
Var gelu_rule(const Var& a, const Var& da) { return da * ndtr(a) + within_normal_range(a) * ndtr_rule(a, da); }

}  // namespace

std::optional<double> literal_exponent(const Var& power) {
  const Var number = under_views(operands_of(power)[1]);
  const Origin& origin = node_of(number)->origin;
  const std::optional<double> value = uniform_value(number);
  const bool is_literal = origin.derivative || origin.function == node_of(power)->origin.function;
  return is_literal && std::isfinite(value.value_or(NAN)) ? value : std::nullopt;
}

Vars closing_rule(const Op& op, const Jvp& given) {
  const Vars &x = given.x, &dx = given.dx;
  const Var& y = given.y[0];
  if (is_function(op, Fn::divide) && is_set(dx[1])) return {sum_of(dx[0], -(dx[1] * y)) / x[1]};
  // Its own rule masks each tangent, which keeps like terms apart, and matters only after an infinite derivative.
  if (is_function(op, Fn::absorbing_multiply)) return {bilinear_jvp(given)};
  if (is_function(op, Fn::times_sigmoid) && is_set(dx[1])) return {times_sigmoid_rule(given)};
  if (is_function(op, Fn::ndtr)) return {ndtr_rule(x[0], dx[0])};
  if (is_function(op, Fn::gelu)) return {gelu_rule(x[0], dx[0])};
  if (is_function(op, Fn::pow) && is_function(op_of(y), Fn::pow) && !is_set(dx[1]))
    if (const std::optional<double> exponent = literal_exponent(y)) return {power_rule(x[0], *exponent, y, dx[0])};
  return op.jvp(given);
}

}  // namespace tenon::series
