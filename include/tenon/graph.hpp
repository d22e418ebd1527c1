// Graphs as text, as pictures and as files.
#pragma once

#include <tenon/function.hpp>
#include <tenon/primitive.hpp>
#include <tenon/text.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon {

/// As it was given to `compile`.
Graph graph_of(const Function&);

/// The graph's outputs with these in place of its inputs, and their extents in place of its named ones. Its shared
/// variables stay the same. So a loaded model can be a part of a larger one.
Vars outputs_for(const Graph&, const Vars& arguments, Location = Location::current());

/// For Graphviz.
std::string to_dot(const Graph&);
/// The lines that differ in more than their numbering, marked with - and +, and a few around them.
std::string diff(const Graph& before, const Graph& after);

/// Options of `parse_graph`.
struct ParseOptions {
  ByName _ = {};
  std::vector<Primitive> primitives = {};  ///< Those of your own that the graph uses, found by name.
  std::string file = "graph";              ///< What errors and traces call the text.
};
/// The graph that `to_text` wrote. A FileError or a LimitError gives the line and the column.
Graph parse_graph(std::string_view text, const ParseOptions& = {});

/// Writes the graph with its constants and its state, as safetensors. Saving is atomic.
void save(const std::filesystem::path&, const Function&);
/// From a saved function or a file of graph text.
Graph load_graph(const std::filesystem::path&, const std::vector<Primitive>& = {});
/// The same, compiled. Its updates come before those in the options.
Function load_function(const std::filesystem::path&, CompileOptions = {}, const std::vector<Primitive>& = {});

}  // namespace tenon
#pragma GCC visibility pop
