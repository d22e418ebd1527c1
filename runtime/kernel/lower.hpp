// From nodes to the kernel IR. The arrays of each routine are the node's operands, then its results.
// Sizes become parameters, so one routine serves their whole class.
#pragma once

#include "runtime/kernel/ir.hpp"
#include "runtime/plan/backend.hpp"

namespace tenon::ir {

// Elementwise work on a grid, with the strides of the body's parameters and then its results. A result may take the
// memory of the parameter that `overwrites` gives. Extents and outer strides become parameters even if they are
// numbers.
Instance lower_elementwise(const Body& body, const Shape& grid, const std::vector<Shape>& strides,
                           const std::vector<std::optional<std::size_t>>& overwrites);

// The same for an elementwise op or a Fused node, on a grid of at least two axes, and as few as its strides allow.
Instance lower_elementwise(const PlannedNode& planned);

// A FusedLanes node, on a grid of its lanes. Nothing if an op in it cannot be unrolled.
std::optional<Instance> lower_lanes(const PlannedNode& planned);

// A whole loop, with the branches and loops inside it, as one routine without a grid. Nothing if an op cannot be
// unrolled, or if that costs more than the kernels that it would replace, which each cost `work_per_kernel` to start.
std::optional<Instance> lower_small_loop(const PlannedNode& planned, std::int64_t work_per_kernel);

}  // namespace tenon::ir
