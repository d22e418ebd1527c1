#include "ops/primitives/norm.hpp"

#include <cmath>

#include "core/array.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/markers.hpp"

namespace tenon {

Type Norm::infer(const Vars& x) const { return Reduce{Combine::sum, axes}.infer(x); }

void Norm::check(const Form& form) const {
  Reduce{Combine::sum, axes}.check(form);
  form.floats();
}

void Norm::reference(const Tensors& x, const Tensor& y) const {
  const Tensor elements = x[0].astype(f64), norms = Tensor::zeros(y.shape(), f64);
  const double count = averages ? static_cast<double>(count_of(picked(elements.shape(), axes))) : 1;
  if (count == 0) return copy_elements(y, Tensor::full(y.shape(), NAN, y.dtype()));
  for_each_index(elements.shape(), [&](const Extents& index) {
    Extents place = index;
    for (const int axis : axes) at(place, axis) = 0;
    double& norm = element<double>(norms, place);
    const double next = element<double>(elements, index) / std::sqrt(count);
    // hypot would prefer an infinity to a NaN.
    norm = std::isnan(norm) || std::isnan(next) ? NAN : std::hypot(norm, next);
  });
  copy_elements(y, norms.astype(y.dtype()));
}

Var Norm::total_of(const Var& terms) const {
  const Var total = reduced(Combine::sum, terms, axes);
  return averages ? total / product_of(picked(terms.shape(), axes)) : total;
}

// At zero the direction is taken to be zero, with all its derivatives. Where the norm overflows it is unknown.
Var Norm::jvp(const Jvp& given) const {
  const Var& y = given.y[0];
  const Var is_zero = gate(y == 0);
  return total_of(given.dx[0] * where(is_zero, 0, given.x[0] / where(is_zero, 1, where(gate(y == infinity), NAN, y))));
}

// The square of any f32 fits in an f64. A line of f64 whose largest element is far from 1 is first scaled towards it,
// by a power of two, which is exact.
Var Norm::lowered(const Var& x) const {
  if (x.dtype() == f32 || product_of(x.shape()) == 0)
    return as_dtype(sqrt(total_of(square(as_dtype(x, f64)))), x.dtype());
  const Var largest = reduced(Combine::max, abs(x), axes);
  const Var scale = where(largest > 0x1p320, 0x1p-672, where(largest < 0x1p-320, 0x1p672, ones_like(largest)));
  return sqrt(total_of(square(x * scale))) / scale;
}

}  // namespace tenon
