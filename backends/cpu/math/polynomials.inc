// Scalar functions on vectors of f32 or f64. Each is within 4 ulp, with or without a fused multiply-add, and has C's
// special values. They assume that denormal numbers count as zero. No lane's result depends on its neighbours.
//
// They are written once, in Highway's words. vector_math-inl.hpp compiles them, and jit/polynomials.cpp runs them on
// vectors that emit instructions, so both give the same bits. Each supplies `hn`, `target` and TENON_VECTOR_INLINE.
namespace vector_math {
namespace detail {

template <class D>
using Constants = MathConstants<hn::TFromD<D>>;
template <class D>
using Limits = std::numeric_limits<hn::TFromD<D>>;
template <class D>
inline constexpr int mantissa_bits = Limits<D>::digits - 1;
template <class D>
inline constexpr int exponent_bias = Limits<D>::max_exponent - 1;

// Adding this rounds to an integer n, and leaves n plus the exponent bias in the low bits of the sum.
template <class D>
inline constexpr double rounder = (1.5 / Limits<D>::epsilon()) + exponent_bias<D>;

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> constant(D d, double value) {
  return Set(d, static_cast<hn::TFromD<D>>(value));
}

// Clamps that keep a NaN. Only on x86 are Min and Max known to return their second operand then.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> at_most(D d, hn::Vec<D> x, double limit) {
  const auto bound = constant(d, limit);
  return target::is_x86 ? Min(bound, x) : IfThenElse(x > bound, bound, x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> at_least(D d, hn::Vec<D> x, double limit) {
  const auto bound = constant(d, limit);
  return target::is_x86 ? Max(bound, x) : IfThenElse(x < bound, bound, x);
}

template <class D, std::size_t Terms>
TENON_VECTOR_INLINE hn::Vec<D> polynomial(D d, hn::Vec<D> x, const std::array<hn::TFromD<D>, Terms>& coefficients) {
  auto sum = Set(d, coefficients.back());
#pragma GCC unroll 32
  for (std::size_t i = 2; i <= Terms; ++i) sum = MulAdd(sum, x, Set(d, coefficients[Terms - i]));
  return sum;
}

// x - n * (the sum of the parts), to more than working precision.
template <class D, std::size_t Parts>
TENON_VECTOR_INLINE hn::Vec<D> minus_multiple(D d, hn::Vec<D> x, hn::Vec<D> n, const std::array<hn::TFromD<D>, Parts>& parts) {
  for (const auto part : parts) x = NegMulAdd(n, Set(d, part), x);
  return x;
}

// 2^n from n + rounder. The exponent just below the normal ones gives 0.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> power_of_two(D d, hn::Vec<D> rounded) {
  return BitCast(d, hn::ShiftLeft<mantissa_bits<D>>(target::bits_of(rounded)));
}

// exp(x) as 2^n * exp(r), with |r| <= ln(2) / 2.
template <class D>
struct Exponential {
  using V = hn::Vec<D>;
  D d;
  V rounded, n, r;

  TENON_VECTOR_INLINE explicit Exponential(V x)
      : d(target::tag_of(x)),
        rounded(MulAdd(x, constant(d, std::numbers::log2e), constant(d, rounder<D>))),
        n(rounded - constant(d, rounder<D>)),
        r(minus_multiple(d, x, n, Constants<D>::ln2)) {}

  TENON_VECTOR_INLINE V expm1_r() const { return MulAdd(polynomial(d, r, Constants<D>::exp), r * r, r); }
  TENON_VECTOR_INLINE V exp_r() const {
    return MulAdd(MulAdd(polynomial(d, r, Constants<D>::exp), r, constant(d, 1)), r, constant(d, 1));
  }

  // y * 2^n, in two steps since 2^n itself may be out of range.
  TENON_VECTOR_INLINE V scale(V y) const {
    if (target::can_scale(d)) return target::scaled(y, n);
    const V half = MulAdd(n, constant(d, 0.5), constant(d, rounder<D>));
    return y * power_of_two(d, half) * power_of_two(d, rounded - half + constant(d, rounder<D>));
  }

  // These two need 2^n in range.
  TENON_VECTOR_INLINE V exp() const { return target::can_scale(d) ? scale(exp_r()) : exp_r() * power_of_two(d, rounded); }
  TENON_VECTOR_INLINE V expm1() const {
    const V power = power_of_two(d, rounded);
    return MulAdd(power, expm1_r(), power - constant(d, 1));
  }
};

// log(x) as exponent * ln(2) + log_mantissa, for positive normal x.
template <class D>
struct Logarithm {
  using V = hn::Vec<D>;
  D d;
  V exponent, log_mantissa;

