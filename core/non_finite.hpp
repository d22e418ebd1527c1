// Looking for NaNs and infinities in tensors.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon {

struct NonFinite {
  bool nan = false, infinity = false;
};

NonFinite non_finite_in(const Tensor& tensor);
// Passes over the elements that are the same in `earlier`, which has the same dtype and shape.
NonFinite newly_non_finite_in(const Tensor& tensor, const Tensor& earlier);

}  // namespace tenon
