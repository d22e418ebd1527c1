// The loops over an image's pixels. Each runs on the calling thread, for any size, and compiles nothing.
#pragma once

#include <tenon/vision.hpp>

#include "formats/images/images.hpp"

namespace tenon::vision {

// Calls `action` with a value of the image's element type, which is u8, f32 or f64.
template <class Action>
void with_sample_type(DType dtype, const Action& action) {
  if (dtype == u8) return action(std::uint8_t{});
  if (dtype == f32) return action(float{});
  action(double{});
}

Tensor image_of(const io::Raster& raster, const ImageOptions& options);
// The image must be row-major.
io::Raster raster_of(const Tensor& image, int bits);

// These take any strides.
Tensor resampled(const Tensor& image, std::int64_t height, std::int64_t width, nn::Interpolation mode);
Tensor normalized(const Tensor& image, const std::vector<double>& mean, const std::vector<double>& deviation);

}  // namespace tenon::vision
