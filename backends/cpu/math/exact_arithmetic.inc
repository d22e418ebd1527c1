// Sums and products together with their rounding errors, which give twice the working precision.
namespace vector_math::detail {

// The number high + low.
template <class D>
struct Doubled {
  hn::Vec<D> high, low;
};

// Exact if |a| >= |b|, or a is 0.
template <class D>
TENON_VECTOR_INLINE Doubled<D> ordered_sum(D, hn::Vec<D> a, hn::Vec<D> b) {
  const auto sum = a + b;
  return {sum, (a - sum) + b};
}

template <class D>
TENON_VECTOR_INLINE Doubled<D> exact_sum(D, hn::Vec<D> a, hn::Vec<D> b) {
  const auto sum = a + b, from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// Two parts with half of the digits each, so that their products are exact.
template <class D>
TENON_VECTOR_INLINE Doubled<D> split(D d, hn::Vec<D> x) {
  const auto lifted = x * constant(d, (1 << ((Limits<D>::digits + 1) / 2)) + 1), high = lifted - (lifted - x);
  return {high, x - high};
}

// a * b - c, where they nearly cancel.
template <class D>
TENON_VECTOR_INLINE hn::Vec<D> product_minus(D d, hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> c) {
  if constexpr (target::has_fma) return MulSub(a, b, c);
  const Doubled<D> x = split(d, a), y = split(d, b);
  return (x.high * y.high - c) + x.high * y.low + x.low * y.high + x.low * y.low;
}

template <class D>
TENON_VECTOR_INLINE Doubled<D> exact_product(D d, hn::Vec<D> a, hn::Vec<D> b) {
  const auto product = a * b;
  return {product, product_minus(d, a, b, product)};
}

// Below this, the last digits of a number lie among the denormals, which count as zero.
template <class D>
inline constexpr double tiny = Limits<D>::min() / Limits<D>::epsilon();

}  // namespace vector_math::detail
