// Two-dimensional convolution and pooling over dense f32 or f64 arrays.
#pragma once

#include <tenon/dtype.hpp>

#include "backends/cpu/gemm/gemm.hpp"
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

// Operands: the two given arrays, in the order image, filter, response; then the result; then one more if there is an
// epilogue. To the epilogue an image or a response is a batch of matrices [channel, position]. A filter takes none.
Kernel convolution_kernel(const ConvShape& shape, ConvResult result, GemmEpilogue epilogue = {});

// `convolution_kernel` takes the method with the fewest cycles. Tests try each.
enum class ConvMethod { matmul, across_positions, across_channels, winograd, depthwise };
// An estimate for one thread, which is infinite if the method does not apply. No array may be empty.
double cycles_by(ConvMethod method, const ConvShape& shape, ConvResult result);
Kernel convolution_kernel_by(ConvMethod method, const ConvShape& shape, ConvResult result, GemmEpilogue epilogue = {});

// For each window, the i64 position (row * W + column) in its plane of the first maximum, or the first NaN. Padding
// is never chosen, and every window meets the image. Operands: image [planes, H, W], positions.
Kernel window_argmax_kernel(DType dtype, std::int64_t planes, const WindowAxis& height, const WindowAxis& width);

}  // namespace tenon::cpu
