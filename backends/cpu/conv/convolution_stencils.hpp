// Vector code that reads windows where they lie, for groups with so few outputs that unfolding would not pay.
#pragma once

#include "backends/cpu/gemm/gemm_tiles.hpp"

namespace tenon::cpu {

// Tap t of window (i, j) is (&origins(i, j))[taps[t]]. Windows lie 1 or 2 apart along a row, and memory must be
// readable for two vectors beyond the last.
template <class T>
struct Windows {
  std::int64_t rows, columns, depth;
  Matrix<const T> origins;
  const std::int64_t* taps;
};

// `response` has one element for each window, and is dense. `filter` has one for each tap.
template <class T>
struct Stencils {
  void (*respond)(const Windows<T>&, const T* filter, T* response, bool accumulate);
  void (*correlate)(const Windows<T>&, const T* response, T* filter, bool accumulate);
};

// For float and double, on the best instruction set of this machine.
template <class T>
Stencils<T> stencils();
template <>
Stencils<float> stencils();
template <>
Stencils<double> stencils();

}  // namespace tenon::cpu
