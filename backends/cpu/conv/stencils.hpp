// The vector code of convolutions whose vectors run along the rows of a plane.
#pragma once

#include "backends/cpu/conv/prefetcher.hpp"
#include "backends/cpu/gemm/gemm_tiles.hpp"

namespace tenon::cpu {

// Rectangles of equal size, one for each channel of each image. The members are strides.
template <class T>
struct Planes {
  T* data;
  std::int64_t image, channel, row, column = 1;
};

struct PlaneCounts {
  std::int64_t images, channels, rows, columns;
};

// One term of a window's sum: where its pixel lies from the window's origin, and where its weight lies in the filter.
struct Tap {
  std::int64_t pixel, weight;
};

// A vector of neighbouring windows: where the first has its origin, and where its result goes.
struct WindowVector {
  std::int64_t origin, result;
};

// For each image and output, the sum over the taps for each vector of windows. Whole vectors are read, and are written
// in order, so what overshoots a row is overwritten by the next. Nothing is written from `size` on.
template <class T>
struct WeighedWindows {
  std::int64_t images, outputs, vectors, depth, size;
  const WindowVector* windows;
  const Tap* taps;
  const T* pixels;
  std::int64_t pixels_image;
  // Image i takes the filter of group (first_group + i) % groups.
  const T* filter;
  std::int64_t filter_group, filter_output, first_group, groups;
  T* results;
  std::int64_t results_image, results_output;
  bool accumulate;  // Only if no vector overshoots.
  std::span<const Upcoming> upcoming;
};

// For each output and tap, the sum over all windows of the tap's pixel times the window's response.
template <class T>
struct CorrelatedWindows {
  PlaneCounts counts;  // The channels are the outputs.
  std::int64_t depth;
  const Tap* taps;
  Planes<const T> origins;  // The same for every output, and readable to the end of the last vector of each row.
  Planes<const T> response;
  T* filter;
  std::int64_t filter_output;
  bool accumulate;
  std::span<const Upcoming> upcoming;
};

// With hardly any outputs, loading the pixels sets the pace. If windows one row apart share all but one row of pixels,
// then each vector that is loaded can serve several of them. The taps are in the order [input, row, column].
struct StackedWindows {
  std::int64_t tap_rows, tap_columns;
  std::int64_t rows, columns, pitch;  // Of the windows; and between rows of pixels.

  static constexpr std::int64_t least_rows = 4;
  static bool has_code_for(std::int64_t tap_rows) { return tap_rows == 3 || tap_rows == 5 || tap_rows == 7; }
};

template <class T>
struct Stencils {
  // Writes zeros from the end of each row to the end of its last vector. The rows of `to` are contiguous.
  void (*copy)(const Planes<const T>& from, const Planes<T>& to, const PlaneCounts&);
  // Makes rows of `columns` elements, which come by turns from `even` and from that far beyond it.
  void (*interleave)(const Planes<const T>& even, std::int64_t to_odd, const Planes<T>& to, const PlaneCounts&);
  void (*weigh)(const WeighedWindows<T>&);
  void (*correlate)(const CorrelatedWindows<T>&);
  // For one output, whose results are dense and are not added to.
  void (*weigh_stacked)(const WeighedWindows<T>&, const StackedWindows&);
  void (*correlate_stacked)(const CorrelatedWindows<T>&, const StackedWindows&);
};

// For float and double, on the best instruction set of this machine.
template <class T>
Stencils<T> stencils();
template <>
Stencils<float> stencils();
template <>
Stencils<double> stencils();

}  // namespace tenon::cpu
