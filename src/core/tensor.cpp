#include <fmt/core.h>
#include <tenon/error.hpp>

#include <algorithm>

#include "core/access.hpp"
#include "core/array.hpp"
#include "core/strided_copy.hpp"

namespace tenon {

const Array& array_of(const Tensor& tensor) {
  if (!Access::array(tensor)) throw Error("the Tensor is empty: it was default-constructed or moved from");
  return *Access::array(tensor);
}

Tensor tensor_of(Array array) {
  Tensor tensor;
  Access::array(tensor) = std::make_shared<const Array>(std::move(array));
  return tensor;
}

Tensor allocate_tensor(Extents shape, DType dtype) {
  auto buffer = std::make_shared<const Buffer>(count_of(shape) * size_of(dtype));
  Extents strides = dense_strides(shape);
  return tensor_of({dtype, std::move(shape), std::move(strides), buffer->data(), buffer});
}

Tensor wrap_bytes(std::byte* data, Extents shape, DType dtype) {
  Extents strides = dense_strides(shape);
  return tensor_of({dtype, std::move(shape), std::move(strides), data, nullptr});
}

bool is_sole_owner(const Tensor& tensor) {
  const auto& array = Access::array(tensor);
  return array.use_count() == 1 && array->buffer.use_count() == 1;
}

void copy_elements(const Tensor& to, const Tensor& from) {
  StridedCopy(to.shape(), to.strides(), from.strides(), to.dtype()).run(array_of(to).data, array_of(from).data);
}

std::byte* address_of(const Tensor& tensor, const Extents& index) {
  const Array& array = array_of(tensor);
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * array.strides[axis];
  return array.data + offset * size_of(array.dtype);
}

Tensor Tensor::allocate_for(std::size_t count, Extents shape, DType dtype) {
  if (std::cmp_not_equal(count, count_of(shape)))
    throw ShapeError(fmt::format("Tensor::from: {} values do not fill the shape {}", count, str(shape)));
  return allocate_tensor(std::move(shape), dtype);
}

Tensor Tensor::borrow_bytes(const void* data, DType dtype, Extents shape, Extents strides) {
  if (count_of(shape) > 0 && data == nullptr) throw Error("Tensor::borrow: the pointer is null");
  if (strides.empty()) strides = dense_strides(shape);
  if (strides.size() != shape.size())
    throw ShapeError(fmt::format("Tensor::borrow: the strides {} do not fit the shape {}", str(strides), str(shape)));
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(data));
  return tensor_of({dtype, std::move(shape), std::move(strides), bytes, nullptr});
}

Tensor Tensor::zeros(Extents shape, DType dtype) { return full(std::move(shape), 0, dtype); }

Tensor Tensor::full(Extents shape, double value, DType dtype) {
  Tensor tensor = allocate_tensor(std::move(shape), dtype);
  with_type(dtype, [&]<class T>(T) { std::ranges::fill(tensor.data<T>(), convert<T>(value)); });
  return tensor;
}

DType Tensor::dtype() const { return array_of(*this).dtype; }
const Extents& Tensor::shape() const { return array_of(*this).shape; }
const Extents& Tensor::strides() const { return array_of(*this).strides; }
std::int64_t Tensor::size() const { return count_of(shape()); }

Device Tensor::device() const {
  array_of(*this);
  return Device::cpu();
}

Tensor Tensor::to(Device device) const { return device == this->device() ? *this : clone(); }

Tensor Tensor::transpose() const {
  Array view = array_of(*this);
  std::ranges::reverse(view.shape);
  std::ranges::reverse(view.strides);
  return tensor_of(std::move(view));
}

Tensor Tensor::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  Array view = array_of(*this);
  const std::int64_t rank = std::ssize(view.shape);
  if (axis < -rank || axis >= rank)
    throw ShapeError(fmt::format("Tensor::slice: the shape {} has no axis {}", str(view.shape), axis));
  if (step == 0) throw IndexError("Tensor::slice: the step cannot be 0");
  const auto at = static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
  const std::int64_t extent = view.shape[at], lowest = step > 0 ? 0 : -1;
  const auto clamped = [&](std::int64_t bound) {
    return std::clamp(bound < 0 ? bound + extent : bound, lowest, extent + lowest);
  };
  step = std::clamp(step, -extent - 1, extent + 1);
  const std::int64_t span = (clamped(stop) - clamped(start)) * (step > 0 ? 1 : -1);
  view.shape[at] = span > 0 ? ceil_div(span, std::abs(step)) : 0;
  if (count_of(view.shape) > 0) view.data += clamped(start) * view.strides[at] * size_of(view.dtype);
  view.strides[at] *= step;
  return tensor_of(std::move(view));
}

Tensor Tensor::reshape(Extents shape) const {
  Array view = array_of(*this);
  const Extents asked = shape;
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    if (count_of(shape) == 0)
      throw ShapeError(fmt::format("Tensor::reshape: the -1 in {} could be any extent", str(asked)));
    *unknown = size() / count_of(shape);
  }
  if (count_of(shape) != size())
    throw ShapeError(fmt::format("Tensor::reshape: {} cannot become {}", str(view.shape), str(asked)));
  std::optional<Extents> strides = reshaped_strides(view.shape, view.strides, shape);
  if (!strides) return clone().reshape(std::move(shape));
  view.shape = std::move(shape);
  view.strides = std::move(*strides);
  return tensor_of(std::move(view));
}

Tensor Tensor::clone() const {
  Tensor copy = allocate_tensor(shape(), dtype());
  copy_elements(copy, *this);
  return copy;
}

Tensor Tensor::astype(DType dtype) const {
  if (dtype == this->dtype()) return clone();
  const Tensor source = is_dense(shape(), strides()) ? *this : clone();
  Tensor result = allocate_tensor(shape(), dtype);
  with_type(source.dtype(), [&]<class From>(From) {
    with_type(dtype, [&]<class To>(To) {
      std::ranges::transform(source.data<From>(), result.data<To>().begin(), convert<To, From>);
    });
  });
  return result;
}

void* Tensor::contiguous_bytes(DType expected) const {
  if (expected != dtype())
    throw TypeError(fmt::format("Tensor::data: the tensor holds {}, not {}; to_vector and astype convert",
                                name_of(dtype()), name_of(expected)));
  if (!is_dense(shape(), strides()))
    throw ShapeError(fmt::format("Tensor::data: a shape of {} with strides {} is not contiguous; clone it first",
                                 str(shape()), str(strides())));
  return array_of(*this).data;
}

void Tensor::require_one_element() const {
  if (size() != 1) throw ShapeError(fmt::format("Tensor::item: the shape {} is not one element", str(shape())));
}

}  // namespace tenon
