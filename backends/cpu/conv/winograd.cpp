#include "backends/cpu/conv/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/winograd.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/partial_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
constexpr std::int64_t vector_width = hn::MaxLanes(Tag<T>{});

template <class V>
HWY_INLINE V halved(V value) {
  return hn::Mul(value, hn::Set(hn::DFromV<V>{}, 0.5));
}

// The transforms along one axis. The two that take four points are the transposes of those that give them.
template <class V>
HWY_INLINE void transform(const V (&pixel)[4], V (&m)[4]) {
  m[0] = hn::Sub(pixel[0], pixel[2]), m[1] = hn::Add(pixel[1], pixel[2]);
  m[2] = hn::Sub(pixel[2], pixel[1]), m[3] = hn::Sub(pixel[1], pixel[3]);
}

template <class V>
HWY_INLINE void transform(const V (&tap)[3], V (&m)[4]) {
  const V ends = hn::Add(tap[0], tap[2]);
  m[0] = tap[0], m[1] = halved(hn::Add(ends, tap[1])), m[2] = halved(hn::Sub(ends, tap[1])), m[3] = tap[2];
}

template <class V>
HWY_INLINE void transform(const V (&response)[2], V (&m)[4]) {
  m[0] = response[0], m[1] = hn::Add(response[0], response[1]);
  m[2] = hn::Sub(response[0], response[1]), m[3] = hn::Neg(response[1]);
}

template <class V>
HWY_INLINE void transform(const V (&m)[4], V (&tap)[3]) {
  const V middle = halved(hn::Add(m[1], m[2]));
  tap[0] = hn::Add(m[0], middle), tap[1] = halved(hn::Sub(m[1], m[2])), tap[2] = hn::Add(middle, m[3]);
}

template <class V>
HWY_INLINE void transform(const V (&m)[4], V (&response)[2]) {
  response[0] = hn::Add(m[0], hn::Add(m[1], m[2])), response[1] = hn::Sub(hn::Sub(m[1], m[2]), m[3]);
}

// Transforms the rows of a square, and then its columns.
template <class T, int From, int To, class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  Vector<T> rows[From][To], line[From], column[To];
  TENON_UNROLLED for (int i = 0; i < From; ++i) {
    TENON_UNROLLED for (int j = 0; j < From; ++j) line[j] = load(i, j);
    transform(line, rows[i]);
  }
  TENON_UNROLLED for (int j = 0; j < To; ++j) {
    TENON_UNROLLED for (int i = 0; i < From; ++i) line[i] = rows[i][j];
    transform(line, column);
    TENON_UNROLLED for (int i = 0; i < To; ++i) store(i, j, column[i]);
  }
}

template <class T, int Side>
void to_points(const WinogradSquares& squares, const T* pixels, T* points) {
  const Tag<T> d;
  const WinogradSquares s = squares;  // A copy, which stores cannot alias.
  for (std::int64_t square = 0; square < s.count; ++square) {
    const T* from = pixels + s.origins[square];
    T* to = points + square * s.pitch;
    for (const T* const end = from + s.channels; from < end; from += vector_width<T>, to += vector_width<T>) {
      asm("" : "+r"(from), "+r"(to));  // Or each of the many addresses gets a counter of its own.
      transform_square<T, Side, 4>([&](int i, int j) HWY_ATTR { return hn::LoadU(d, from + i * s.row + j * s.column); },
                                   [&](int i, int j, Vector<T> value)
                                       HWY_ATTR { hn::StoreU(value, d, to + (4 * i + j) * s.point); });
    }
  }
}

template <class T, int Side>
bool from_points(const WinogradSquares& squares, const T* points, T* pixels, bool accumulate) {
  const Tag<T> d;
  const WinogradSquares s = squares;
  Vector<T> zeros = hn::Zero(d);  // Until it meets an infinity or a NaN.
  for (std::int64_t square = 0; square < s.count; ++square) {
    const T* from = points + square * s.pitch;
    T* to = pixels + s.origins[square];
    for (const T* const end = from + s.channels; from < end; from += vector_width<T>, to += vector_width<T>) {
      asm("" : "+r"(from), "+r"(to));
      Vector<T> own_zeros = hn::Zero(d);
      transform_square<T, 4, Side>([&](int i, int j) HWY_ATTR { return hn::LoadU(d, from + (4 * i + j) * s.point); },
                                   [&](int i, int j, Vector<T> value) HWY_ATTR {
                                     T* const place = to + i * s.row + j * s.column;
                                     if (accumulate) value = hn::Add(value, hn::LoadU(d, place));
                                     hn::StoreU(value, d, place);
                                     own_zeros = hn::MulAdd(value, hn::Zero(d), own_zeros);
                                   });
      zeros = hn::Add(zeros, own_zeros);
    }
  }
  return hn::AllTrue(d, hn::Eq(zeros, zeros));
}

template <class T>
bool has_blank_tap(const WinogradSquares& s, const T* pixels) {
  const Tag<T> d;
  for (std::int64_t channel = 0; channel < s.channels; channel += vector_width<T>) {
    for (std::int64_t tap = 0; tap < 9; ++tap) {
      const T* const weights = pixels + tap / 3 * s.row + tap % 3 * s.column + channel;
      auto blank = hn::Eq(hn::Zero(d), hn::Zero(d));
      for (std::int64_t square = 0; square < s.count && !hn::AllFalse(d, blank); ++square)
        blank = hn::And(blank, hn::Eq(hn::LoadU(d, weights + s.origins[square]), hn::Zero(d)));
      if (!hn::AllFalse(d, blank)) return true;
    }
  }
  return false;
}

template <class T>
WinogradTransforms<T> transforms_of() {
  return {to_points<T, 4>, to_points<T, 3>, to_points<T, 2>, from_points<T, 3>, from_points<T, 2>, has_blank_tap<T>};
}

WinogradTransforms<float> f32_winograd() { return transforms_of<float>(); }
WinogradTransforms<double> f64_winograd() { return transforms_of<double>(); }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(f32_winograd);
HWY_EXPORT(f64_winograd);

template <>
WinogradTransforms<float> winograd_transforms() {
  return HWY_DYNAMIC_DISPATCH(f32_winograd)();
}

template <>
WinogradTransforms<double> winograd_transforms() {
  return HWY_DYNAMIC_DISPATCH(f64_winograd)();
}

}  // namespace tenon::cpu
#endif
