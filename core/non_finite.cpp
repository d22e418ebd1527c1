#include "core/non_finite.hpp"

#include <cmath>

#include "core/float_mode.hpp"
#include "core/lazy_copy.hpp"

namespace tenon {
namespace {

// `earlier` may be empty.
template <class T>
NonFinite search(std::span<const T> elements, std::span<const T> earlier) {
  const TrapsOff traps_off;
  NonFinite found;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    if (std::isfinite(elements[i])) continue;
    const T before = earlier.empty() ? 0 : earlier[i];
    if (std::isnan(elements[i])) {
      found.nan = found.nan || !std::isnan(before);
    } else {
      found.infinity = found.infinity || elements[i] != before;
    }
  }
  return found;
}

template <class T>
Elements<T> elements_of(const Tensor& tensor) {
  return as_dense(only_to_read(tensor).to(Device::cpu())).data<T>();
}

}  // namespace

NonFinite non_finite_in(const Tensor& tensor) {
  if (tensor.dtype() == f32) return search<float>(elements_of<float>(tensor), {});
  if (tensor.dtype() == f64) return search<double>(elements_of<double>(tensor), {});
  return {};
}

NonFinite newly_non_finite_in(const Tensor& tensor, const Tensor& earlier) {
  if (tensor.dtype() == f32) return search<float>(elements_of<float>(tensor), elements_of<float>(earlier));
  if (tensor.dtype() == f64) return search<double>(elements_of<double>(tensor), elements_of<double>(earlier));
  return {};
}

}  // namespace tenon
