#pragma once

#include "formats/onnx/bridge.hpp"

namespace tenon::onnx::exporting {

// If the tensors come to more than `most_bytes_inside`, the large ones go to a file beside the model.
void save(const std::filesystem::path& path, const Function& function, const Codec& codec,
          std::int64_t most_bytes_inside);

}  // namespace tenon::onnx::exporting
