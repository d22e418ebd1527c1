// A whole model as a graph.
#pragma once

#include <tenon/onnx.hpp>

#include "formats/onnx/model.hpp"

namespace tenon::onnx {

// `path` is where the model came from. Its external data lies beside that.
Graph graph_from(const Model& model, const std::filesystem::path& path, const OnnxOptions& options);

}  // namespace tenon::onnx
