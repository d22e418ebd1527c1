#include "ops/primitives/markers.hpp"

#include "core/array.hpp"

namespace tenon {

void Gate::reference(const Tensors& x, const Tensor& y) { copy_elements(y, x[0]); }

void Vanishing::reference(const Tensors& x, const Tensor& y) const {
  copy_elements(y, closes ? Tensor::zeros(y.shape(), y.dtype()) : x[0]);
}

}  // namespace tenon
