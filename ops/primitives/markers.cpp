#include "ops/primitives/markers.hpp"

#include "core/array.hpp"

namespace tenon {

void Gate::reference(const Tensors& x, const Tensor& y) { copy_elements(y, x[0]); }

void Gate::check(const Form& form) {
  form.operands(1);
  form.require(form.x[0].dtype() == boolean, "booleans");
}

Var dropped_out(const Var& x, const Var& kept, double probability) {
  return where(gate(kept), x * (probability < 1 ? 1 / (1 - probability) : 0), 0);
}

void Vanishing::reference(const Tensors& x, const Tensor& y) const {
  copy_elements(y, closes ? Tensor::zeros(y.shape(), y.dtype()) : x[0]);
}

}  // namespace tenon
