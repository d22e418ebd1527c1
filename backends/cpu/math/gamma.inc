// lgamma and its derivatives. Negative arguments, and derivatives after the second, are rare cases.
//
// From 4 on, lgamma and digamma are their asymptotic forms with fitted tails. Below that their zeros are factored out,
// to be accurate beside those too, and the rest is a quotient of polynomials. Both are computed, and each lane chooses.
namespace vector_math {
namespace detail {

inline constexpr double least_asymptotic = 4;
inline constexpr double log_sqrt_two_pi_over_e = 0.41893853320467274178;

template <class D, class Quotient>
TENON_VECTOR_INLINE hn::Vec<D> pivoted(D d, hn::Vec<D> x, const Quotient& fit) {
  const auto quotient = polynomial(d, x, fit.over) / polynomial(d, x, fit.under);
  return MulAdd(x - Set(d, fit.pivot), fit.slope == 0 ? quotient : quotient + Set(d, fit.slope), Set(d, fit.at_pivot));
}

// lgamma(1 + t), for t in [-1/2, 3].
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> lgamma1p(D d, hn::Vec<D> t) {
  const auto one = constant(d, 1);
  auto zeros = MulSub(t, t, t);
  if constexpr (!target::has_fma) zeros = IfThenElse(t < constant(d, 0.5), zeros, t * (t - one));
  return zeros / pivoted(d, t + one, Constants<D>::lgamma);
}

// What Stirling's formula lacks, plus addend.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> stirling_tail_plus(D d, hn::Vec<D> x, double addend) {
  const auto inverse = constant(d, 1) / x;
  return MulAdd(polynomial(d, inverse * inverse, Constants<D>::stirling), inverse, constant(d, addend));
}

// For x >= 0.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> digamma(D d, hn::Vec<D> x) {
  using C = Constants<D>;
  const auto inverse = constant(d, 1) / x, square = inverse * inverse;
  const auto tail = MulAdd(polynomial(d, square, C::digamma_tail), square, inverse * constant(d, -0.5));
  const auto large = IfThenElse(x < constant(d, Limits<D>::infinity()), Logarithm<D>(x).natural() + tail, x);
  // digamma(x) = digamma(1 + x) - 1 / x, and each of those is taken relative to its value at the root.
  constexpr double root = 1.4616321449683623;
  const auto slope = MulAdd(inverse, constant(d, 1 / root), pivoted(d, x, C::digamma));
  const auto small = MulSub(x - Set(d, C::digamma_root[0]), slope, slope * Set(d, C::digamma_root[1]));
  return IfThenElse(x < constant(d, least_asymptotic), small, large);
}

// For x >= 0. It is 1 / x^2 + trigamma(1 + x).
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> trigamma(D d, hn::Vec<D> x) {
  using C = Constants<D>;
  const auto one = constant(d, 1), inverse = one / x, u = one / (x + constant(d, 0.5));
  const auto quotient = polynomial(d, u, C::trigamma_over) / polynomial(d, u, C::trigamma_under);
  return MulAdd(inverse, inverse, MulAdd(quotient, u * u * u, u));
}

}  // namespace detail

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> lgamma(D d, hn::Vec<D> x) {
  using C = detail::Constants<D>;
  const auto one = constant(d, 1), half = constant(d, 0.5), infinity = constant(d, detail::Limits<D>::infinity());
  const detail::Logarithm<D> logarithm(x);
  // Stirling's formula is (x - 1/2) (log(x) - 1) + log(sqrt(2 pi / e)).
  const auto whole = MulSub(logarithm.exponent, Set(d, C::ln2[0]), one);
  const auto factor =
      detail::ordered_sum(d, whole, MulAdd(logarithm.exponent, Set(d, C::ln2[1]), logarithm.log_mantissa));
  const auto tail = detail::stirling_tail_plus(d, x, detail::log_sqrt_two_pi_over_e), shifted = x - half;
  const auto large = MulAdd(shifted, factor.high, MulAdd(shifted, factor.low, tail));
  // Below 1/2, lgamma(x) = lgamma(1 + x) - log(x).
  const auto is_low = x < half;
  const auto small =
      detail::lgamma1p(d, IfThenElse(is_low, x, x - one)) + IfThenElseZero(is_low, Neg(logarithm.natural()));
  const auto finite = IfThenElse(x < constant(d, detail::least_asymptotic), small, large);
  const auto y = IfThenElse(Or(x == Zero(d), x == infinity), infinity, finite);
  return target::or_rare_case<Fn::lgamma>(d, x < Zero(d), y, x, x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> polygamma(D d, hn::Vec<D> order, hn::Vec<D> x) {
  // The order is nearly always a constant, so only one of these is computed.
  const auto zero = Zero(d), one = constant(d, 1);
  const bool needs_first = target::may_equal(d, order, zero), needs_second = target::may_equal(d, order, one);
  auto y = needs_first ? detail::digamma(d, x) : zero;
  if (needs_second) y = needs_first ? IfThenElse(order == one, detail::trigamma(d, x), y) : detail::trigamma(d, x);
  const auto is_higher = Not(Or(order == zero, order == one));
  return target::or_rare_case<Fn::polygamma>(d, Or(x < zero, is_higher), y, order, x);
}

}  // namespace vector_math
