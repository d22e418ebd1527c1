// What the library `tenon::onnx` calls in the main one. It brings the encoding, and the main library does the rest.
#pragma once

#include <tenon/onnx.hpp>

#include "formats/onnx/model.hpp"

#pragma GCC visibility push(default)
namespace tenon::onnx {

// Each gives nothing if it cannot: the bytes are not such a message, or the model is over the format's 2 GiB.
struct Codec {
  std::optional<Model> (*decode_model)(std::string_view bytes);
  std::optional<std::string> (*encode_model)(const Model& model);
};

Graph read_model(const std::filesystem::path& path, const OnnxOptions& options, const Codec& codec);
void write_model(const std::filesystem::path& path, const Function& function, const Codec& codec);

}  // namespace tenon::onnx
#pragma GCC visibility pop
