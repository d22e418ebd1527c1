// Scalar functions of integers as instructions. Each gives the bits of its formula in scalar_functions.inc.
#include "backends/cpu/jit/emitter.hpp"

namespace tenon::cpu::jit {
namespace {

// AVX2 multiplies only halves. The product of the two upper ones falls off the end.
Vector long_product(Emitter& e, const Vector& a, const Vector& b) {
  const auto of_halves = [&](const Vector& x, const Vector& y) { return e.op(Inst::kIdVpmuludq, i64, {x, y}); };
  const Vector across =
      e.op(integer_add, {of_halves(e.op(shift_right, {a}, 32), b), of_halves(a, e.op(shift_right, {b}, 32))});
  return e.op(integer_add, {of_halves(a, b), e.op(shift_left, {across}, 32)});
}

// There is no instruction for it, but f64 holds the quotient of integers below 2^53 closely enough to floor it.
// Where b is 0 it may give anything.
Vector floor_quotient(Emitter& e, const Vector& a, const Vector& b) {
  if (e.width == e.full_width()) {
    const auto of_half = [&](std::size_t half) {
      const Vector dividend = e.half_of(a, half), divisor = e.half_of(b, half);
      const Emitter::Width halved(e, e.width / 2);
      return floor_quotient(e, dividend, divisor);
    };
    return e.joined({of_half(0), of_half(1)});
  }
  const Vector dividend = cast(e, a, f64), quotient = apply(e, Fn::divide, dividend, cast(e, b, f64));
  const Vector floored = apply(e, Fn::floor, quotient, quotient);
  // The one quotient that is out of range, 2^31, converts to what it wraps to.
  if (a.dtype != i64) return e.op(Inst::kIdVcvttpd2dq, a.dtype, {floored});
  // Adding this leaves a whole number below 2^51 in the low bits.
  const Vector offset = e.number(f64, 0x1.8p52);
  const Vector small = e.op(integer_subtract, {apply(e, Fn::add, floored, offset).as(i64), offset});
  const Vector is_great = e.compare(Fn::less_equal, e.number(f64, 0x1p51), apply(e, Fn::abs, dividend, dividend));
  return e.select_rarely(is_great, [&] { return e.call(function_loop(Fn::floor_divide, i64), a, b); }, small);
}

Words words_of(Emitter& e, const Vector& x) { return {e.resized(x, 4), e.resized(e.op(shift_right, {x}, 32), 4)}; }

Vector rotated(Emitter& e, const Vector& x, int bits) {
  if (e.is_avx512) return e.op(Inst::kIdVprold, i32, {x}, bits);
  if (bits % 8 != 0) return e.either(e.op(shift_left, {x}, bits), e.op(shift_right, {x}, 32 - bits));
  // Whole bytes only change places. A shuffle counts them within each 16.
  std::array<std::uint32_t, 8> places{};
  for (std::uint32_t i = 0; i < places.size(); ++i) places.at(i) = std::rotl(0x03020100U + i % 4 * 0x04040404U, bits);
  const auto bytes = static_cast<std::size_t>(e.width == e.full_width() ? 32 : 16);
  return e.op(Inst::kIdVpshufb, i32,
              {x, {e.cc.newConst(asmjit::ConstPoolScope::kLocal, places.data(), bytes), i32, 4}});
}

}  // namespace

Vector long_from(Emitter& e, const Words& words) {
  return e.either(e.op(shift_left, {e.resized(words.high, 8)}, 32), e.op(Inst::kIdVpmovzxdq, i64, {words.low}));
}

// As scalar::threefry_of.
Words threefry(Emitter& e, const Words& key, const Words& counter) {
  const auto add = [&](const Vector& a, const Vector& b) { return e.op(integer_add, {a, b}); };
  const std::array keys{key.low, key.high,
                        e.differing(e.differing(key.low, key.high), e.constant(i32, scalar::threefry_parity))};
  Vector x = add(counter.low, keys[0]), y = add(counter.high, keys[1]);
  for (std::uint32_t round = 1; round <= 20; ++round) {
    x = add(x, y);
    y = e.differing(rotated(e, y, scalar::threefry_rotation(round)), x);
    if (round % 4 != 0) continue;
    x = add(x, keys.at(round / 4 % 3));
    y = add(y, add(keys.at((round / 4 + 1) % 3), e.constant(i32, round / 4)));
  }
  return {x, y};
}

Vector apply_to_integers(Emitter& e, Fn fn, const Vector& a, const Vector& b) {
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
    case Fn::floor_divide: return e.select(e.compare(Fn::equal, b, zero()), zero(), floor_quotient(e, a, b));
    case Fn::mod: {
      const Vector rest = apply(e, Fn::subtract, a, apply(e, Fn::multiply, floor_quotient(e, a, b), b));
      return e.select(e.compare(Fn::equal, b, zero()), zero(), rest);
    }
    case Fn::threefry: return long_from(e, threefry(e, words_of(e, a), words_of(e, b)));
    case Fn::top_bits:
      return e.op(Inst::kIdVpsrlvq, i64, {a, e.both(e.op(integer_subtract, {zero(), b}), e.number(i64, 63))});
    default: return e.call(function_loop(fn, a.dtype), a, b);
  }
}

}  // namespace tenon::cpu::jit
