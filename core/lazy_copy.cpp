#include "core/lazy_copy.hpp"

#include <atomic>
#include <mutex>

#include "core/access.hpp"

namespace tenon {
namespace {

struct LazyArray : Array {
  explicit LazyArray(Tensor source)
      : Array{source.dtype(), source.shape(), source.strides(), &lazy_mark, nullptr}, elements(std::move(source)) {}

  mutable std::mutex mutex;  // Guards the elements until they are its own.
  mutable Tensor elements;
  mutable std::atomic<bool> are_own = false;
};

const LazyArray* as_lazy(const Tensor& tensor) {
  const auto& array = Access::array(tensor);
  return array && is_lazy(*array) ? static_cast<const LazyArray*>(array.get()) : nullptr;
}

}  // namespace

Tensor lazy_copy(Tensor source) {
  Tensor copy;
  Access::array(copy) = std::make_shared<const LazyArray>(std::move(source));
  return copy;
}

std::optional<Tensor> shared_source_of(const Tensor& tensor) {
  const LazyArray* lazy = as_lazy(tensor);
  if (lazy == nullptr) return std::nullopt;
  const std::scoped_lock lock(lazy->mutex);
  return lazy->are_own ? std::nullopt : std::optional(lazy->elements);
}

Tensor only_to_read(const Tensor& tensor) {
  const LazyArray* lazy = as_lazy(tensor);
  if (lazy == nullptr) return tensor;
  const std::scoped_lock lock(lazy->mutex);
  return lazy->elements;
}

const Array& own_elements_of(const Array& array) {
  const auto& lazy = static_cast<const LazyArray&>(array);
  if (!lazy.are_own) {
    const std::scoped_lock lock(lazy.mutex);
    if (!lazy.are_own && !is_sole_owner(lazy.elements)) lazy.elements = lazy.elements.clone();
    lazy.are_own = true;
  }
  return array_of(lazy.elements);
}

}  // namespace tenon
