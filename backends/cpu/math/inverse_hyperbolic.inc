// The inverse hyperbolic functions. Each is log1p of a sum whose terms have one sign, so nothing cancels.
namespace vector_math {
namespace detail {

// log1p(moderate), but log(2x) where x is so large that asinh and acosh equal that. There x^2 may have overflowed.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> log1p_or_log_of_twice(D d, hn::Vec<D> moderate, hn::Vec<D> x) {
  const auto is_large = x > constant(d, 1e9);
  return log1p(d, IfThenElse(is_large, x - constant(d, 1), moderate)) +
         IfThenElseZero(is_large, constant(d, std::numbers::ln2));
}

}  // namespace detail

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> asinh(D d, hn::Vec<D> x) {
  const auto one = constant(d, 1), a = Abs(x);
  return CopySignToAbs(detail::log1p_or_log_of_twice(d, MulAdd(a, a / (one + Sqrt(MulAdd(a, a, one))), a), a), x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> acosh(D d, hn::Vec<D> x) {
  // With Abs, the root is NaN for every x below 1.
  const auto t = x - constant(d, 1);
  return detail::log1p_or_log_of_twice(d, t + Sqrt(MulAdd(t, Abs(x), t)), x);
}

template <class D>
TENON_VECTOR_INLINE hn::Vec<D> atanh(D d, hn::Vec<D> x) {
  const auto a = Abs(x);
  return CopySign(constant(d, 0.5) * log1p(d, (a + a) / (constant(d, 1) - a)), x);
}

}  // namespace vector_math
