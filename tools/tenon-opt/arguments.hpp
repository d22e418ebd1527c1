// A graph's arguments, from the command line.
#pragma once

#include <tenon/graph.hpp>

#include <map>

namespace tenon::opt {

using NamedSizes = std::map<std::string, std::int64_t>;

// In any case. `extension` has its dot, and is in lower case.
bool has_extension(const std::filesystem::path& path, std::string_view extension);

// Each is NAME=NUMBER.
NamedSizes parse_sizes(const std::vector<std::string>& texts);

// Each file is an .npz or safetensors file, a lone array, or NAME=FILE. Arrays go to the inputs and shared variables
// of their names; lone ones, and NumPy's arr_0 and so on, go to the other inputs in order.
Tensors arguments_from_files(const Graph& graph, const std::vector<std::string>& files);

// Zeros, for a graph that is not to be run.
Tensors arguments_from_sizes(const Graph& graph, const NamedSizes& sizes);

}  // namespace tenon::opt
