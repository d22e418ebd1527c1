// Puts the entries of some diagonals in the order of the pattern.
//
// Away from its ends, each row of a band matrix reads the same diagonals as the last, one place further on. That part
// is a stack of slices, and takes no positions. Only the rest is gathered:
//
//     d0 | s1 d1  s2 d2  s3 d3 | s4 d4
#pragma once

#include "graph/node.hpp"

namespace tenon::sparsity {

struct Place {
  std::size_t diagonal;
  std::int64_t position;
};

// The diagonals are vectors, and there is at least one place. `period` is the length of a typical row.
Var entries_at(const Vars& diagonals, std::span<const Place> places, std::size_t period);

}  // namespace tenon::sparsity
