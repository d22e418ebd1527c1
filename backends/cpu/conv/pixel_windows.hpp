// The vector code of depthwise convolutions whose vectors run across channels.
#pragma once

#include <cstdint>

namespace tenon::cpu {

// For each window, the sum over the taps of a pixel times a weight. Each of those, and each sum, is one vector.
template <class T>
struct PixelWindows {
  std::int64_t count, depth;
  const std::int64_t *windows, *taps;  // A tap's pixel lies at the sum of two of these offsets.
  const T *pixels, *weights;
  T* sums;
};

template <class T>
using PixelWeigher = void (*)(const PixelWindows<T>&);

// For float and double, on the best instruction set of this machine.
template <class T>
PixelWeigher<T> pixel_weigher();
template <>
PixelWeigher<float> pixel_weigher();
template <>
PixelWeigher<double> pixel_weigher();

}  // namespace tenon::cpu
