// mod and floor_divide. They need a fused multiply-add.
namespace vector_math {
namespace detail {

// a = whole * b + rest, for positive a and b. The quotient rounds up at times, and then the rest is negative.
template <class D>
struct Division {
  hn::Vec<D> whole, rest;

  TENON_VECTOR_INLINE Division(hn::Vec<D> a, hn::Vec<D> b) : whole(Floor(a / b)), rest(NegMulAdd(whole, b, a)) {}
};

// The rest is exact while the quotient is below this, and the divisor is not extreme.
template <class D>
inline constexpr double exact_quotients = 2 / Limits<D>::epsilon();

// Whether a positive divisor is tiny or infinite.
template <class D>
TENON_VECTOR_INLINE auto is_extreme(D d, hn::Vec<D> b) {
  return Or(b < constant(d, tiny<D>), b == constant(d, Limits<D>::infinity()));
}

// a mod b, from a rest of their magnitudes.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> floored_rest(D d, hn::Vec<D> rest, hn::Vec<D> a, hn::Vec<D> b) {
  const auto towards_b = Xor(rest, And(Xor(a, b), SignBit(d)));
  return CopySign(towards_b + IfThenElseZero(towards_b < Zero(d), Abs(b)), b);
}

}  // namespace detail

// A divisor of 0 needs no care, and is common: it pads the last vector of a row.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> mod(D d, hn::Vec<D> a, hn::Vec<D> b) {
  const detail::Division<D> division(Abs(a), Abs(b));
  const auto is_inexact =
      Or(division.whole > constant(d, detail::exact_quotients<D> - 1), detail::is_extreme(d, Abs(b)));
  const auto y = detail::floored_rest(d, division.rest, a, b);
  return target::or_rare_case<Fn::mod>(d, AndNot(b == Zero(d), is_inexact), y, a, b);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> floor_divide(D d, hn::Vec<D> a, hn::Vec<D> b) {
  const detail::Division<D> division(Abs(a), Abs(b));
  const auto sign = And(Xor(a, b), SignBit(d));
  const auto is_over = Xor(division.rest, sign) < Zero(d);
  const auto y = Xor(division.whole, sign) - IfThenElseZero(is_over, constant(d, 1));
  const auto is_rare = Or(Abs(a) == constant(d, detail::Limits<D>::infinity()), detail::is_extreme(d, Abs(b)));
  return target::or_rare_case<Fn::floor_divide>(d, AndNot(b == Zero(d), is_rare), y, a, b);
}

}  // namespace vector_math
