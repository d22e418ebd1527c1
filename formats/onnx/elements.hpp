// ONNX's element types and stored tensors, to and from Tenon's.
#pragma once

#include <tenon/tensor.hpp>

#include <filesystem>

#include "formats/onnx/model.hpp"

namespace tenon::onnx {

Element element_of(DType dtype);
// From an attribute such as "to".
Element element_numbered(std::int64_t number);
// Nothing for a type that Tenon lacks. The 16-bit floats widen to f32.
std::optional<DType> dtype_of(Element element);
// As ONNX's manual writes it: "int8".
std::string name_of(Element element);

StoredTensor stored(const Tensor& tensor, std::string name = {});
// External data must lie in the folder of `model`. Nothing is allocated until the elements are known to be there.
Tensor tensor_of(const StoredTensor& tensor, const std::filesystem::path& model);

}  // namespace tenon::onnx
