// The circular functions and their inverses.
namespace vector_math {
namespace detail {

// An angle as so many quarter turns, and a rest of at most pi / 4.
template <class D>
struct Angle {
  hn::Vec<D> quarters;  // Plus `whole_offset`, which puts the count in the low bits.
  Doubled<D> rest;
};
template <class D>
inline constexpr double whole_offset = rounder<D> - exponent_bias<D>;

// The greatest argument of `near_angle`. Those beyond it are rare cases.
template <class D>
inline constexpr double angle_reach = target::has_fma ? Constants<D>::fused_half_pi_reach : Constants<D>::half_pi_reach;

template <bool WithLow, class D, std::size_t Parts>
TENON_VECTOR_INLINE Angle<D> reduced(D d, hn::Vec<D> a, const std::array<hn::TFromD<D>, Parts>& half_pi) {
  const auto offset = constant(d, whole_offset<D>);
  const auto quarters = MulAdd(a, constant(d, 2 / std::numbers::pi), offset), n = quarters - offset;
  Doubled<D> rest{NegMulAdd(n, Set(d, half_pi[0]), a), Zero(d)};
  for (std::size_t i = 1; i < Parts; ++i) {
    const auto minus_part = Set(d, -half_pi[i]);
    if constexpr (WithLow) {
      const auto product = n * minus_part;
      const Doubled<D> next = ordered_sum(d, rest.high, product);
      // Without a fused multiply-add, the parts are so short that their multiples are exact.
      rest = {next.high, rest.low + (target::has_fma ? next.low + MulSub(n, minus_part, product) : next.low)};
    } else {
      rest.high = MulAdd(n, minus_part, rest.high);
    }
  }
  return {quarters, rest};
}

// Only the tangent, which magnifies errors, needs the low part of the rest.
template <Fn F, class D>
TENON_VECTOR_INLINE Angle<D> near_angle(D d, hn::Vec<D> a) {
  if constexpr (target::has_fma) return reduced<F == Fn::tan>(d, a, Constants<D>::fused_half_pi);
  return reduced<F == Fn::tan>(d, a, Constants<D>::half_pi);
}

// The sine, cosine or tangent of x, from the angle |x|.
template <Fn F, class D>
TENON_VECTOR_INLINE hn::Vec<D> of_angle(D d, hn::Vec<D> x, const Angle<D>& angle) {
  using C = Constants<D>;
  const auto r = angle.rest.high, square = r * r;
  // The cosine is one quarter turn ahead, and shares all else with the sine.
  const auto one = target::unsigned_number(d, 1);
  const auto turns = F == Fn::cos ? target::bits_of(angle.quarters) + one : target::bits_of(angle.quarters);
  const auto odd = RebindMask(d, TestBit(turns, one));
  if constexpr (F == Fn::tan) {
    const auto from_low = MulAdd(angle.rest.low, square, angle.rest.low);
    const auto tangent = r + MulAdd(polynomial(d, square, C::tan), square * r, from_low);
    return Xor(IfThenElse(odd, constant(d, -1) / tangent, tangent), And(x, SignBit(d)));
  } else {
    constexpr int sign_bit = (8 * sizeof(hn::TFromD<D>)) - 1;
    const auto sine = MulAdd(polynomial(d, square, C::sin), square * r, r);
    const auto cosine = MulAdd(polynomial(d, square, C::cos), square, constant(d, 1));
    const auto half_turn = BitCast(d, hn::ShiftLeft<sign_bit - 1>(turns));
    return Xor(IfThenElse(odd, cosine, sine), And(F == Fn::cos ? half_turn : Xor(half_turn, x), SignBit(d)));
  }
}

template <Fn F, class D>
TENON_VECTOR_INLINE hn::Vec<D> circular(D d, hn::Vec<D> x) {
  const auto a = Abs(x), y = of_angle<F>(d, x, near_angle<F>(d, a));
  return target::or_rare_case<F>(d, a > constant(d, angle_reach<D>), y, x, x);
}

// quarters * pi / 2 + t + t * square * p(square), where p is the polynomial. The large terms are added first, since
// where they cancel they do so exactly.
template <class D, std::size_t Terms>
TENON_VECTOR_INLINE hn::Vec<D> arc(D d, hn::Vec<D> quarters, hn::Vec<D> t, hn::Vec<D> square,
                                   const std::array<hn::TFromD<D>, Terms>& coefficients) {
  const auto& half_pi = Constants<D>::fused_half_pi;
  const auto large = MulAdd(quarters, Set(d, half_pi[0]), t);
  return large + MulAdd(polynomial(d, square, coefficients), t * square, quarters * Set(d, half_pi[1]));
}

}  // namespace detail

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> sin(D d, hn::Vec<D> x) {
  return detail::circular<Fn::sin>(d, x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> cos(D d, hn::Vec<D> x) {
  return detail::circular<Fn::cos>(d, x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> tan(D d, hn::Vec<D> x) {
  return detail::circular<Fn::tan>(d, x);
}

// Beyond 1/2, asin(a) = pi / 2 - 2 asin(sqrt((1 - a) / 2)).
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> asin(D d, hn::Vec<D> x) {
  const auto a = Abs(x), half = constant(d, 0.5);
  const auto is_outer = a > half;
  const auto square = IfThenElse(is_outer, NegMulAdd(a, half, half), a * a);
  const auto t = IfThenElse(is_outer, Sqrt(square) * constant(d, -2), a);
  const auto quarters = IfThenElseZero(is_outer, constant(d, 1));
  return CopySignToAbs(detail::arc(d, quarters, t, square, detail::Constants<D>::asin), x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> acos(D d, hn::Vec<D> x) {
  const auto a = Abs(x), half = constant(d, 0.5), one = constant(d, 1);
  const auto is_outer = a > half;
  const auto square = IfThenElse(is_outer, NegMulAdd(a, half, half), a * a), root = Sqrt(square);
  const auto t = IfThenElse(is_outer, CopySignToAbs(root + root, x), Neg(x));
  const auto quarters = one - IfThenElseZero(is_outer, CopySignToAbs(one, x));
  return detail::arc(d, quarters, t, square, detail::Constants<D>::asin);
}

// Beyond 1, atan(a) = pi / 2 + atan(-1 / a).
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> atan(D d, hn::Vec<D> x) {
  const auto a = Abs(x), one = constant(d, 1);
  const auto is_steep = a > one;
  const auto t = IfThenElse(is_steep, constant(d, -1) / a, a);
  return CopySignToAbs(detail::arc(d, IfThenElseZero(is_steep, one), t, t * t, detail::Constants<D>::atan), x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> atan2(D d, hn::Vec<D> y, hn::Vec<D> x) {
  const auto up = Abs(y), across = Abs(x), one = constant(d, 1);
  const auto is_steep = up > across;
  const auto ratio = IfThenElse(is_steep, Neg(across), up) / IfThenElse(is_steep, up, across);
  // Two zeros or two infinities would give NaN. Left of the axis, the angle is taken from pi.
  const auto t = Xor(IfThenElse(up == across, IfThenElseZero(up > Zero(d), one), ratio), And(x, SignBit(d)));
  const auto quarters = IfThenElse(is_steep, one, one - CopySignToAbs(one, x));
  return CopySign(detail::arc(d, quarters, t, t * t, detail::Constants<D>::atan), y);
}

}  // namespace vector_math
