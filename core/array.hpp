// What a Tensor handle points at.
#pragma once

#include <tenon/tensor.hpp>

#include "core/dtypes.hpp"
#include "core/memory.hpp"
#include "core/strides.hpp"

namespace tenon {

struct detail::Array {
  DType dtype;
  Extents shape, strides;
  std::byte* data;
  std::shared_ptr<const Buffer> buffer;  // Null if the memory is borrowed, which only the host's can be.
  bool is_read_only = false;             // Borrowed through a pointer to const.
};
using detail::Array;

// Throws for an empty handle.
const Array& array_of(const Tensor& tensor);
Tensor tensor_of(Array array);

// Row-major, with garbage in it.
Tensor allocate_tensor(Extents shape, DType dtype, Device device = Device::cpu());
// A row-major copy, even if the tensor is there already.
Tensor copy_on(Device device, const Tensor& tensor);
// Row-major, over memory that the caller keeps alive.
Tensor wrap_bytes(std::byte* data, Extents shape, DType dtype);

// Whether writing to it could be seen through no other handle.
bool is_sole_owner(const Tensor& tensor);
// Either may be on any device.
void copy_elements(const Tensor& to, const Tensor& from);

// The memory from a tensor's lowest element to the end of its highest, in bytes from its first element.
struct Footprint {
  std::int64_t start, bytes;
};
Footprint footprint_of(const Array& array);

// The element at an index, on the CPU. For code that may be slow.
std::byte* address_of(const Tensor& tensor, const Extents& index);
template <class T>
T& element(const Tensor& tensor, const Extents& index) {
  return *reinterpret_cast<T*>(address_of(tensor, index));
}

}  // namespace tenon
