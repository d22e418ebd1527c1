// Two-dimensional convolution and pooling over dense f32 or f64 arrays.
#pragma once

#include <tenon/dtype.hpp>

#include "ops/kinds.hpp"
#include "runtime/plan/kernel.hpp"

namespace tenon::cpu {

// Response position r and tap t meet image position r * stride + t * dilation - padding, if that is in the image.
struct WindowAxis {
  std::int64_t image, taps, response;
  std::int64_t stride = 1, padding = 0, dilation = 1;
};

// image [batch, groups * inputs, H, W], filter [groups * outputs, inputs, h, w], response [batch, groups * outputs,
// ...]
struct ConvShape {
  DType dtype;
  std::int64_t batch, groups, inputs, outputs;
  WindowAxis height, width;
};

// Operands: the two given arrays, in the order image, filter, response; then the result.
Kernel convolution_kernel(const ConvShape& shape, ConvResult result);

// For each window, the i64 position (row * W + column) in its plane of the first maximum, or the first NaN. Padding
// is never chosen, and every window meets the image. Operands: image [planes, H, W], positions.
Kernel window_argmax_kernel(DType dtype, std::int64_t planes, const WindowAxis& height, const WindowAxis& width);

}  // namespace tenon::cpu
