// The vector code that turns planes into pixels and back. A pixel is one position's channels, side by side.
#pragma once

#include <cstdint>

namespace tenon::cpu {

// Channel c of position p is planes[c * plane + p], and pixels[offsets[p] + c]. A pixel has room for whole vectors.
struct Transposition {
  std::int64_t channels, positions, plane;
  const std::int64_t* offsets;
};

template <class T>
struct Transposes {
  // The last channel is repeated to the end of its vector.
  void (*to_pixels)(const Transposition&, const T* planes, T* pixels);
  void (*to_planes)(const Transposition&, const T* pixels, T* planes);
};

// For float and double, on the best instruction set of this machine.
template <class T>
Transposes<T> transposes();
template <>
Transposes<float> transposes();
template <>
Transposes<double> transposes();

}  // namespace tenon::cpu