  TENON_VECTOR_INLINE explicit Logarithm(V x) : d(target::tag_of(x)) {
    // Counting from sqrt(1/2) puts the mantissa around 1, so that nothing cancels near x = 1.
    const V one = constant(d, 1);
    const auto origin = target::bits_of(constant(d, std::numbers::sqrt2 / 2));
    const auto shifted = target::bits_of(x) + (target::bits_of(one) - origin);
    const auto biased = BitCast(d, hn::ShiftRight<mantissa_bits<D>>(shifted));
    exponent = Or(biased, constant(d, rounder<D> - exponent_bias<D>)) - constant(d, rounder<D>);
    const V f = BitCast(d, AndNot(target::bits_of(constant(d, -Limits<D>::infinity())), shifted) + origin) - one;
    if constexpr (sizeof(hn::TFromD<D>) == 4) {
      log_mantissa = MulAdd(polynomial(d, f, Constants<D>::log), f * f, f);
    } else {
      const V s = f / (f + constant(d, 2)), square = s * s;
      log_mantissa = MulAdd(s, MulSub(polynomial(d, square, Constants<D>::log), square, f), f);  // 2s = f - sf
    }
  }

  TENON_VECTOR_INLINE V natural() const { return MulAdd(exponent, constant(d, std::numbers::ln2), log_mantissa); }
};

// `y` where x is positive and finite, and what any logarithm of x is elsewhere.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> with_log_limits(D d, hn::Vec<D> x, hn::Vec<D> y) {
  const auto infinity = constant(d, Limits<D>::infinity());
  const auto ordinary = And(x > Zero(d), x < infinity);
  if (target::surely_all(d, ordinary)) return y;
  return IfThenElse(ordinary, y, IfThenElse(x == Zero(d), Neg(infinity), IfThenElse(x < Zero(d), NaN(d), x)));
}

// log(1 + x) for finite x > -1. The quotient restores what rounding 1 + x loses.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> finite_log1p(D d, hn::Vec<D> x) {
  const auto one = constant(d, 1), sum = one + x;
  return Logarithm<D>(sum).natural() + ((x - (sum - one)) / sum);
}

template <bool Cosine, class D>
TENON_VECTOR_INLINE hn::Vec<D> sin_or_cos(D d, hn::Vec<D> x) {
  using C = Constants<D>;
  constexpr int sign_bit = (8 * sizeof(hn::TFromD<D>)) - 1;
  constexpr double reach = target::has_fma ? C::fused_half_pi_reach : C::half_pi_reach;
  // The low bits of `quadrant` count quarter turns. The cosine is one ahead, and shares all else with the sine.
  const auto a = Abs(x), offset = constant(d, rounder<D> - exponent_bias<D>);
  const auto quadrant = MulAdd(a, constant(d, 2 / std::numbers::pi), offset), n = quadrant - offset;
  const auto r = target::has_fma ? minus_multiple(d, a, n, C::fused_half_pi) : minus_multiple(d, a, n, C::half_pi);
  const auto square = r * r;
  const auto sine = MulAdd(polynomial(d, square, C::sin), square * r, r);
  const auto cosine = MulAdd(polynomial(d, square, C::cos), square, constant(d, 1));
  const auto turns = Cosine ? target::bits_of(quadrant) + target::unsigned_one(d) : target::bits_of(quadrant);
  const auto odd = RebindMask(d, TestBit(turns, target::unsigned_one(d)));
  const auto half_turn = BitCast(d, hn::ShiftLeft<sign_bit - 1>(turns));
  const auto y = Xor(IfThenElse(odd, cosine, sine), And(Cosine ? half_turn : Xor(half_turn, x), SignBit(d)));
  return target::or_from_library<Cosine>(d, x, y, a > constant(d, reach));
}

}  // namespace detail

using detail::constant;

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> exp(D d, hn::Vec<D> x) {
  using C = detail::Constants<D>;
  const detail::Exponential<D> e(detail::at_most(d, detail::at_least(d, x, C::exp_underflow), C::exp_overflow));
  return e.scale(e.exp_r());
}

