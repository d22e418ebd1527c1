// Graphs for Graphviz. A body is a cluster, tied to its node by a dashed edge.
#include <tenon/graph.hpp>

#include "graph/text.hpp"

namespace tenon {
namespace {

// Graphviz reads backslashes and HTML entities in a label.
std::string escaped(std::string_view label) {
  std::string text;
  for (const char c : label) text += c == '&' ? "&amp;" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return text;
}

}  // namespace

std::string to_dot(const Graph& graph) {
  const std::vector<Line> lines = listing_of(graph).lines;
  std::string nodes, edges;
  std::vector<std::size_t> latest_at_depth;
  int open = 0;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Line& line = lines[i];
    const auto depth = static_cast<std::size_t>(line.depth);
    if (line.depth > open) nodes += fmt::format("  subgraph cluster_{} {{\n", i);
    open = line.depth;
    latest_at_depth.resize(depth + 1);
    latest_at_depth[depth] = i;
    const bool is_computed = line.node && !line.node->operands.empty();
    nodes += fmt::format("  n{} [label=\"{}\"{}];\n", i, escaped(line.label), is_computed ? "" : ", style=filled");
    for (const std::size_t operand : line.reads) edges += fmt::format("  n{} -> n{};\n", operand, i);
    if (line.node || depth == 0) continue;
    nodes += "  }\n";
    edges += fmt::format("  n{} -> n{} [style=dashed];\n", i, latest_at_depth[depth - 1]);
    --open;
  }
  return "digraph tenon {\n  node [shape=box, fontname=monospace];\n" + nodes + edges + "}\n";
}

}  // namespace tenon
