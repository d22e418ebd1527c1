#include "formats/errors.hpp"
#include "formats/onnx/bridge.hpp"

namespace tenon::onnx {
Graph read_model(const std::filesystem::path&, const OnnxOptions&, const Codec&) {
  io::fail("ONNX cannot be read yet");
}
}  // namespace tenon::onnx
