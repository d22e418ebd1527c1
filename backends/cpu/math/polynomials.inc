// Scalar functions on vectors of f32 or f64. Each is within 4 ulp, with or without a fused multiply-add, and has C's
// special values. They assume that denormal numbers count as zero. No lane's result depends on its neighbours.
//
// They are written once, in Highway's words. vector_math-inl.hpp compiles them, and jit/polynomials.cpp runs them on
// vectors that emit instructions, so both give the same bits. Each supplies `hn`, `target` and TENON_VECTOR_INLINE.
//
// This file has exp, log and the activations, which tuned kernels use too. The rest are in further_functions.inc.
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

using target::polynomial;

// x - n * (the sum of the parts), to more than working precision.
template <class D, std::size_t Parts>
TENON_VECTOR_INLINE hn::Vec<D> minus_multiple(D d, hn::Vec<D> x, hn::Vec<D> n,
                                              const std::array<hn::TFromD<D>, Parts>& parts) {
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
  V x, rounded, n, r;

  TENON_VECTOR_INLINE explicit Exponential(V argument)
      : d(target::tag_of(argument)),
        x(argument),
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
  TENON_VECTOR_INLINE V exp() const {
    return target::can_scale(d) ? scale(exp_r()) : exp_r() * power_of_two(d, rounded);
  }
  TENON_VECTOR_INLINE V expm1() const {
    const V power = power_of_two(d, rounded);
    return MulAdd(power, expm1_r(), power - constant(d, 1));
  }
};

// How many numbers of type T lie from one up to another.
template <class T>
constexpr std::uint64_t numbers_between(double low, double high) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return std::bit_cast<Bits>(static_cast<T>(high)) - std::bit_cast<Bits>(static_cast<T>(low));
}

// A positive normal x as 2^exponent * (1 + f).
template <class D>
struct Binade {
  using V = hn::Vec<D>;
  V exponent, f;

  TENON_VECTOR_INLINE Binade(D d, V x) {
    // Counting from sqrt(1/2) puts the mantissa around 1, so that nothing cancels near x = 1.
    const V one = constant(d, 1);
    const auto origin = target::bits_of(constant(d, std::numbers::sqrt2 / 2));
    constexpr auto lift = numbers_between<hn::TFromD<D>>(std::numbers::sqrt2 / 2, 1);
    const auto shifted = target::bits_of(x) + target::unsigned_number(d, lift);
    const auto biased = BitCast(d, hn::ShiftRight<mantissa_bits<D>>(shifted));
    exponent = Or(biased, constant(d, rounder<D> - exponent_bias<D>)) - constant(d, rounder<D>);
    f = BitCast(d, AndNot(target::bits_of(constant(d, -Limits<D>::infinity())), shifted) + origin) - one;
  }
};

// log(x) as exponent * ln(2) + log_mantissa, for positive normal x.
template <class D>
struct Logarithm {
  using V = hn::Vec<D>;
  D d;
  V exponent, log_mantissa;

  TENON_VECTOR_INLINE explicit Logarithm(V x) : d(target::tag_of(x)) {
    const Binade<D> binade(d, x);
    const V f = binade.f;
    exponent = binade.exponent;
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
  return IfThenElse(ordinary, y,
                    IfThenElse(x == Zero(d), constant(d, -Limits<D>::infinity()), IfThenElse(x < Zero(d), NaN(d), x)));
}

// sum - (x - log(1 + x)), for x in [0, 1]. So the caller adds x itself, which is the greatest term, where it likes.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> minus_log1p_deficit(D d, hn::Vec<D> sum, hn::Vec<D> x) {
  const auto s = x / (x + constant(d, 2)), square = s * s;
  return MulAdd(s, MulSub(polynomial(d, square, Constants<D>::unit_log1p), square, x), sum);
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
  // The quotient restores what rounding 1 + x loses.
  const auto one = constant(d, 1), sum = one + x;
  return detail::with_log_limits(d, sum, CopySign(detail::Logarithm<D>(sum).natural() + ((x - (sum - one)) / sum), x));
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
  const auto e = exp_nonpositive(d, Or(x, SignBit(d)));
  return detail::at_least(d, x, 0) + detail::minus_log1p_deficit(d, e, e);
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

}  // namespace vector_math
