// Numbers for a graph's named extents.
#pragma once

#include <tenon/graph.hpp>

#include <map>

namespace tenon::opt {

using NamedSizes = std::map<std::string, std::int64_t>;

// Each is NAME=NUMBER.
NamedSizes parse_sizes(const std::vector<std::string>& texts);

// Of the names that are a whole extent of an input.
NamedSizes sizes_in(const Tensors& arguments, const Vars& inputs);

// An Error if a size is for a name that no input has.
void require_inputs_have(const NamedSizes& sizes, const Vars& inputs);

// The inputs' shapes, and the graph, with these numbers in place of their names. Other names stay.
std::vector<Shape> shapes_at(const NamedSizes& sizes, const Vars& inputs);
Graph graph_at(const NamedSizes& sizes, Graph graph);

}  // namespace tenon::opt
