// Scalar functions and casts as instructions. Each gives the bits of its formula in scalar_functions.inc. A function
// that is not here, and has no polynomial, calls the interpreter's loop.
#include "backends/cpu/jit/emitter.hpp"

namespace tenon::cpu::jit {
namespace {

constexpr BySize float_multiply{Inst::kIdVmulps, Inst::kIdVmulpd}, float_divide{Inst::kIdVdivps, Inst::kIdVdivpd};
constexpr BySize float_max{Inst::kIdVmaxps, Inst::kIdVmaxpd}, float_min{Inst::kIdVminps, Inst::kIdVminpd};
constexpr BySize square_root{Inst::kIdVsqrtps, Inst::kIdVsqrtpd};
constexpr BySize integer_add{Inst::kIdVpaddd, Inst::kIdVpaddq}, integer_subtract{Inst::kIdVpsubd, Inst::kIdVpsubq};
constexpr BySize shift_left{Inst::kIdVpslld, Inst::kIdVpsllq}, shift_right{Inst::kIdVpsrld, Inst::kIdVpsrlq};

Vector retyped(Vector x, DType dtype) {
  x.dtype = dtype;
  return x;
}

Vector is_nan(Emitter& e, const Vector& x) { return e.compare(Fn::not_equal, x, x); }

// AVX2 multiplies only halves. The product of the two upper ones falls off the end.
Vector long_product(Emitter& e, const Vector& a, const Vector& b) {
  const auto of_halves = [&](const Vector& x, const Vector& y) { return e.op(Inst::kIdVpmuludq, i64, {x, y}); };
  const Vector across =
      e.op(integer_add, {of_halves(e.op(shift_right, {a}, 32), b), of_halves(a, e.op(shift_right, {b}, 32))});
  return e.op(integer_add, {of_halves(a, b), e.op(shift_left, {across}, 32)});
}

// As scalar::threefry_of, with the two halves of each word in vectors of their own.
Vector threefry(Emitter& e, const Vector& key, const Vector& counter) {
  const auto low = [&](const Vector& word) { return e.resized(word, 4); };
  const auto high = [&](const Vector& word) { return low(e.op(shift_right, {word}, 32)); };
  const auto add = [&](const Vector& a, const Vector& b) { return e.op(integer_add, {a, b}); };
  const auto rotated = [&](const Vector& x, int bits) {
    return e.is_avx512 ? e.op(Inst::kIdVprold, i32, {x}, bits)
                       : e.either(e.op(shift_left, {x}, bits), e.op(shift_right, {x}, 32 - bits));
  };
  const std::array keys{low(key), high(key),
                        e.differing(e.differing(low(key), high(key)), e.constant(i32, scalar::threefry_parity))};
  Vector x = add(low(counter), keys[0]), y = add(high(counter), keys[1]);
  for (std::uint32_t round = 1; round <= 20; ++round) {
    x = add(x, y);
    y = e.differing(rotated(y, scalar::threefry_rotation(round)), x);
    if (round % 4 != 0) continue;
    x = add(x, keys.at(round / 4 % 3));
    y = add(y, add(keys.at((round / 4 + 1) % 3), e.constant(i32, round / 4)));
  }
  return e.either(e.op(shift_left, {e.resized(y, 8)}, 32), e.op(Inst::kIdVpmovzxdq, i64, {x}));
}

std::optional<Vector> on_floats(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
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
    case Fn::rsqrt: return e.op(float_divide, {number(1), e.op(square_root, {a})});
    default: return polynomial(e, fn, a, b);
  }
}

std::optional<Vector> on_integers(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
  const auto wrapped = [&](const Vector& x) { return a.dtype == u8 ? e.both(x, e.number(u8, 255)) : x; };
  const auto zero = [&] { return e.number(a.dtype, 0); };
  switch (fn) {
    case Fn::add: return wrapped(e.op(integer_add, {a, b}));
    case Fn::subtract: return wrapped(e.op(integer_subtract, {a, b}));
    case Fn::negative: return wrapped(e.op(integer_subtract, {zero(), a}));
    case Fn::square:
    case Fn::multiply:
      if (a.dtype == i64 && !e.is_avx512) return long_product(e, a, b);
      return wrapped(e.op({Inst::kIdVpmulld, Inst::kIdVpmullq}, {a, b}));
    case Fn::maximum: return e.select(e.compare(Fn::less, b, a), a, b);
    case Fn::minimum: return e.select(e.compare(Fn::less, a, b), a, b);
    case Fn::abs: return e.select(e.compare(Fn::less, a, zero()), e.op(integer_subtract, {zero(), a}), a);
    case Fn::bitwise_and: return e.both(a, b);
    case Fn::bitwise_or: return e.either(a, b);
    case Fn::threefry: return threefry(e, a, b);
    case Fn::top_bits:
      return e.op(Inst::kIdVpsrlvq, i64, {a, e.both(e.op(integer_subtract, {zero(), b}), e.number(i64, 63))});
    default: return std::nullopt;
  }
}

Vector on_booleans(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
  if (fn == Fn::bitwise_and || fn == Fn::multiply) return e.both(a, b);
  if (fn == Fn::bitwise_or || fn == Fn::add) return e.either(a, b);
  return cast(e, apply(e, fn, cast(e, a, i32), cast(e, b, i32)), boolean);
}

// AVX2 converts an i64 only by itself.
Vector long_to_float(Emitter& e, const Vector& x, DType dtype) {
  Vector result = e.fresh(dtype);
  const x86::Mem from = e.spare(0, x), to = e.spare(1, result);
  e.cc.emit(Inst::kIdVmovups, from, e.in_register(x));
  for (std::int64_t i = 0; i < e.width; ++i) {
    const x86::Xmm one = e.cc.newXmm();
    e.cc.vxorps(one, one, one);
    e.cc.emit(dtype == f32 ? Inst::kIdVcvtsi2ss : Inst::kIdVcvtsi2sd, one, one,
              from.cloneAdjusted(8 * i).cloneResized(8));
    if (e.width == 1) return {one, dtype, result.element_bytes};
    e.cc.emit(dtype == f32 ? Inst::kIdVmovss : Inst::kIdVmovsd,
              to.cloneAdjusted(result.element_bytes * i).cloneResized(0), one);
  }
  e.cc.emit(Inst::kIdVmovups, result.operand, to);
  return result;
}

Vector to_float(Emitter& e, const Vector& x, DType dtype) {
  const auto converted = [&](BySize ids) { return e.op(dtype == f32 ? ids.four : ids.eight, dtype, {x}); };
  if (is_float(x.dtype)) return converted({Inst::kIdVcvtpd2ps, Inst::kIdVcvtps2pd});
  if (x.dtype != i64) return converted({Inst::kIdVcvtdq2ps, Inst::kIdVcvtdq2pd});
  return e.is_avx512 ? converted({Inst::kIdVcvtqq2ps, Inst::kIdVcvtqq2pd}) : long_to_float(e, x, dtype);
}

Vector float_to_integer(Emitter& e, const Vector& x, DType dtype) {
  if (dtype == u8) return cast(e, cast(e, x, i32), u8);
  if (dtype == i64 && !e.is_avx512) return e.call(cast_loop(dtype, x.dtype), dtype, x, x);
  const BySize ids = dtype == i32 ? BySize{Inst::kIdVcvttps2dq, Inst::kIdVcvttpd2dq}
                                  : BySize{Inst::kIdVcvttps2qq, Inst::kIdVcvttpd2qq};
  // The instruction gives the least integer for whatever is out of range.
  const Vector truncated = e.op(x.dtype == f32 ? ids.four : ids.eight, dtype, {x});
  const double beyond = dtype == i32 ? 0x1p31 : 0x1p63;
  const Vector is_too_great = e.compare(Fn::less_equal, e.number(x.dtype, beyond), x);
  return e.select(is_nan(e, x), e.number(dtype, 0), e.select(is_too_great, e.number(dtype, beyond), truncated));
}

Vector between_integers(Emitter& e, Vector x, DType dtype) {
  if (size_of(dtype) < size_of(x.dtype)) {
    const double least = dtype == u8 ? 0 : -0x1p31, greatest = dtype == u8 ? 255 : 0x1p31 - 1;
    x = apply(e, Fn::minimum, apply(e, Fn::maximum, x, e.number(x.dtype, least)), e.number(x.dtype, greatest));
  }
  return retyped(e.resized(x, dtype == i64 ? 8 : 4), dtype);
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
  const std::optional<Vector> emitted = is_float(a.dtype) ? on_floats(e, fn, a, b) : on_integers(e, fn, a, b);
  return emitted ? *emitted : e.call(function_loop(fn, a.dtype), a.dtype, a, b);
}

Vector cast(Emitter& e, const Vector& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype == boolean) return e.compare(Fn::not_equal, x, e.number(x.dtype, 0));
  if (x.dtype == boolean) return e.select(x, e.number(dtype, 1), e.number(dtype, 0));
  if (is_float(dtype)) return to_float(e, x, dtype);
  return is_float(x.dtype) ? float_to_integer(e, x, dtype) : between_integers(e, x, dtype);
}

}  // namespace tenon::cpu::jit
