// A graph's arguments, from the command line.
#pragma once

#include "sizes.hpp"

namespace tenon::opt {

// In any case, and with or without .gz. `extension` has its dot, and is in lower case.
bool has_extension(const std::filesystem::path& path, std::string_view extension);

// Each file is an .npz or safetensors file, a lone array, or NAME=FILE. Arrays go to the inputs and shared variables
// of their names; lone ones, and NumPy's arr_0 and so on, go to the other inputs in order.
Tensors arguments_from_files(const Graph& graph, const std::vector<std::string>& files);

// Zeros, for a graph that is not to be run.
Tensors arguments_from_sizes(const Graph& graph, const NamedSizes& sizes);

}  // namespace tenon::opt
