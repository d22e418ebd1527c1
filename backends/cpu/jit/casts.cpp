// Casts as instructions. Each gives the bits of `convert`.
#include "backends/cpu/jit/emitter.hpp"

namespace tenon::cpu::jit {
namespace {

// AVX2 converts no vector of i64. But each word can be set in the mantissa of a power of two, which is then subtracted.
Vector long_to_double(Emitter& e, const Vector& x) {
  const auto bits = [&](double value) { return e.number(f64, value); };
  constexpr double of_high = 0x1p84 + 0x1p63, of_low = 0x1p52;  // The 2^63 makes the high word unsigned.
  const Vector high = e.differing(e.op(shift_right, {x}, 32), bits(of_high)).as(f64);
  const Vector low = e.either(e.both(x, e.constant(i64, 0xFFFFFFFF)), bits(of_low)).as(f64);
  return apply(e, Fn::add, apply(e, Fn::subtract, high, bits(of_high + of_low)), low);
}

// A number that f64 holds, and that rounds to the same f32. The low bits of a large x give way to one that says whether
// any was set, so that it is not rounded twice.
Vector fitting_a_double(Emitter& e, const Vector& x) {
  const Vector low_bits = e.constant(i64, 0x7FF);
  const Vector coarse = e.second_only(low_bits, e.either(x, e.op(integer_add, {e.both(x, low_bits), low_bits})));
  const Vector beyond_53_bits = e.op(shift_right, {e.op(integer_add, {x, e.number(i64, 0x1p53)})}, 54);
  return e.select(e.compare(Fn::equal, beyond_53_bits, e.number(i64, 0)), x, coarse);
}

Vector to_float(Emitter& e, const Vector& x, DType dtype) {
  const auto converted = [&](BySize ids) { return e.op(dtype == f32 ? ids.four : ids.eight, dtype, {x}); };
  if (is_float(x.dtype)) return converted({Inst::kIdVcvtpd2ps, Inst::kIdVcvtps2pd});
  if (x.dtype != i64) return converted({Inst::kIdVcvtdq2ps, Inst::kIdVcvtdq2pd});
  if (e.is_avx512) return converted({Inst::kIdVcvtqq2ps, Inst::kIdVcvtqq2pd});
  return cast(e, long_to_double(e, dtype == f32 ? fitting_a_double(e, x) : x), dtype);
}

// The reverse of long_to_double. What is too great, or NaN, gives anything.
Vector double_to_long(Emitter& e, const Vector& x) {
  constexpr int quietly_towards_zero = 11;
  const Vector whole =
      e.op(Inst::kIdVroundpd, f64, {e.op(Inst::kIdVmaxpd, f64, {x, e.number(f64, -0x1p63)})}, quietly_towards_zero);
  // Adding these rounds to a multiple of 2^32, or of 1, and leaves how many in the low bits.
  const Vector of_high = e.number(f64, 0x1.8p84), of_low = e.number(f64, 0x1.8p52);
  const Vector high = apply(e, Fn::add, whole, of_high);
  const Vector low = apply(e, Fn::add, apply(e, Fn::subtract, whole, apply(e, Fn::subtract, high, of_high)), of_low);
  return e.op(integer_add, {e.op(shift_left, {high.as(i64)}, 32), e.op(integer_subtract, {low.as(i64), of_low})});
}

Vector float_to_integer(Emitter& e, const Vector& x, DType dtype) {
  if (dtype == u8) return cast(e, cast(e, x, i32), u8);
  const BySize ids = dtype == i32 ? BySize{Inst::kIdVcvttps2dq, Inst::kIdVcvttpd2dq}
                                  : BySize{Inst::kIdVcvttps2qq, Inst::kIdVcvttpd2qq};
  // The instruction gives the least integer for whatever is out of range.
  const Vector truncated = dtype == i64 && !e.is_avx512 ? double_to_long(e, cast(e, x, f64))
                                                        : e.op(x.dtype == f32 ? ids.four : ids.eight, dtype, {x});
  const double beyond = dtype == i32 ? 0x1p31 : 0x1p63;
  const Vector is_too_great = e.compare(Fn::less_equal, e.number(x.dtype, beyond), x);
  return e.select(e.compare(Fn::not_equal, x, x), e.number(dtype, 0),
                  e.select(is_too_great, e.number(dtype, beyond), truncated));
}

Vector between_integers(Emitter& e, Vector x, DType dtype) {
  if (size_of(dtype) < size_of(x.dtype)) {
    const double least = dtype == u8 ? 0 : -0x1p31, greatest = dtype == u8 ? 255 : 0x1p31 - 1;
    x = apply(e, Fn::minimum, apply(e, Fn::maximum, x, e.number(x.dtype, least)), e.number(x.dtype, greatest));
  }
  return e.resized(x, dtype == i64 ? 8 : 4).as(dtype);
}

}  // namespace

Vector cast(Emitter& e, const Vector& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype == boolean) return e.compare(Fn::not_equal, x, e.number(x.dtype, 0));
  if (x.dtype == boolean) return e.select(x, e.number(dtype, 1), e.number(dtype, 0));
  if (is_float(dtype)) return to_float(e, x, dtype);
  return is_float(x.dtype) ? float_to_integer(e, x, dtype) : between_integers(e, x, dtype);
}

}  // namespace tenon::cpu::jit
