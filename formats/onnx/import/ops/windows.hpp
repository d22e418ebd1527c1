// The attributes that ONNX's convolutions and pools share.
#pragma once

#include "formats/onnx/import/call.hpp"
#include "ops/spatial/slides.hpp"

namespace tenon::onnx {

// An input of [batch, channels, ...] with at least one spatial axis.
const Var& image_at(const Call& call, std::size_t input);
// From "strides", "dilations" and "pads".
Slides stated_slides(const Call& call, const Shape& taps);
// The same, with the padding that "auto_pad" chooses for this image.
Slides slides_over(const Call& call, const Var& image, const Shape& taps);
// A filter's spatial extents, which "kernel_shape" may repeat.
Shape taps_of(const Call& call, const Var& filter);
// With the vector at this input, if there is one, added to the channels.
Var with_bias(const Call& call, std::size_t input, const Var& image);

}  // namespace tenon::onnx
