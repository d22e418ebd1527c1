// The functions of polynomials.inc, compiled for one Highway target.
#if defined(TENON_VECTOR_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_VECTOR_MATH_INL
#undef TENON_VECTOR_MATH_INL
#else
#define TENON_VECTOR_MATH_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/math/vector_math_constants.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

namespace target {

inline constexpr bool is_x86 = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3;
inline constexpr bool has_fma = HWY_NATIVE_FMA;

template <class V>
HWY_INLINE auto tag_of(V) {
  return hn::DFromV<V>();
}

template <class V>
HWY_INLINE auto bits_of(V x) {
  return BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), x);
}

template <class D>
HWY_INLINE auto unsigned_number(D, std::uint64_t value) {
  return Set(hn::RebindToUnsigned<D>(), static_cast<hn::TFromD<hn::RebindToUnsigned<D>>>(value));
}

// The constant term comes first.
template <class D, std::size_t Terms>
HWY_INLINE hn::Vec<D> polynomial(D d, hn::Vec<D> x, const std::array<hn::TFromD<D>, Terms>& coefficients) {
  auto sum = Set(d, coefficients.back());
#pragma GCC unroll 32
  for (std::size_t i = 2; i <= Terms; ++i) sum = MulAdd(sum, x, Set(d, coefficients[Terms - i]));
  return sum;
}

// False is always a safe answer: it only forgoes a short cut.
template <class D>
HWY_INLINE bool surely_all(D d, hn::Mask<D> mask) {
  return HWY_LIKELY(AllTrue(d, mask));
}

// Whether ApproximateReciprocalSqrt does, and not just 12.
template <class D>
constexpr bool estimates_14_bits(D) {
  return sizeof(hn::Vec<D>) == 64;
}

// Whether `scaled`, which gives y * 2^n, is one instruction. It is not to be called otherwise.
template <class D>
constexpr bool can_scale(D) {
  return sizeof(hn::Vec<D>) == 64;
}

template <class V>
HWY_INLINE V scaled(V y, [[maybe_unused]] V n) {
#if HWY_TARGET <= HWY_AVX3
  if constexpr (std::same_as<V, hn::Vec512<float>>) return V{_mm512_maskz_scalef_ps(0xFFFF, y.raw, n.raw)};
  if constexpr (std::same_as<V, hn::Vec512<double>>) return V{_mm512_maskz_scalef_pd(0xFF, y.raw, n.raw)};
#endif
  return y;
}

}  // namespace target

#undef TENON_VECTOR_INLINE
#define TENON_VECTOR_INLINE HWY_INLINE
#include "backends/cpu/math/polynomials.inc"

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
