// Which lines of two graphs correspond, for `diff` and the report.
#pragma once

#include <tenon/graph.hpp>

#include "graph/text.hpp"

namespace tenon {

// A line of each listing, or of only one.
struct AlignedLines {
  std::optional<std::size_t> before, after;
};

// Pairs the lines that differ only in numbering. Between two pairs, removed lines come before added ones.
std::vector<AlignedLines> align(const Listing& before, const Listing& after);

}  // namespace tenon
