#include "ops/primitives/norm.hpp"

#include <cmath>

#include "core/array.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/markers.hpp"

namespace tenon {

double power_of_two(DType dtype, int exponent_in_f32) {
  constexpr int times_wider = std::numeric_limits<double>::max_exponent / std::numeric_limits<float>::max_exponent;
  return std::ldexp(1.0, dtype == f32 ? exponent_in_f32 : exponent_in_f32 * times_wider);
}

Type Norm::infer(const Vars& x) const { return Reduce{Combine::sum, axes}.infer(x); }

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

// At zero the direction is taken to be zero, with all its derivatives.
Var Norm::jvp(const Jvp& given) const {
  const Var& y = given.y[0];
  const Var is_zero = gate(y == 0);
  return total_of(given.dx[0] * where(is_zero, 0, given.x[0] / where(is_zero, 1, y)));
}

// A line whose largest element is far from 1 is first scaled towards it, by a power of two, which is exact. In f32 the
// largest square then lies between 2^-88 and 2^88.
Var Norm::lowered(const Var& x) const {
  if (product_of(x.shape()) == 0) return sqrt(total_of(x));
  const auto power = [&](int exponent) { return full(power_of_two(x.dtype(), exponent), {x.dtype(), {}}); };
  const Var largest = maximum(reduced(Combine::max, x, axes), -reduced(Combine::min, x, axes));
  const Var scale = where(largest > power(40), power(-84), where(largest < power(-40), power(84), 1));
  return sqrt(total_of(square(x * scale))) / scale;
}

}  // namespace tenon
