// Any bytes are loaded as an ONNX model or refused with an Error, and what loads is a sound graph.
#include <tenon/device.hpp>
#include <tenon/error.hpp>

#include "formats/onnx/import/model.hpp"
#include "formats/onnx/protobuf/codec.hpp"
#include "graph/traverse.hpp"

using namespace tenon;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  set_memory_limit(std::int64_t{1} << 22);
  const std::optional<onnx::Model> model = onnx::decode_model({reinterpret_cast<const char*>(data), size});
  if (!model) return 0;
  Graph graph;
  try {
    // There is no such folder, so no external data is read.
    graph = onnx::graph_from(*model, "no-such-folder/model.onnx", {});
  } catch (const Error&) {
    return 0;
  }
  Body body{graph.inputs, graph.outputs};
  for (const NodePtr& node : topological_order(graph.outputs))
    if (node->op->name() == "shared") body.parameters.push_back(output_of(node));
  verify(body);
  return 0;
}
