// The records of model.hpp to and from the bytes of Protocol Buffers. Each gives nothing if it cannot.
#pragma once

#include <string_view>

#include "formats/onnx/model.hpp"

namespace tenon::onnx {

std::optional<Model> decode_model(std::string_view bytes);
std::optional<StoredTensor> decode_tensor(std::string_view bytes);
std::optional<std::string> encode_model(const Model& model);

}  // namespace tenon::onnx
