// The variants of primitives that come in families. Kernels need these without the graph.
#pragma once

#include <cstdint>

namespace tenon {

// How a reduction or a cumulative op joins two values. max and min pass NaN on; integers wrap.
enum class Combine : std::uint8_t { sum, prod, max, min, logaddexp };

enum class SoftmaxForm : std::uint8_t { softmax, log_softmax, logsumexp };

// A convolution ties an image, a filter and a response. Any two give the third, which keeps derivatives in the family.
enum class ConvResult : std::uint8_t { image, filter, response };

}  // namespace tenon
