// Shares the grid of a routine among threads.
#pragma once

#include "backends/cpu/executable.hpp"
#include "core/strides.hpp"

namespace tenon::cpu {

using Box = std::array<Range, max_rank>;

// A rectangle in one of the matrices that a grid's last two axes make. They are counted in row-major order.
Box box_in(const Extents& grid, std::int64_t matrix, Range rows, Range columns);

// What a routine costs at each point, in the units of elements_per_task.
std::int64_t point_cost_of(const ir::Routine& routine);

// The routine has a grid, and no checks.
KernelMaker grid_maker(ir::Instance instance, Execution execution);

}  // namespace tenon::cpu
