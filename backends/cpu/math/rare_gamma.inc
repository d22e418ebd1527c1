// The rare cases of lgamma and polygamma: negative arguments, and orders above 1.
namespace vector_math::detail {

// The angle pi * |t|, for |t| <= 1/2.
template <class D>
HWY_INLINE Angle<D> half_turns(D d, hn::Vec<D> t) {
  const auto offset = constant(d, whole_offset<D>), a = Abs(t), quarters = MulAdd(a, constant(d, 2), offset);
  const auto rest = NegMulAdd(quarters - offset, constant(d, 0.5), a);
  const auto low = rest * constant(d, 2 * Constants<D>::fused_half_pi[1]);
  const auto pi = constant(d, std::numbers::pi), high = MulAdd(rest, pi, low);
  return {quarters, {high, IfThenElseZero(a > constant(d, tiny<D>), product_minus(d, rest, pi, high) + low)}};
}

template <class D>
HWY_INLINE hn::Vec<D> sin_of_half_turns(D d, hn::Vec<D> t) {
  return of_angle<Fn::sin>(d, t, half_turns(d, t));
}

// It is minus the tangent a quarter turn on, which rounds less often than the tangent's reciprocal.
template <class D>
HWY_INLINE hn::Vec<D> cot_of_half_turns(D d, hn::Vec<D> t) {
  const Angle<D> angle = half_turns(d, t);
  return Neg(of_angle<Fn::tan>(d, t, Angle<D>{angle.quarters + constant(d, 1), angle.rest}));
}

// For x < 0. Near each pole, large terms cancel, so they are found with precise_log.
template <class D>
HWY_INLINE hn::Vec<D> negative_lgamma(D d, hn::Vec<D> x) {
  const auto one = constant(d, 1), half = constant(d, 0.5), a = Neg(x);
  const auto is_near = a < constant(d, least_asymptotic);
  // Near 0, lgamma(x) = lgamma(1 + t) - log |x (x + 1) ... t|, where t is the first of those factors from -1/2 on.
  auto t = x, product = x;
  for (int step = 0; step < least_asymptotic; ++step) {
    const auto goes_on = t < Neg(half);
    t = t + IfThenElseZero(goes_on, one);
    product = IfThenElse(goes_on, product * t, product);
  }
  // Further out, lgamma(-a) = log(pi) - log |sin(pi a)| - lgamma(1 + a), and Stirling's formula gives the last.
  const Doubled<D> divisor = precise_log(d, Abs(IfThenElse(is_near, product, sin_of_half_turns(d, fraction_of(x)))));
  const auto near = (lgamma1p(d, t) - divisor.low) - divisor.high;

  const Doubled<D> logarithm = precise_log(d, a), large = exact_product(d, a, logarithm.high - one);
  const Doubled<D> logs = exact_sum(d, half * logarithm.high, divisor.high),
                   total = exact_sum(d, large.high, logs.high);
  constexpr double log_sqrt_two_over_pi = -0.22579135264472743236;
  const auto low = MulAdd(a + half, logarithm.low, (large.low + logs.low) + (total.low + divisor.low));
  const auto far = Neg(total.high + (low + stirling_tail_plus(d, a, log_sqrt_two_over_pi)));
  return IfThenElse(Floor(x) == x, constant(d, Limits<D>::infinity()), IfThenElse(is_near, near, far));
}

inline constexpr std::size_t vectorised_orders = 9;  // Higher ones are left to the scalar formula.

struct PolygammaOrder {
  double signed_factorial;
  std::array<double, 8> tail;                        // Of the Euler-Maclaurin formula, in powers of 1 / x^2.
  std::array<double, vectorised_orders + 1> of_cot;  // pi times this derivative of cot(pi x), in powers of cot.
};

inline constexpr auto polygamma_orders = [] {
  constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
  std::array<PolygammaOrder, vectorised_orders> orders{{{-1, {}, {0, std::numbers::pi}}}};
  for (std::size_t order = 1; order < orders.size(); ++order) {
    const auto n = static_cast<double>(order);
    orders[order].signed_factorial = -n * orders[order - 1].signed_factorial;
    double factor = (n + 1) / 2, index = 2;
    for (std::size_t i = 0; i < bernoulli.size(); ++i, index += 2) {
      orders[order].tail[i] = bernoulli[i] * factor;
      factor *= (n + index) * (n + index + 1) / ((index + 1) * (index + 2));
    }
    for (std::size_t power = 1; power <= order; ++power) {  // cot' = -(1 + cot^2)
      const double slope = std::numbers::pi * static_cast<double>(power) * orders[order - 1].of_cot[power];
      orders[order].of_cot[power - 1] -= slope;
      orders[order].of_cot[power + 1] -= slope;
    }
  }
  return orders;
}();

// For x >= 0. From the order n = 2 on, it is +-n! times the sum of (x + k)^-(n + 1) over all k. So many terms are added
// as they are that the tail is exact for a result of type T.
template <class T, class D>
HWY_INLINE hn::Vec<D> positive_polygamma(D d, std::size_t order, hn::Vec<D> x) {
  if (order < 2) return order == 0 ? digamma(d, x) : trigamma(d, x);
  constexpr std::size_t terms = sizeof(T) == 4 ? 3 : 10;
  std::array<hn::Vec<D>, terms + 1> bases, powers;  // Of x + k, and those to the n.
  for (std::size_t k = 0; k <= terms; ++k) powers[k] = bases[k] = k == 0 ? x : x + constant(d, static_cast<double>(k));
  for (std::size_t n = 1; n < order; ++n)
    for (std::size_t k = 0; k <= terms; ++k) powers[k] = powers[k] * bases[k];
  const auto one = constant(d, 1), inverse = one / bases[terms];
  const auto series = MulAdd(polynomial(d, inverse * inverse, polygamma_orders[order].tail), inverse, constant(d, 0.5));
  auto sum = MulAdd(series, inverse, constant(d, 1 / static_cast<double>(order))) / powers[terms];
  for (std::size_t k = terms; k-- > 0;) sum = sum + one / (powers[k] * bases[k]);
  return sum * constant(d, polygamma_orders[order].signed_factorial);
}

// In f64, for a result of type T. A negative x is reflected, and at a pole gives NaN.
template <class T, class D>
HWY_INLINE hn::Vec<D> polygamma_of_order(D d, std::size_t order, hn::Vec<D> x) {
  const auto is_negative = x < Zero(d);
  const auto y = positive_polygamma<T>(d, order, IfThenElse(is_negative, constant(d, 1) - x, x));
  if (AllFalse(d, is_negative)) return y;
  const auto cot = cot_of_half_turns(d, fraction_of(x));
  auto poles = Zero(d);
  for (std::size_t power = order + 2; power-- > 0;)
    poles = MulAdd(poles, cot, Set(d, polygamma_orders[order].of_cot[power]));
  return IfThenElse(is_negative, (order % 2 == 0 ? y : Neg(y)) - poles, y);
}

}  // namespace vector_math::detail
