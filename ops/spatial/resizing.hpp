// Bringing [batch, channels, ...] to another size, one axis after another.
#pragma once

#include <tenon/nn.hpp>

#include "ops/spatial/resampling.hpp"

namespace tenon {

// A ShapeError unless `size` has an extent for each spatial axis, and neither it nor the image is empty.
void check_size(const Var& image, const Shape& size);

// Samples are spread over the whole of each axis, unless `spacings` says how far apart they are on each.
Var resized(const Var& image, const Shape& size, const nn::ResizeOptions& options,
            const std::vector<Spacing>& spacings = {});

}  // namespace tenon
