// Pools over any number of spatial axes.
#pragma once

#include "ops/spatial/slides.hpp"

namespace tenon {

// Each slide's taps are a number, and its padding is less than its reach.
struct Pooling {
  Slides slides;
  bool ceil_mode = false;  // See `Slide::rounded_up`.
};

// The first maximum of each window, or its first NaN. Padding never wins.
nn::Maxima window_maxima(const Var& image, const Pooling& pooling);
// These take floats. The room that ceil mode adds never counts towards a mean.
Var window_sums(const Var& image, const Pooling& pooling);
Var window_means(const Var& image, const Pooling& pooling, bool counts_padding);

// Windows that divide the last axes as evenly as can be into these sizes.
Var adaptive_maxima(const Var& image, const Shape& size);
Var adaptive_means(const Var& image, const Shape& size);

}  // namespace tenon
