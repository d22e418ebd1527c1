// The public functions of tenon::onnx.
#include "formats/onnx/bridge.hpp"
#include "formats/onnx/protobuf/codec.hpp"

namespace tenon {
namespace {

constexpr onnx::Codec codec{onnx::decode_model, onnx::encode_model};

}  // namespace

Graph load_onnx(const std::filesystem::path& path, const OnnxOptions& options) {
  return onnx::read_model(path, options, codec);
}

void save_onnx(const std::filesystem::path& path, const Function& function) {
  onnx::write_model(path, function, codec);
}

}  // namespace tenon
