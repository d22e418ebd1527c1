// Scalar functions as instructions. Each gives the bits of its formula in scalar_functions.inc.
#include "backends/cpu/jit/emitter.hpp"

namespace tenon::cpu::jit {
namespace {

constexpr BySize float_multiply{Inst::kIdVmulps, Inst::kIdVmulpd}, float_divide{Inst::kIdVdivps, Inst::kIdVdivpd};
constexpr BySize float_max{Inst::kIdVmaxps, Inst::kIdVmaxpd}, float_min{Inst::kIdVminps, Inst::kIdVminpd};
constexpr BySize square_root{Inst::kIdVsqrtps, Inst::kIdVsqrtpd};

Vector is_nan(Emitter& e, const Vector& x) { return e.compare(Fn::not_equal, x, x); }

Vector on_floats(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
  const auto number = [&](double value) { return e.number(a.dtype, value); };
  const auto rounded = [&](int mode) {
    constexpr int quietly = 8;
    return e.op(
        e.is_avx512 ? BySize{Inst::kIdVrndscaleps, Inst::kIdVrndscalepd} : BySize{Inst::kIdVroundps, Inst::kIdVroundpd},
        {a}, mode | quietly);
  };
  constexpr int downwards = 1, upwards = 2, as_usual = 4;
  switch (fn) {
    case Fn::add: return e.op({Inst::kIdVaddps, Inst::kIdVaddpd}, {a, b});
    case Fn::subtract: return e.op({Inst::kIdVsubps, Inst::kIdVsubpd}, {a, b});
    case Fn::negative: return e.differing(a, number(-0.0));
    case Fn::square:
    case Fn::multiply: return e.op(float_multiply, {a, b});
    case Fn::divide: return e.op(float_divide, {a, b});
    case Fn::absorbing_multiply: {
      const Vector has_zero = e.either(e.compare(Fn::equal, a, number(0)), e.compare(Fn::equal, b, number(0)));
      return e.select(has_zero, number(0), e.op(float_multiply, {a, b}));
    }
    // These instructions give their second operand if either is a NaN.
    case Fn::maximum: return e.select(is_nan(e, a), a, e.op(float_max, {a, b}));
    case Fn::minimum: return e.select(is_nan(e, a), a, e.op(float_min, {a, b}));
    case Fn::abs: return e.second_only(number(-0.0), a);
    case Fn::floor: return rounded(downwards);
    case Fn::ceil: return rounded(upwards);
    case Fn::round: return rounded(as_usual);
    case Fn::sqrt: return e.op(square_root, {a});
    default: return polynomial(e, fn, a, b);
  }
}

Vector on_booleans(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
  if (fn == Fn::bitwise_and || fn == Fn::multiply) return e.both(a, b);
  if (fn == Fn::bitwise_or || fn == Fn::add) return e.either(a, b);
  return cast(e, apply(e, fn, cast(e, a, i32), cast(e, b, i32)), boolean);
}

}  // namespace

Vector apply(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
  if (a.dtype == boolean) return on_booleans(e, fn, a, b);
  if (info_of(fn).domain == Domain::test) return e.compare(fn, a, b);
  const auto number = [&](double value) { return e.number(a.dtype, value); };
  if (fn == Fn::relu) return e.select(e.compare(Fn::less_equal, a, number(0)), number(0), a);
  if (fn == Fn::sign)
    return e.select(e.compare(Fn::less, number(0), a), number(1),
                    e.select(e.compare(Fn::less, a, number(0)), number(-1), a));
  return is_float(a.dtype) ? on_floats(e, fn, a, b) : apply_to_integers(e, fn, a, b);
}

}  // namespace tenon::cpu::jit
