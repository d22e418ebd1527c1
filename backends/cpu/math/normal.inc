// The normal distribution function, its logarithm and its inverse, from the fits of ops/scalar/normal_fits.hpp.
// Derivatives of the logarithm after the second are a rare case.
namespace vector_math {
namespace detail {

namespace normal = scalar::normal;

// The tail beyond t >= 0.
template <class D>
struct NormalTail {
  using V = hn::Vec<D>;
  using T = hn::TFromD<D>;
  D d;
  V t;           // Held to the range of the fit.
  V kept, lost;  // The excess is kept / (kept + lost) of what it is at 0.

  TENON_VECTOR_INLINE explicit NormalTail(V size)
      : d(target::tag_of(size)), t(at_most(d, size, normal::excess_limit<T>)) {
    static constexpr auto fit = normal::excess_fit<T>();
    kept = polynomial(d, t, fit.under);
    lost = t * polynomial(d, t, fit.over);
  }

  TENON_VECTOR_INLINE V excess() const { return constant(d, 2 * normal::peak_density) * (kept / (kept + lost)); }

  // t + excess, over what that is at 0. The greatest terms are exact, and are added last.
  TENON_VECTOR_INLINE V growth() const {
    return t + (constant(d, 1) + MulSub(t, constant(d, normal::sqrt_two_pi / 2 - 1), lost / (kept + lost)));
  }

  // exp(-t^2 / 2). As in erfc, t is split so that the square of its upper half is exact.
  TENON_VECTOR_INLINE Exponential<D> bell() const {
    constexpr int lower_bits = (mantissa_bits<D> / 2) + 1;
    const V a = at_most(d, t, std::numbers::sqrt2 * Constants<D>::erfc_limit), half = constant(d, -0.5);
    const V upper = BitCast(d, hn::ShiftLeft<lower_bits>(hn::ShiftRight<lower_bits>(target::bits_of(a))));
    Exponential<D> e(half * a * a);
    e.r = MulAdd(half * (a - upper), upper + a, minus_multiple(d, half * upper * upper, e.n, Constants<D>::ln2));
    return e;
  }

  TENON_VECTOR_INLINE V probability(V grown) const {
    const Exponential<D> e = bell();
    return e.scale((constant(d, 1) + e.expm1_r()) / (grown + grown));
  }
};

template <class D>
struct Slopes {
  hn::Vec<D> first, second;
};

template <class D>
TENON_VECTOR_INLINE Slopes<D> log_ndtr_slopes(D d, hn::Vec<D> x) {
  const NormalTail<D> tail(Abs(x));
  const Exponential<D> e = tail.bell();
  const auto peak = constant(d, normal::peak_density), unscaled_density = MulAdd(e.expm1_r(), peak, peak);
  const auto excess = tail.excess(), below = tail.t + excess;
  const auto unscaled = unscaled_density / (constant(d, 1) - e.scale(unscaled_density) / below);
  // With h for the first, the second is -h (x + h). It is scaled last, since it is still normal where h no longer is.
  const auto above = e.scale(unscaled);
  const auto is_negative = x < Zero(d);
  return {IfThenElse(is_negative, excess - x, above),
          Neg(IfThenElse(is_negative, excess * below, e.scale(unscaled * (tail.t + above))))};
}

// w / z, where erfc(z) = exp(-w).
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> inverse_erfc_divisor(D d, hn::Vec<D> w) {
  static constexpr auto fit = normal::inverse_fit<hn::TFromD<D>>();
  const auto s =
      Sqrt(at_most(d, w, -Constants<D>::exp_underflow) + constant(d, normal::inverse_start * normal::inverse_start));
  const auto v = s - constant(d, normal::inverse_start);
  return s + MulAdd(v, polynomial(d, v, fit.over) / polynomial(d, v, fit.under), constant(d, normal::inverse_offset));
}

}  // namespace detail

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> ndtr(D d, hn::Vec<D> x) {
  const detail::NormalTail<D> tail(Abs(x));
  const auto lesser = tail.probability(tail.growth());
  return IfThenElse(x < Zero(d), lesser, constant(d, 1) - lesser);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> log_ndtr(D d, hn::Vec<D> x) {
  const detail::NormalTail<D> tail(Abs(x));
  const auto grown = tail.growth(), lacking = Neg(tail.probability(grown));
  const auto log_of_rest = detail::Logarithm<D>(grown).natural() + constant(d, std::numbers::ln2);
  const auto above = detail::minus_log1p_deficit(d, lacking, lacking);  // Its series serves [-1/2, 0] too.
  return IfThenElse(x < Zero(d), MulSub(constant(d, -0.5) * x, x, log_of_rest), above);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> log_ndtr_derivative(D d, hn::Vec<D> order, hn::Vec<D> x) {
  const auto [first, second] = detail::log_ndtr_slopes(d, x);
  const auto is_first = order == constant(d, 1), is_higher = Not(Or(is_first, order == constant(d, 2)));
  return target::or_rare_case<Fn::log_ndtr_derivative>(d, is_higher, IfThenElse(is_first, first, second), order, x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> erfinv(D d, hn::Vec<D> x) {
  const auto w = Neg(log1p(d, Or(x, SignBit(d))));
  return CopySign(w / detail::inverse_erfc_divisor(d, w), x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> ndtri(D d, hn::Vec<D> p) {
  const auto half = constant(d, 0.5), lesser = IfThenElse(p < half, p, constant(d, 1) - p);
  const auto w = Abs(log(d, lesser + lesser));
  return CopySign(MulAdd(w, constant(d, std::numbers::sqrt2 - 1), w) / detail::inverse_erfc_divisor(d, w), p - half);
}

}  // namespace vector_math