// A cheaper exp for x that is at most 0, or NaN.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> exp_nonpositive(D d, hn::Vec<D> x) {
  return detail::Exponential<D>(detail::at_least(d, x, detail::Constants<D>::normal_exp_underflow)).exp();
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> expm1(D d, hn::Vec<D> x) {
  const detail::Exponential<D> e(detail::at_most(d, detail::at_least(d, x, -40), detail::Constants<D>::exp_overflow));
  // Half of the result is computed, since 2^n overflows before the result does. That would flush the smallest x.
  const auto half_power = detail::power_of_two(d, e.rounded - constant(d, 1));
  const auto half = MulAdd(half_power, e.expm1_r(), half_power - constant(d, 0.5));
  return IfThenElse(Abs(x) < constant(d, 1e-20), x, half + half);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> log(D d, hn::Vec<D> x) {
  return detail::with_log_limits(d, x, detail::Logarithm<D>(x).natural());
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> log2(D d, hn::Vec<D> x) {
  const detail::Logarithm<D> parts(x);
  return detail::with_log_limits(d, x, MulAdd(parts.log_mantissa, constant(d, std::numbers::log2e), parts.exponent));
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> log1p(D d, hn::Vec<D> x) {
  return detail::with_log_limits(d, constant(d, 1) + x, CopySign(detail::finite_log1p(d, x), x));
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> tanh(D d, hn::Vec<D> x) {
  const auto a = detail::at_most(d, Abs(x), detail::Constants<D>::tanh_limit);
  const auto e = detail::Exponential<D>(a + a).expm1();
  return CopySignToAbs(e / (e + constant(d, 2)), x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> sigmoid(D d, hn::Vec<D> x) {
  const auto one = constant(d, 1), e = exp_nonpositive(d, Or(x, SignBit(d)));
  return IfThenElse(x < Zero(d), e, one) / (one + e);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> times_sigmoid(D d, hn::Vec<D> a, hn::Vec<D> b) {
  return a / (constant(d, 1) + exp(d, Neg(b)));
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> softplus(D d, hn::Vec<D> x) {
  return detail::at_least(d, x, 0) + detail::finite_log1p(d, exp_nonpositive(d, Or(x, SignBit(d))));
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> silu(D d, hn::Vec<D> x) {
  const auto negative = detail::at_least(d, Or(x, SignBit(d)), detail::Constants<D>::exp_underflow);
  const detail::Exponential<D> e(negative);
  const auto one = constant(d, 1), excess = e.expm1_r();
  // Scaling comes last, since x * exp(x) is still normal where exp(x) no longer is.
  return IfThenElse(x < Zero(d), e.scale(MulAdd(negative, excess, negative)), x) / (one + e.scale(one + excess));
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> erf(D d, hn::Vec<D> x) {
  using C = detail::Constants<D>;
  const auto a = detail::at_most(d, Abs(x), C::erf_limit);
  const auto p = detail::polynomial(d, a, C::erf);
  // On its own, a * p would be flushed for the smallest a.
  const auto log_erfc = target::has_fma ? NegMulSub(a, p, a) : a * (constant(d, -1) - p);
  return CopySign(detail::Exponential<D>(log_erfc).expm1(), x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> erfc(D d, hn::Vec<D> x) {
  using C = detail::Constants<D>;
  const auto one = constant(d, 1), a = detail::at_most(d, Abs(x), C::erfc_limit);
  // exp would magnify the rounding of a^2. So a is split, and the square of its upper half is exact.
  constexpr int lower_bits = (detail::mantissa_bits<D> / 2) + 1;
  const auto upper = BitCast(d, hn::ShiftLeft<lower_bits>(hn::ShiftRight<lower_bits>(target::bits_of(a))));
  detail::Exponential<D> e(Neg(a * a));
  e.r = MulAdd(upper - a, upper + a, detail::minus_multiple(d, Neg(upper * upper), e.n, C::ln2));
  // erfc(a) = 2^n (1 + p) (1 + q) / (1 + 2a). The ones are added last, which saves two roundings.
  const auto u = a / (a + constant(d, 3));
  const auto p = u * detail::polynomial(d, u - constant(d, 0.5), C::erfc), q = e.expm1_r();
  const auto tail = e.scale((one + (MulAdd(p, q, p) + q)) / (one + (a + a)));
  return IfThenElse(x < Zero(d), constant(d, 2) - tail, tail);
}

// x times the normal distribution function. Below x = -1 the bound is absolute: half an epsilon.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> gelu(D d, hn::Vec<D> x) {
  using C = detail::Constants<D>;
  const auto a = detail::at_most(d, Abs(x), C::gelu_limit);
  const auto both_tails = detail::Exponential<D>(NegMulSub(a, detail::polynomial(d, a, C::gelu), a)).exp();
  const auto tail = IfThenElseZero(a < constant(d, C::gelu_limit), both_tails * constant(d, 0.5));
  return detail::at_least(d, x, -C::gelu_limit) * IfThenElse(x < Zero(d), tail, constant(d, 1) - tail);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> sin(D d, hn::Vec<D> x) {
  return detail::sin_or_cos<false>(d, x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> cos(D d, hn::Vec<D> x) {
  return detail::sin_or_cos<true>(d, x);
}

}  // namespace vector_math
