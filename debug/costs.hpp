// The least work that a node's kernel must do.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// A multiply-add is two, and any other scalar function one. Loops and branches have none of their own.
double flops_of(const Node& node);
// Each operand read once and each result written once.
double bytes_moved_by(const Node& node);

}  // namespace tenon
