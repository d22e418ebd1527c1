#pragma once

#include <tenon/graph.hpp>

#include "graph/text.hpp"

namespace tenon {

// A line of each listing, or of only one.
struct AlignedLines {
  std::optional<std::size_t> before, after;
};

// Pairs the lines that differ only in numbering. It is greedy, so that large graphs take near-linear time.
std::vector<AlignedLines> align(const Listing& before, const Listing& after);

}  // namespace tenon
