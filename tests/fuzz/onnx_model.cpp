// Any bytes are loaded as an ONNX model or refused with an Error, and what loads is a sound graph that can be called.
#include <tenon/device.hpp>
#include <tenon/error.hpp>

#include "core/strides.hpp"
#include "formats/onnx/import/model.hpp"
#include "formats/onnx/protobuf/codec.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/loop.hpp"

using namespace tenon;

namespace {

// With 3 for each named extent. A loop, or a large value, could take any time.
void run_if_short(const Graph& graph) {
  const auto extents_for = [](const Shape& shape) {
    Extents extents;
    for (const Dim& extent : shape) {
      Bindings threes;
      for (const std::string& name : names_in(extent)) threes[name] = 3;
      extents.push_back(extent_of(substitute(extent, threes)));
    }
    return extents;
  };
  for (const NodePtr& node : topological_order(graph.outputs)) {
    const auto is_long = [](std::int64_t extent) { return extent > 10'000; };
    const Extents extents = extents_for(node->types[0].shape);
    if (node->op->is<Loop>() || std::ranges::any_of(extents, is_long) || is_long(count_of(extents))) return;
  }
  Tensors arguments;
  for (const Var& input : graph.inputs) arguments.push_back(Tensor::full(extents_for(input.shape()), 1, input.dtype()));
  compile(graph.inputs, graph.outputs)(arguments);
}

}  // namespace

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
  Vars weights;
  for (const NodePtr& node : topological_order(graph.outputs))
    if (node->op->is<Shared>()) weights.push_back(output_of(node));
  const Vars stand_ins = placeholders_for(weights);
  verify({joined(graph.inputs, stand_ins), substitute(graph.outputs, weights, stand_ins)});
  try {
    run_if_short(graph);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
