// Scalar functions, `where` and casts.
#include <cmath>

#include "formats/onnx/export/rules/rules.hpp"
#include "formats/onnx/export/rules/spelled_functions.hpp"

namespace tenon::onnx::exporting {
namespace {

// The op that is the same function on i32, i64, f32 and f64, so far as Tenon's takes them. Null if there is none.
const char* op_for_any_number(Fn fn) {
  switch (fn) {
    case Fn::add: return "Add";
    case Fn::subtract: return "Sub";
    case Fn::negative: return "Neg";
    case Fn::multiply: return "Mul";
    case Fn::divide: return "Div";
    case Fn::maximum: return "Max";
    case Fn::minimum: return "Min";
    case Fn::less: return "Less";
    case Fn::less_equal: return "LessOrEqual";
    case Fn::equal: return "Equal";
    case Fn::bitwise_and: return "BitwiseAnd";
    case Fn::bitwise_or: return "BitwiseOr";
    case Fn::abs: return "Abs";
    case Fn::sign: return "Sign";
    case Fn::floor: return "Floor";
    case Fn::ceil: return "Ceil";
    case Fn::round: return "Round";
    case Fn::sqrt: return "Sqrt";
    case Fn::exp: return "Exp";
    case Fn::log: return "Log";
    case Fn::sin: return "Sin";
    case Fn::cos: return "Cos";
    case Fn::tanh: return "Tanh";
    default: return nullptr;
  }
}

// In f64, ONNX Runtime lacks these or loses their tails.
const char* op_for_f32(Fn fn) {
  switch (fn) {
    case Fn::tan: return "Tan";
    case Fn::asin: return "Asin";
    case Fn::acos: return "Acos";
    case Fn::atan: return "Atan";
    case Fn::sinh: return "Sinh";
    case Fn::cosh: return "Cosh";
    case Fn::asinh: return "Asinh";
    case Fn::acosh: return "Acosh";
    case Fn::atanh: return "Atanh";
    case Fn::erf: return "Erf";
    case Fn::sigmoid: return "Sigmoid";
    case Fn::softplus: return "Softplus";
    case Fn::gelu: return "Gelu";
    default: return nullptr;
  }
}

Var on_widened(Fn fn, const Given& given) {
  Vars operands;
  for (const Var& x : given.x) operands.push_back(widened(x));
  return wrapped_to(apply_function(fn, operands), given.y.dtype());
}

Var on_booleans(Fn fn, const Given& given) {
  const Vars& x = given.x;
  if (fn == Fn::add || fn == Fn::maximum || fn == Fn::bitwise_or) return elementwise("Or", x);
  if (fn == Fn::multiply || fn == Fn::minimum || fn == Fn::bitwise_and) return elementwise("And", x);
  if (fn == Fn::not_equal) return elementwise("Xor", x);
  if (fn == Fn::equal) return uniform_value(x[1]) == 0 ? elementwise("Not", {x[0]}) : elementwise("Equal", x);
  return on_widened(fn, given);
}

// ONNX Runtime drops `x + 1e-60` and `x * (1 + 1e-10)` as if they did nothing, since it looks at the number in f32.
// This says those in ways that it keeps, and gives an empty Var for anything else.
Var with_fine_number(Fn fn, const Var& a, const Var& b) {
  const auto number_in = [](const Var& x) { return uniform_value(x).value_or(infinity); };
  const auto passes_for = [&](double neutral, const Var& x) {
    const double number = number_in(x);
    return number != neutral && std::abs(number) < 2 && double{static_cast<float>(number)} == neutral;
  };
  if (fn == Fn::add && (passes_for(0, a) || passes_for(0, b))) return elementwise("Sum", {a, b});
  if (fn == Fn::subtract && passes_for(0, b)) return elementwise("Sum", {a, -b});
  if (fn == Fn::multiply && passes_for(1, a)) return (b * 0.5) * (2 * number_in(a));
  if (fn == Fn::multiply && passes_for(1, b)) return (a * 0.5) * (2 * number_in(b));
  return fn == Fn::divide && passes_for(1, b) ? (a * 0.5) / (0.5 * number_in(b)) : Var();
}

// The ends of an integer dtype, and the greatest value of another dtype that is not above the upper end.
struct Ends {
  std::int64_t least, most, most_held;
};
Ends ends_of(DType integers, DType holder) {
  const auto most =
      with_type(integers, []<class T>(T) { return convert<std::int64_t>(std::numeric_limits<T>::max()); });
  const int digits = holder == f32 ? 24 : holder == f64 ? 53 : 63;
  return {integers == u8 ? 0 : -most - 1, most, digits == 63 ? most : most - (most >> digits)};
}

}  // namespace

Var lower(const Apply& op, const Given& given) {
  const Fn fn = op.fn;
  Var a = given.x.front();
  const Var& b = given.x.back();
  const DType dtype = a.dtype();
  if (dtype == boolean) return on_booleans(fn, given);
  if (dtype == u8) return on_widened(fn, given);
  if (Var kept = dtype == f64 ? with_fine_number(fn, a, b) : Var(); is_set(kept)) return kept;
  if (const char* same = op_for_any_number(fn)) return elementwise(same, given.x, given.y.dtype());
  if (fn == Fn::square) return a * a;
  if (fn == Fn::not_equal) return is_float(dtype) && a.is(b) ? elementwise("IsNaN", {a}, boolean) : !(a == b);
  if (!is_float(dtype)) return spelled_for_integers(fn, a, b);

  // Their gates are closed long before this, and a closed gate times an infinity would be NaN.
  if ((fn == Fn::gelu || fn == Fn::silu) && given.lowering.may_be_infinite(a)) a = maximum(a, -1000);
  const char* same = dtype == f32 ? op_for_f32(fn) : nullptr;
  return same != nullptr ? elementwise(same, {a}) : spelled_for_floats(fn, a, b);
}

Var lower(const Where&, const Given& given) {
  const Vars& x = given.x;
  if (given.y.dtype() != boolean) return elementwise("Where", x);
  const Var then = uniform_value(x[1]) == 1 ? x[0] : x[0] & x[1];
  return uniform_value(x[2]) == 0 ? then : then | ((!x[0]) & x[2]);
}

// A cast to an integer saturates, and NaN gives 0.
Var lower(const Cast& op, const Given& given) {
  const Var& x = given.x[0];
  if (!is_integer(op.dtype) || x.dtype() <= op.dtype) return plain_cast(x, op.dtype);
  const auto number = [](std::int64_t value, DType dtype) { return full(Dim(value), {dtype, {}}); };
  const Ends ends = ends_of(op.dtype, x.dtype());
  const Var highest = number(ends.most_held, x.dtype());
  const Var clamped = minimum(maximum(x, number(ends.least, x.dtype())), highest);
  const Var whole = plain_cast(is_float(x.dtype()) ? where(isnan(x), 0, clamped) : clamped, op.dtype);
  return ends.most_held == ends.most ? whole : where(x > highest, number(ends.most, op.dtype), whole);
}

}  // namespace tenon::onnx::exporting
