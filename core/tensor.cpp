#include <fmt/core.h>
#include <tenon/error.hpp>

#include <algorithm>
#include <atomic>

#include "core/access.hpp"
#include "core/array.hpp"
#include "core/float_mode.hpp"
#include "core/gpu.hpp"
#include "core/lazy_copy.hpp"
#include "core/strided_copy.hpp"

namespace tenon {
namespace {

// A tensor with the same strides, over a copy on the host of all that lies in its footprint.
Tensor mirror_of(const Tensor& on_gpu) {
  Array mirror = array_of(on_gpu);
  const Footprint footprint = footprint_of(mirror);
  mirror.buffer = std::make_shared<const Buffer>(footprint.bytes);
  gpu_of(on_gpu.device())
      .copy_now(mirror.buffer->data(), mirror.data + footprint.start, footprint.bytes, Route::to_host);
  mirror.data = mirror.buffer->data() - footprint.start;
  return tensor_of(std::move(mirror));
}

// Not for its elements, which a lazy copy may not have yet.
const Array& description_of(const Tensor& tensor) {
  if (!Access::array(tensor)) throw Error("the Tensor is empty: it was default-constructed or moved from");
  return *Access::array(tensor);
}

}  // namespace

const Array& array_of(const Tensor& tensor) {
  const Array& array = description_of(tensor);
  return is_lazy(array) ? own_elements_of(array) : array;
}

Tensor tensor_of(Array array) {
  Tensor tensor;
  Access::array(tensor) = std::make_shared<const Array>(std::move(array));
  return tensor;
}

Tensor allocate_tensor(Extents shape, DType dtype, Device device) {
  auto buffer = std::make_shared<const Buffer>(count_of(shape) * size_of(dtype), device);
  Extents strides = dense_strides(shape);
  return tensor_of({dtype, std::move(shape), std::move(strides), buffer->data(), buffer});
}

Tensor wrap_bytes(std::byte* data, Extents shape, DType dtype) {
  Extents strides = dense_strides(shape);
  return tensor_of({dtype, std::move(shape), std::move(strides), data, nullptr});
}

bool is_sole_owner(const Tensor& tensor) {
  const auto& array = Access::array(tensor);
  const bool is_alone = array.use_count() == 1 && array->buffer && array->buffer.use_count() == 1;
  std::atomic_thread_fence(std::memory_order_acquire);  // use_count does not wait for a former owner's reads.
  return is_alone;
}

Footprint footprint_of(const Array& array) {
  if (count_of(array.shape) == 0) return {0, 0};
  std::int64_t lowest = 0, highest = 0;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis)
    (array.strides[axis] < 0 ? lowest : highest) += (array.shape[axis] - 1) * array.strides[axis];
  return {lowest * size_of(array.dtype), (highest - lowest + 1) * size_of(array.dtype)};
}

// A GPU copies only runs of bytes here, so strides are dealt with on the host.
void copy_elements(const Tensor& to, const Tensor& from) {
  if (is_lazy(description_of(from))) return copy_elements(to, only_to_read(from));
  const Array &target = array_of(to), &source = array_of(from);
  const bool to_host = to.device() == Device::cpu(), from_host = from.device() == Device::cpu();
  if (to_host && from_host)
    return StridedCopy(target.shape, target.strides, source.strides, target.dtype).run(target.data, source.data);
  if (to.size() == 0) return;
  const Footprint footprint = footprint_of(target);
  Gpu& gpu = gpu_of(to_host ? from.device() : to.device());
  const bool dense = is_dense(target.shape, target.strides);
  if (dense && is_dense(source.shape, source.strides) && (to_host || from_host || to.device() == from.device()))
    return gpu.copy_now(target.data, source.data, footprint.bytes,
                        to_host     ? Route::to_host
                        : from_host ? Route::from_host
                                    : Route::within);
  if (!from_host) return copy_elements(to, mirror_of(from));
  const Tensor staged = dense ? allocate_tensor(target.shape, target.dtype) : mirror_of(to);
  copy_elements(staged, from);
  gpu.copy_now(target.data + footprint.start, array_of(staged).data + footprint.start, footprint.bytes,
               Route::from_host);
}

Tensor copy_on(Device device, const Tensor& tensor) {
  Tensor copy = allocate_tensor(tensor.shape(), tensor.dtype(), device);
  copy_elements(copy, tensor);
  return copy;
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

Tensor Tensor::borrow_bytes(void* data, DType dtype, Extents shape, Extents strides) {
  if (count_of(shape) > 0 && data == nullptr) throw Error("Tensor::borrow: the pointer is null");
  if (strides.empty()) strides = dense_strides(shape);
  if (strides.size() != shape.size())
    throw ShapeError(fmt::format("Tensor::borrow: the strides {} do not fit the shape {}", str(strides), str(shape)));
  return tensor_of({dtype, std::move(shape), std::move(strides), static_cast<std::byte*>(data), nullptr});
}

Tensor Tensor::borrow_bytes(const void* data, DType dtype, Extents shape, Extents strides) {
  Array array = array_of(borrow_bytes(const_cast<void*>(data), dtype, std::move(shape), std::move(strides)));
  array.is_read_only = true;
  return tensor_of(std::move(array));
}

Tensor Tensor::zeros(Extents shape, DType dtype) { return full(std::move(shape), 0, dtype); }

Tensor Tensor::full(Extents shape, double value, DType dtype) {
  const TrapsOff traps_off;
  Tensor tensor = allocate_tensor(std::move(shape), dtype);
  with_type(dtype, [&]<class T>(T) { std::ranges::fill(tensor.data<T>(), convert<T>(value)); });
  return tensor;
}

DType Tensor::dtype() const { return description_of(*this).dtype; }
const Extents& Tensor::shape() const { return description_of(*this).shape; }
const Extents& Tensor::strides() const { return description_of(*this).strides; }
std::int64_t Tensor::size() const { return count_of(shape()); }

Device Tensor::device() const {
  const Array& array = description_of(*this);
  return array.buffer ? array.buffer->device() : Device::cpu();
}

Tensor Tensor::to(Device device) const { return device == this->device() ? *this : copy_on(device, *this); }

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

Tensor Tensor::clone() const { return copy_on(device(), *this); }

Tensor Tensor::astype(DType dtype) const {
  if (dtype == this->dtype()) return clone();
  if (device() != Device::cpu()) return to(Device::cpu()).astype(dtype).to(device());
  const TrapsOff traps_off;
  const Tensor source = as_dense(only_to_read(*this));
  Tensor result = allocate_tensor(shape(), dtype);
  with_type(source.dtype(), [&]<class From>(From) {
    with_type(dtype, [&]<class To>(To) {
      std::ranges::transform(source.data<From>(), result.data<To>().begin(), convert<To, From>);
    });
  });
  return result;
}

void* Tensor::contiguous_bytes(DType expected) const {
  if (device() != Device::cpu())
    throw DeviceError("Tensor::data: the tensor is on a GPU; to(Device::cpu()), to_vector and item copy from there");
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
