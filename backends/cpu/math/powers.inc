// pow, rsqrt, and the functions that add two exponentials.
namespace vector_math {
namespace detail {

// log(x) for positive normal x, with a dozen more digits than working precision. With s = f / (2 + f),
//
//     log(1 + f) = 2s + s^3 (2/3 + s^2 p(s^2))
//
// The last term is under 2^-12 of the whole, so only the others carry their rounding errors along.
template <class D>
TENON_VECTOR_INLINE Doubled<D> precise_log(D d, hn::Vec<D> x) {
  using C = Constants<D>;
  const Binade<D> binade(d, x);
  const auto f = binade.f, two = constant(d, 2), inverse = constant(d, 1) / (f + two), s = f * inverse;
  const auto excess_of_s = product_minus(d, s, f, f - (s + s)) * inverse;
  const Doubled<D> square = exact_product(d, s, s), cube = exact_product(d, s, square.high);
  const auto z = square.high, p = polynomial(d, z, C::precise_log), two_thirds = Set(d, C::two_thirds[0]);
  const auto factor = MulAdd(z, p, two_thirds);
  const auto factor_low = MulAdd(z, p, two_thirds - factor) + Set(d, C::two_thirds[1]);
  const Doubled<D> term = exact_product(d, cube.high, factor);
  auto low = MulAdd(MulAdd(s, square.low, cube.low), factor, MulAdd(cube.high, factor_low, term.low));
  low = NegMulAdd(excess_of_s, MulAdd(MulAdd(z, two, two), z, two), low);  // The slope in s is 2 / (1 - s^2).
  const Doubled<D> first = ordered_sum(d, binade.exponent * Set(d, C::ln2[0]), s + s);
  const Doubled<D> second = ordered_sum(d, first.high, term.high);
  return {second.high, MulAdd(binade.exponent, Set(d, C::ln2[1]), low + (first.low + second.low))};
}

// exp(high + low), to under one ulp. So a result that can be exact, such as 10^2, is.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> precise_exp(D d, hn::Vec<D> high, hn::Vec<D> low) {
  using C = Constants<D>;
  const Exponential<D> e(at_most(d, at_least(d, high, C::exp_underflow), C::exp_overflow));
  const auto r_high = NegMulAdd(e.n, Set(d, C::ln2[0]), e.x);
  // Out of range, `low` may be anything.
  const auto r_low = NegMulAdd(e.n, Set(d, C::ln2[1]), IfThenElseZero(e.x == high, low)), r = r_high + r_low;
  const Doubled<D> linear = ordered_sum(d, constant(d, 1), r_high);
  return e.scale(linear.high + MulAdd(polynomial(d, r, C::exp), r * r, r_low + linear.low));
}

// exp(a) / 2 for a >= 0, which is finite a little further than exp(a).
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> half_exp(D d, hn::Vec<D> a) {
  const Exponential<D> e(at_most(d, a, Constants<D>::exp_overflow + 1));
  const auto mantissa = e.exp_r();
  return (mantissa + mantissa) * power_of_two(d, e.rounded - constant(d, 2));
}

}  // namespace detail

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> pow(D d, hn::Vec<D> x, hn::Vec<D> exponent) {
  // Greater exponents change nothing: they are even, and take every base but 1 out of range.
  constexpr double greatest = 4096 / detail::Limits<D>::epsilon();
  const auto y = detail::at_most(d, detail::at_least(d, exponent, -greatest), greatest);
  const auto a = Abs(x), one = constant(d, 1), infinity = constant(d, detail::Limits<D>::infinity());
  const detail::Doubled<D> logarithm = detail::precise_log(d, a);
  const auto finite_or_above = IfThenElse(a < infinity, logarithm.high, a);
  const auto high = IfThenElse(a == Zero(d), constant(d, -detail::Limits<D>::infinity()), finite_or_above);
  const detail::Doubled<D> product = detail::exact_product(d, y, high);
  const auto magnitude = detail::precise_exp(d, product.high, MulAdd(y, logarithm.low, product.low));

  const auto half = y * constant(d, 0.5);
  const auto is_whole = Floor(y) == y, is_odd = AndNot(Floor(half) == half, is_whole);
  const auto power = Or(magnitude, IfThenElseZero(is_odd, And(x, SignBit(d))));
  const auto is_complex = AndNot(is_whole, And(x < Zero(d), a < infinity));
  return IfThenElse(Or(y == Zero(d), x == one), one, IfThenElse(is_complex, NaN(d), power));
}

// A root and a division would each keep the divider busy. With the processor's estimate y, and e = 1 - x y^2,
//
//     1 / sqrt(x) = y / sqrt(1 - e) = y (1 + e/2 + 3 e^2/8 + ...)
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> rsqrt(D d, hn::Vec<D> x) {
  if constexpr (target::is_x86 && target::has_fma && sizeof(hn::TFromD<D>) == 4) {
    const auto y = ApproximateReciprocalSqrt(x), one = constant(d, 1);
    // At 0 and infinity e is NaN, which x86's minimum makes 1. The estimate is right there, and stays as it is.
    const auto e = Min(NegMulAdd(x * y, y, one), one);
    if (target::estimates_14_bits(d)) return MulAdd(y * constant(d, 0.5), e, y);
    return MulAdd(y * e, MulAdd(e, constant(d, 0.375), constant(d, 0.5)), y);
  } else {
    return constant(d, 1) / Sqrt(x);
  }
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> sinh(D d, hn::Vec<D> x) {
  const auto a = Abs(x), square = a * a, half = detail::half_exp(d, a);
  const auto near_zero = MulAdd(detail::polynomial(d, square, detail::Constants<D>::sinh), square * a, a);
  return CopySignToAbs(IfThenElse(a < constant(d, 1), near_zero, half - constant(d, 0.25) / half), x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> cosh(D d, hn::Vec<D> x) {
  const auto half = detail::half_exp(d, Abs(x));
  return half + constant(d, 0.25) / half;
}

// Where the greater operand is negative the sum may cancel, and the bound is in units of that operand, or of 1.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> logaddexp(D d, hn::Vec<D> a, hn::Vec<D> b) {
  const auto high = IfThenElse(a > b, a, b), low = IfThenElse(a > b, b, a);
  // exp would magnify the rounding of the gap. That of two equal infinities is 0.
  const detail::Doubled<D> gap = detail::ordered_sum(d, low, Neg(high));
  const auto share = IfThenElse(a == b, constant(d, 1), detail::precise_exp(d, gap.high, gap.low));
  // Beside a tiny operand, even an exponential that underflows counts.
  const auto is_tiny = AndNot(high == Zero(d), Abs(high) < constant(d, detail::tiny<D>));
  return target::or_rare_case<Fn::logaddexp>(d, is_tiny, detail::minus_log1p_deficit(d, high + share, share), a, b);
}

}  // namespace vector_math
