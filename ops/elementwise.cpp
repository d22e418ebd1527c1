// The public elementwise functions, and those that make values.
#include "ops/primitives/elementwise.hpp"

#include "ops/default_floats.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

Var unary(const char* name, Fn fn, const Operand& x) {
  const Site site(name, x);
  return apply_function(fn, {*x});
}

Var binary(const char* name, Fn fn, const Operand& a, const Operand& b) {
  const Site site(name, a, b);
  return apply_function(fn, {*a, *b});
}

Var mirrored(const char* name, Fn fn, const Operand& a, const Operand& b) {
  const Site site(name, a, b);
  return apply_function(fn, {*b, *a});
}

// Integers are whole already.
Var rounded(const char* name, Fn fn, const Operand& x) {
  const Site site(name, x);
  return is_float(x->dtype()) ? apply_function(fn, {*x}) : emit(Cast{x->dtype()}, {*x});
}

// The line is the right operand's: the left is a plain Var&.
Var& rebind(const char* name, Fn fn, Var& a, const Operand& b) { return a = binary(name, fn, {a, b.where()}, b); }

}  // namespace

#define UNARY(name) \
  Var name(Operand x) { return unary(#name, Fn::name, x); }
#define BINARY(name) \
  Var name(Operand a, Operand b) { return binary(#name, Fn::name, a, b); }
// clang-format off
UNARY(abs) UNARY(sign) UNARY(relu) UNARY(square) UNARY(sqrt) UNARY(rsqrt) BINARY(pow)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) BINARY(logaddexp)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) BINARY(atan2)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(erfinv) UNARY(ndtr) UNARY(log_ndtr) UNARY(ndtri) UNARY(lgamma)
UNARY(sigmoid) UNARY(softplus) UNARY(gelu) UNARY(silu)
BINARY(maximum) BINARY(minimum) BINARY(floor_divide) BINARY(mod) BINARY(absorbing_multiply) BINARY(times_sigmoid)

Var floor(Operand x) { return rounded("floor", Fn::floor, x); }
// clang-format on
Var ceil(Operand x) { return rounded("ceil", Fn::ceil, x); }
Var round(Operand x) { return rounded("round", Fn::round, x); }

Var digamma(Operand x) {
  const Site site("digamma", x);
  return apply_function(Fn::polygamma, {*Operand(0), *x});
}

Var operator+(Operand a, Operand b) { return binary("add", Fn::add, a, b); }
Var operator-(Operand a, Operand b) { return binary("subtract", Fn::subtract, a, b); }
Var operator*(Operand a, Operand b) { return binary("multiply", Fn::multiply, a, b); }
Var operator/(Operand a, Operand b) { return binary("divide", Fn::divide, a, b); }
Var operator-(Operand x) { return unary("negative", Fn::negative, x); }
Var operator<(Operand a, Operand b) { return binary("less", Fn::less, a, b); }
Var operator<=(Operand a, Operand b) { return binary("less_equal", Fn::less_equal, a, b); }
Var operator>(Operand a, Operand b) { return mirrored("greater", Fn::less, a, b); }
Var operator>=(Operand a, Operand b) { return mirrored("greater_equal", Fn::less_equal, a, b); }
Var operator==(Operand a, Operand b) { return binary("equal", Fn::equal, a, b); }
Var operator!=(Operand a, Operand b) { return binary("not_equal", Fn::not_equal, a, b); }
Var operator&(Operand a, Operand b) { return binary("bitwise_and", Fn::bitwise_and, a, b); }
Var operator|(Operand a, Operand b) { return binary("bitwise_or", Fn::bitwise_or, a, b); }
Var& operator+=(Var& a, Operand b) { return rebind("add", Fn::add, a, b); }
Var& operator-=(Var& a, Operand b) { return rebind("subtract", Fn::subtract, a, b); }
Var& operator*=(Var& a, Operand b) { return rebind("multiply", Fn::multiply, a, b); }
Var& operator/=(Var& a, Operand b) { return rebind("divide", Fn::divide, a, b); }

Var operator!(Operand x) {
  const Site site("logical_not", x);
  return x == false;
}

Var isnan(Operand x) {
  const Site site("isnan", x);
  return apply_function(Fn::not_equal, {*x, *x});
}

Var isfinite(Operand x) {
  const Site site("isfinite", x);
  return abs(x) < infinity;
}

Var where(Operand condition, Operand then, Operand otherwise) {
  const Site site("where", {{"condition", condition}, {"then", then}, {"otherwise", otherwise}});
  const Shape shape = broadcast_shapes(condition->shape(), broadcast_shapes(then->shape(), otherwise->shape()));
  const Var mask = expanded(condition->dtype() == boolean ? *condition : condition != 0, shape);
  Vars sides{*then, *otherwise};
  const bool sides_are_weak = is_weak(*then) && is_weak(*otherwise);
  const Type type{std::min(common_dtype(sides), sides_are_weak ? f32 : f64), shape};
  if (sides_are_weak && is_weak(mask)) {
    sides = promoted(sides);
    return emit(Where{}, {mask, expanded(sides[0], shape), expanded(sides[1], shape)});
  }
  return emit(Where{}, {mask, promoted_to(sides[0], type), promoted_to(sides[1], type)});
}

// Not maximum and minimum, whose ties would halve the derivative at the bounds.
Var clip(Operand x, Operand low, Operand high) {
  const Site site("clip", {{"operand", x}, {"low", low}, {"high", high}});
  const Var raised = where(gate((x < low) | isnan(low)), low, x);
  return where(gate((raised > high) | isnan(high)), high, raised);
}

Var cast(Operand x, DType dtype) {
  const Site site("cast", x);
  return emit(Cast{dtype}, {*x}, Typing::strong);
}

Var zeros(Shape shape, DType dtype, Location where) {
  const Site site("zeros", where);
  return as_asked(*Operand(0), shape, dtype);
}

Var ones(Shape shape, DType dtype, Location where) {
  const Site site("ones", where);
  return as_asked(*Operand(1), shape, dtype);
}

Var zeros_like(Operand x) {
  const Site site("zeros_like", x);
  return full(0.0, type_of(*x), typing_like(*x));
}

Var ones_like(Operand x) {
  const Site site("ones_like", x);
  return full(1.0, type_of(*x), typing_like(*x));
}

Var arange(Dim stop, DType dtype, Location where) {
  const Site site("arange", where);
  return as_dtype(emit(Iota{is_negated(stop) ? 0 : std::move(stop)}), dtype);
}

Var eye(Dim size, DType dtype, Location where) {
  const Site site("eye", where);
  return as_asked(positions_along({size, size}, 0) == positions_along({size, size}, 1), {size, size}, dtype);
}

Var linspace(Operand start, Operand stop, Dim count, DType dtype) {
  const Site site("linspace", {{"start", start}, {"stop", stop}});
  const Var first = as_dtype(*start, f64), last = as_dtype(*stop, f64), span = last - first;
  const Var step = positions_along(joined(Shape{count}, Shape(span.shape().size(), 1)), 0);
  const Var between = first + as_dtype(step, f64) * (span / max_of(count - 1, 1));
  const Var values = where((step == count - 1) & (step > 0), last, between);
  if (dtype == detail::default_float) return promoted_to(values, {f32, values.shape()});
  return cast(is_float(dtype) ? values : floor(values), dtype);
}

}  // namespace tenon
