// Elements as binary files hold them, to and from tensors.
#pragma once

#include <tenon/tensor.hpp>

#include "formats/reader.hpp"
#include "formats/writer.hpp"

namespace tenon::io {

// The kinds of element, by NumPy's letters where it has them.
enum class Kind : char { truth = 'b', natural = 'u', integer = 'i', real = 'f', brain_real = 'B' };

struct ElementType {
  bool operator==(const ElementType&) const = default;

  Kind kind;
  int bytes;
};
ElementType element_type_of(DType dtype);
// The narrowest dtype that holds every value, except that u64 becomes i64.
DType widened(ElementType type);

// In row-major order. Nothing is allocated until the bytes are known to be there.
Tensor read_elements(Reader& reader, ElementType type, std::endian order, const Extents& shape);
// In row-major order, from any strides and device.
void write_elements(Sink out, const Tensor& tensor, std::endian order);

// Row-major and on the CPU; the tensor itself if it is so already.
Tensor dense_on_cpu(const Tensor& tensor);
// The memory of such a tensor.
std::span<char> bytes_in(const Tensor& dense);

}  // namespace tenon::io
