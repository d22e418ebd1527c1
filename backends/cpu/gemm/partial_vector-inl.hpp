// Loads and stores of the first elements of a vector, which touch no memory beyond them.
#if defined(TENON_PARTIAL_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_PARTIAL_VECTOR_INL
#undef TENON_PARTIAL_VECTOR_INL
#else
#define TENON_PARTIAL_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define TENON_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE::partial_vector {

namespace hn = hwy::HWY_NAMESPACE;

// Loads 0 to all elements. The others are zero. Masked loads suppress faults from AVX2 on.
template <class D>
HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT && HWY_TARGET != HWY_AVX2
  constexpr std::int64_t vector_width = hn::MaxLanes(D{});
  if (count == vector_width) return hn::LoadU(d, from);
  HWY_ALIGN hn::TFromD<D> buffer[vector_width] = {};
  for (std::int64_t i = 0; i < vector_width - 1; ++i) buffer[i] = i < count ? from[i] : 0;
  return hn::Load(d, buffer);
#else
  return hn::MaskedLoad(hn::FirstN(d, static_cast<std::size_t>(count)), d, from);
#endif
}

// Loads every other element into the first `count`, which is at least 1.
template <class D>
HWY_INLINE hn::Vec<D> load_alternate(D d, const hn::TFromD<D>* from, std::int64_t count) {
#if HWY_TARGET == HWY_SCALAR
  return load(d, from, count);
#else
  const std::int64_t span = 2 * count - 1, low = std::min<std::int64_t>(span, hn::MaxLanes(D{}));
  return hn::ConcatEven(d, load(d, from + low, span - low), load(d, from, low));
#endif
}

// Stores 1 to all elements. Before AVX-512 a masked store is slow or missing, so it goes by halves.
template <class D>
HWY_INLINE void store(D d, hn::Vec<D> value, hn::TFromD<D>* to, std::int64_t count) {
  constexpr std::int64_t half = hn::MaxLanes(D{}) / 2;
  if constexpr (half == 0) {
    hn::StoreU(value, d, to);
  } else if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) {
    hn::BlendedStore(value, hn::FirstN(d, static_cast<std::size_t>(count)), d, to);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> halved;
    if (count == 2 * half) return hn::StoreU(value, d, to);
    auto rest = hn::LowerHalf(halved, value);
    if (count > half) {
      hn::StoreU(rest, halved, to);
      rest = hn::UpperHalf(halved, value), to += half, count -= half;
    }
    store(halved, rest, to, count);
#endif
  }
}

// Stores 1 to all elements, or adds them to what is there.
template <class D>
HWY_INLINE void put(D d, hn::Vec<D> value, hn::TFromD<D>* to, std::int64_t count, bool accumulate) {
  store(d, accumulate ? hn::Add(value, load(d, to, count)) : value, to, count);
}

}  // namespace tenon::cpu::HWY_NAMESPACE::partial_vector
HWY_AFTER_NAMESPACE();

#endif
