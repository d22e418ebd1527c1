// The transforms of Winograd's F(2x2, 3x3), with vectors that run across channels.
//
// Along one axis, the two responses of the pixels  a b c d  to the taps  f g h  take four products in place of six:
//
//     m0 = (a - c) f        m1 = (b + c) (f + g + h) / 2        m2 = (c - b) (f - g + h) / 2        m3 = (b - d) h
//
//     first = m0 + m1 + m2          second = m1 - m2 - m3
//
// Along both, a tile of 2x2 responses takes 16 products in place of 36. The sums over the inputs come before the last
// step, so they are 16 matrix products, one for each point of the transformed tile.
//
// Larger tiles would save more. But only at this size is each response made from its own window alone (`first` never
// sees d), so that a large pixel spoils no other window; and only here is every factor a power of two, so that small
// whole numbers stay exact.
#pragma once

#include <cstdint>

namespace tenon::cpu {

inline constexpr std::int64_t winograd_points = 16;

// Square i starts at `origins[i]` among pixels with the strides `row` and `column`. Transformed, its point k starts at
// k * point + i * pitch. Whole vectors of channels are read and written.
struct WinogradSquares {
  std::int64_t count, channels;
  const std::int64_t* origins;
  std::int64_t row, column, point, pitch;
};

template <class T>
struct WinogradTransforms {
  // Of squares with a side of 4, 3 and 2.
  void (*from_image)(const WinogradSquares&, const T* pixels, T* points);
  void (*from_filter)(const WinogradSquares&, const T* pixels, T* points);
  void (*from_response)(const WinogradSquares&, const T* pixels, T* points);
  // These say whether all that they wrote is finite.
  bool (*to_filter)(const WinogradSquares&, const T* points, T* pixels, bool accumulate);
  bool (*to_response)(const WinogradSquares&, const T* points, T* pixels, bool accumulate);
  // Whether some channel has a tap that is zero in all these squares of a filter.
  bool (*has_blank_tap)(const WinogradSquares&, const T* pixels);
};

// For float and double, on the best instruction set of this machine.
template <class T>
WinogradTransforms<T> winograd_transforms();
template <>
WinogradTransforms<float> winograd_transforms();
template <>
WinogradTransforms<double> winograd_transforms();

}  // namespace tenon::cpu
