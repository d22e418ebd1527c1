// Shuffles are cheap only within blocks of 16 bytes. So vectors are loaded a block at a time, from the places that
// leave just a small square to be transposed in each block.
#include "backends/cpu/conv/transposes.hpp"

#include "backends/cpu/conv/conv_tuning.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/transposes.cpp"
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
template <class T>
constexpr std::int64_t side = std::min<std::int64_t>(16 / sizeof(T), vector_width<T>);

// Fills the blocks of a vector from lines `first`, `first + side` and so on.
template <class D, class Line>
HWY_INLINE hn::Vec<D> load_blocks(D d, const Line& line, std::int64_t first) {
  constexpr std::int64_t count = hn::MaxLanes(D{});
  if constexpr (count == side<hn::TFromD<D>>) {
    return hn::LoadU(d, line(first));
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, line, first + count / 2), load_blocks(half, line, first));
#endif
  }
}

// Element j of vector i becomes line(j)[i].
template <class T, class Line>
HWY_INLINE void load_transposed(const Line& line, Vector<T> (&square)[side<T>]) {
  const Tag<T> d;
  TENON_UNROLLED for (std::int64_t j = 0; j < side<T>; ++j) square[j] = load_blocks(d, line, j);
#if HWY_TARGET != HWY_SCALAR
  // Each round rotates the bits of an element's index by one place.
  TENON_UNROLLED for (std::int64_t round = 1; round < side<T>; round *= 2) {
    Vector<T> next[side<T>];
    TENON_UNROLLED for (std::int64_t j = 0; j < side<T> / 2; ++j) {
      next[2 * j] = hn::InterleaveLower(d, square[j], square[j + side<T> / 2]);
      next[2 * j + 1] = hn::InterleaveUpper(d, square[j], square[j + side<T> / 2]);
    }
    TENON_UNROLLED for (std::int64_t j = 0; j < side<T>; ++j) square[j] = next[j];
  }
#endif
}

// The last positions overlap those before them.
template <class T>
void to_pixels(const Transposition& job, const T* planes, T* pixels) {
  const auto [channels, positions, plane, offsets] = job;
  for (std::int64_t channel = 0; channel < channels; channel += vector_width<T>) {
    const T* lines[vector_width<T>];
    TENON_UNROLLED for (std::int64_t j = 0; j < vector_width<T>; ++j) {
      lines[j] = planes + std::min(channel + j, channels - 1) * plane;
    }
    if (positions < side<T>) {
      for (std::int64_t p = 0; p < positions; ++p) {
        TENON_UNROLLED for (std::int64_t j = 0; j < vector_width<T>; ++j) pixels[offsets[p] + channel + j] =
            lines[j][p];
      }
      continue;
    }
    for (std::int64_t next = 0; next < positions; next += side<T>) {
      const std::int64_t p = std::min(next, positions - side<T>);
      Vector<T> square[side<T>];
      load_transposed<T>([&](std::int64_t j) { return lines[j] + p; }, square);
      TENON_UNROLLED for (std::int64_t i = 0; i < side<T>; ++i) {
        hn::StoreU(square[i], Tag<T>{}, pixels + offsets[p + i] + channel);
      }
    }
  }
}

template <class T>
void to_planes(const Transposition& job, const T* pixels, T* planes) {
  constexpr std::int64_t at_once = tuning::across_channels::positions_transposed_at_once;
  const std::int64_t channels = job.channels, positions = job.positions, plane = job.plane;
  const std::int64_t* const offsets = job.offsets;
  for (std::int64_t first = 0; first < positions; first += at_once) {
    const std::int64_t end = std::min(first + at_once, positions);
    for (std::int64_t channel = 0; channel < channels; channel += side<T>) {
      const T* const from = pixels + channel;
      T* const to = planes + channel * plane;
      const std::int64_t left = channels - channel;
      Vector<T> square[side<T>];
      if (positions < vector_width<T>) {
        load_transposed<T>([&](std::int64_t j) { return from + offsets[std::min(j, positions - 1)]; }, square);
        TENON_UNROLLED for (std::int64_t i = 0; i < side<T>; ++i) {
          if (i < left) partial_vector::store(Tag<T>{}, square[i], to + i * plane, positions);
        }
        continue;
      }
      for (std::int64_t next = first; next < end; next += vector_width<T>) {
        const std::int64_t p = std::min(next, positions - vector_width<T>);
        load_transposed<T>([&](std::int64_t j) { return from + offsets[p + j]; }, square);
        TENON_UNROLLED for (std::int64_t i = 0; i < side<T>; ++i) {
          if (i < left) hn::StoreU(square[i], Tag<T>{}, to + i * plane + p);
        }
      }
    }
  }
}

Transposes<float> f32_transposes() { return {to_pixels<float>, to_planes<float>}; }
Transposes<double> f64_transposes() { return {to_pixels<double>, to_planes<double>}; }

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(f32_transposes);
HWY_EXPORT(f64_transposes);

template <>
Transposes<float> transposes() {
  return HWY_DYNAMIC_DISPATCH(f32_transposes)();
}

template <>
Transposes<double> transposes() {
  return HWY_DYNAMIC_DISPATCH(f64_transposes)();
}

}  // namespace tenon::cpu
#endif
