// The numbers of what depends on no input: the positions, masks and sparse factors that a pattern follows from.
#pragma once

#include "graph/node.hpp"

namespace tenon::sparsity {

// Whether a node's results are worked out when its operands are constants. Those that are not may be any numbers.
bool is_foldable(const Node& node);
// Empty if that fails, as it may on a side of a branch that never runs.
Tensors folded(const Node& node, const Tensors& operands);

// Whether it has elements, and all of them lie in one place.
bool is_one_number(const Tensor& tensor);
Tensor row_of(const Tensor& stack, std::size_t position);

}  // namespace tenon::sparsity
