// The rare case of sin, cos and tan: angles of any size in f64, by Payne and Hanek's idea.
//
// An angle is x / (2 pi) turns, and only the fraction of that matters. Write x = m * 2^(8j), with m a whole number
// below 2^60. The first j bytes of 1 / (2 pi) then add only whole turns, so they are skipped. The next 24 give the
// fraction to 2^-130, which is ample: no f64 is nearer to a multiple of pi / 2 than about 2^-61.
namespace vector_math::detail {

inline constexpr std::size_t digit_bytes = 6;
inline constexpr std::size_t leading_zero_bytes = 4;  // For angles as small as 2^23, where j is -4.

// The six bytes of 1 / (2 pi) that start at each byte, as a fraction.
inline constexpr auto turn_digits = [] {
  constexpr std::array<std::uint64_t, 19> words{
      0x28BE60DB9391054A, 0x7F09D5F47D4D3770, 0x36D8A5664F10E410, 0x7F9458EAF7AEF158, 0x6DC91B8E909374B8,
      0x01924BBA82746487, 0x3F877AC72C4A69CF, 0xBA208D7D4BAED121, 0x3A671C09AD17DF90, 0x4E64758E60D4CE7D,
      0x272117E2EF7E4A0E, 0xC7FE25FFF7816603, 0xFBCBC462D6829B47, 0xDB4D9FB3C9F2C26D, 0xD3D18FD9A797FA8B,
      0x5D49EEB1FAF97C5E, 0xCF41CE7DE294A4BA, 0x9AFED7EC47E35742, 0x1580CC11BF1EDAEA};
  std::array<double, 144> digits{};
  for (std::size_t first = 0; first < digits.size(); ++first)
    for (std::size_t place = first + digit_bytes; place-- > first;) {
      const std::size_t i = place - leading_zero_bytes;
      const std::uint64_t byte = place < leading_zero_bytes ? 0 : (words[i / 8] >> (56 - 8 * (i % 8))) % 256;
      digits[first] = (digits[first] + static_cast<double>(byte)) / 256;
    }
  return digits;
}();

template <class V>
HWY_INLINE V fraction_of(V x) {
  return x - Round(x);
}

// For a >= 2^23.
template <class D>
HWY_INLINE Angle<D> far_angle(D d, hn::Vec<D> a) {
  // The last digit of an f64 with the biased exponent e is worth 2^(e - 1075), and 1075 + 5 is 8 * 135.
  const auto bits = target::bits_of(Max(a, constant(d, 0x1p23)));
  const auto j_plus_135 = hn::ShiftRight<3>(hn::ShiftRight<52>(bits) + target::unsigned_number(d, 5));
  const auto m = BitCast(d, bits - hn::ShiftLeft<55>(j_plus_135 - target::unsigned_number(d, 135)));
  const auto first =
      BitCast(hn::RebindToSigned<D>(), j_plus_135 - target::unsigned_number(d, 135 - leading_zero_bytes));
  const double* digits = turn_digits.data();
  const Doubled<D> p0 = exact_product(d, m, GatherIndex(d, digits, first));
  const Doubled<D> p1 = exact_product(d, m * constant(d, 0x1p-48), GatherIndex(d, digits + digit_bytes, first));
  const Doubled<D> p2 = exact_product(d, m * constant(d, 0x1p-96), GatherIndex(d, digits + 2 * digit_bytes, first));
  const auto p3 = m * constant(d, 0x1p-144) * GatherIndex(d, digits + 3 * digit_bytes, first);

  // `coarse` is a small multiple of 2^-48, so it is exact, and stays so when the quarter turns are taken from it.
  const auto coarse = fraction_of(p0.high) + fraction_of(p0.low), middle = fraction_of(p1.high);
  const auto offset = constant(d, whole_offset<D>), quarters = MulAdd(coarse + middle, constant(d, 4), offset);
  const Doubled<D> upper = exact_sum(d, NegMulAdd(quarters - offset, constant(d, 0.25), coarse), middle);
  const Doubled<D> lower = exact_sum(d, p1.low, p2.high), turn = exact_sum(d, upper.high, lower.high);
  const auto turn_low = (p2.low + p3 + lower.low) + (upper.low + turn.low);

  const auto two_pi = constant(d, 2 * std::numbers::pi), two_pi_low = constant(d, 4 * Constants<D>::fused_half_pi[1]);
  const Doubled<D> rest = exact_product(d, turn.high, two_pi);
  const auto rest_low = MulAdd(turn_low, two_pi, MulAdd(turn.high, two_pi_low, rest.low));
  return {quarters, ordered_sum(d, MulAdd(a, Zero(d), rest.high), rest_low)};  // An infinity gives NaN.
}

// For any x. An f32 that is too far out for its own reduction is seldom so for that of an f64.
template <Fn F, class D>
HWY_INLINE hn::Vec<D> far_circular(D d, hn::Vec<D> x) {
  const auto a = Abs(x);
  const auto is_far = a > constant(d, angle_reach<D>);
  Angle<D> angle = near_angle<F>(d, a);
  if (!AllFalse(d, is_far)) {
    const Angle<D> far = far_angle(d, a);
    angle.quarters = IfThenElse(is_far, far.quarters, angle.quarters);
    angle.rest = {IfThenElse(is_far, far.rest.high, angle.rest.high), IfThenElse(is_far, far.rest.low, angle.rest.low)};
  }
  return of_angle<F>(d, x, angle);
}

}  // namespace vector_math::detail
