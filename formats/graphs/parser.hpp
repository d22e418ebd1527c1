#pragma once

#include <tenon/graph.hpp>

namespace tenon {

inline constexpr std::size_t longest_graph_text = std::size_t{1} << 30U;

// `data` holds the tensors that the text calls "@0" and so on, if it does not list them itself.
Graph parse_graph(std::string_view text, const ParseOptions& options, NamedTensors data);

}  // namespace tenon
