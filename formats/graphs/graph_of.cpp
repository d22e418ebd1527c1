// The graph that a function is saved or printed as.
#include <tenon/graph.hpp>

#include "graph/traverse.hpp"
#include "ops/default_floats.hpp"
#include "runtime/compiled.hpp"

namespace tenon {

// As it runs, since text cannot say that an f32 is one only by default.
Graph graph_of(const Function& function) {
  Graph graph = compiled_of(function).graph();
  const Vars roots = with_defaults_widened(roots_of(graph));
  auto root = roots.begin() + std::ssize(graph.inputs);
  for (Var& output : graph.outputs) output = *root++;
  for (Update& update : graph.updates) {
    update.value = root[1];
    root += 2;
  }
  return graph;
}

}  // namespace tenon
