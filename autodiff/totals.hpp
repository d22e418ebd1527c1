// Running totals that pass through loops and branches.
//
// A body that reads one element of a large value gives a cotangent that is nearly all zeros. To make that and add it to
// the total would cost the whole at each step. So the node is transposed as if it also gave that operand back
// unchanged. The total so far is the cotangent of that output, and the body adds its element to it:
//
//     linear       y, x' = cond(p, x) { x[i], x }
//     transposed   total' = cond(p, g, total) { total + scatter(zeros, g, i) }
#pragma once

#include "graph/traverse.hpp"

namespace tenon {

// The places of the large linear operands that a loop or a branch reads only in small parts. None for other nodes.
std::vector<std::size_t> operands_read_in_parts(const Node& node, ValueMap<bool>& is_linear);

// Another topological order of the linear nodes, in which such readers of a value come before the writes to it, where
// they can. Then, going backwards, a write has begun the total by the time that a reader asks for it.
Nodes with_readers_first(Nodes order, ValueMap<bool>& is_linear);

// A node that does the same work, and also gives back those operands.
struct HandedBack {
  NodePtr node;
  Vars outputs;   // In place of the first node's.
  Vars operands;  // The outputs that give them back.
};
HandedBack handing_back(const Node& node, const std::vector<std::size_t>& operands);

}  // namespace tenon
