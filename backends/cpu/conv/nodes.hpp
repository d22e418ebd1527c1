// From the nodes of a plan to the sizes of convolutions and pools.
#pragma once

#include "backends/cpu/conv/convolution.hpp"
#include "ops/primitives/convolution.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon::cpu {

// The node is the convolution, or else that and its epilogue.
ConvShape shape_of(const Convolve& op, const KernelRequest& request);

Kernel pooling_kernel(const WindowArgmax& op, const KernelRequest& request);

}  // namespace tenon::cpu
