// From nodes to the kernel IR. The arrays of each routine are the node's operands, then its results, which are dense.
#pragma once

#include "graph/node.hpp"
#include "runtime/kernel/ir.hpp"

namespace tenon::ir {

// Elementwise work on a grid, with the strides of the body's parameters and then its results. A result may take the
// memory of the parameter that `overwrites` gives. Extents and outer strides become parameters.
Instance lower_elementwise(const Body& body, const Extents& grid, const std::vector<Extents>& strides,
                           const std::vector<std::optional<std::size_t>>& overwrites);

// The same for an elementwise op or a Fused node, on a grid of at least two axes, and as few as its strides allow.
Instance lower_elementwise(const Node& node, const std::vector<Extents>& operand_strides,
                           const std::vector<std::optional<std::size_t>>& overwrites);

// A FusedLanes node, on a grid of its lanes. Nothing if an op in it cannot be unrolled.
std::optional<Instance> lower_lanes(const Node& node, const std::vector<Extents>& operand_strides);

// A whole loop, with the branches and loops inside it, as one routine without a grid. Nothing if an op cannot be
// unrolled, or if that costs more than the kernels that it would replace, which each cost `work_per_kernel` to start.
std::optional<Instance> lower_small_loop(const Node& node, const std::vector<Extents>& operand_strides,
                                         std::int64_t work_per_kernel);

}  // namespace tenon::ir
