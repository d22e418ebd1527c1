// Which results are one of their node's operands with a part changed. If nothing else needs that operand, the planner
// gives the result its memory, and the node costs only the part.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// For each output, that operand. A scatter has one, and so has a loop or a branch that scatters into one of its own.
// Empty if no output has.
using WrittenOperands = std::vector<std::optional<std::size_t>>;
WrittenOperands written_operands(const Node& node);

// The versions that `value` went through, latest first, with the one that no write made at the end. Reshapes may lie
// between them.
Vars versions_of(const Var& value);

}  // namespace tenon
