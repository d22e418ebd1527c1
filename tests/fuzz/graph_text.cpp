// Any text is refused with an Error, or gives a graph that prints back and, if it is small, runs within its memory.
#include <tenon/tenon.hpp>

#include <algorithm>
#include <cstdlib>

#include "graph/traverse.hpp"
#include "ops/primitives/loop.hpp"

using namespace tenon;

namespace {

// In elements, over all steps of all loops.
double work_in(const Body& body) {
  double work = 1;
  for (const NodePtr& node : topological_order(joined(body.parameters, body.results))) {
    for (const Type& type : node->types) {
      double elements = 1;
      for (const Dim& dim : type.shape)
        elements *= static_cast<double>(std::max<std::int64_t>(dim.known().value_or(3), 1));
      work += elements;
    }
    const Loop* loop = node->op->as<Loop>();
    const double steps = loop != nullptr ? static_cast<double>(loop->length.known().value_or(3)) : 1;
    for (const Body* inner : bodies_of(*node->op)) work += std::max(steps, 1.0) * work_in(*inner);
  }
  return work;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  set_memory_limit(std::int64_t{1} << 22);
  set_num_threads(1);
  Graph graph;
  try {
    graph = parse_graph({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  if (const std::string text = to_text(graph); to_text(parse_graph(text)) != text) std::abort();
  try {
    Vars results = graph.outputs;
    for (const Update& update : graph.updates) results.push_back(update.value);
    if (work_in({graph.inputs, results}) > 20'000) return 0;
    Tensors arguments;
    for (const Var& input : graph.inputs) {
      Extents shape;
      for (const Dim& dim : input.shape()) shape.push_back(dim.known().value_or(3));
      arguments.push_back(Tensor::full(shape, static_cast<double>(size % 7) - 2, input.dtype()));
    }
    compile(graph.inputs, graph.outputs, {.updates = graph.updates})(arguments);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
