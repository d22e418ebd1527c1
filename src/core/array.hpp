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
  std::shared_ptr<const Buffer> buffer;  // Null if the memory is borrowed.
};
using detail::Array;

// Throws for an empty handle.
const Array& array_of(const Tensor& tensor);
Tensor tensor_of(Array array);

// Row-major, with garbage in it.
Tensor allocate_tensor(Extents shape, DType dtype);
// Row-major, over memory that the caller keeps alive.
Tensor wrap_bytes(std::byte* data, Extents shape, DType dtype);

// Whether writing to it could be seen through no other handle.
bool is_sole_owner(const Tensor& tensor);
void copy_elements(const Tensor& to, const Tensor& from);

// The element at an index. For code that may be slow.
std::byte* address_of(const Tensor& tensor, const Extents& index);
template <class T>
T& element(const Tensor& tensor, const Extents& index) {
  return *reinterpret_cast<T*>(address_of(tensor, index));
}

}  // namespace tenon
