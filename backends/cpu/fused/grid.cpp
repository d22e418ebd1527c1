#include "backends/cpu/fused/grid.hpp"

#include "backends/cpu/interpreter/vector_loops.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/tuning.hpp"

namespace tenon::cpu {

Box box_in(const Extents& grid, std::int64_t matrix, Range rows, Range columns) {
  Box box;
  std::size_t axis = grid.size() - 1;
  box[axis] = columns;
  if (axis > 0) box[--axis] = rows;
  for (; axis-- > 0; matrix /= grid[axis]) box[axis] = {matrix % grid[axis], 1};
  return box;
}

namespace {

Kernel grid_kernel(Executable executable, Extents extents, std::int64_t point_cost) {
  // Threads take runs of blocks: stretches of a long row, or groups of short ones. Costly points make smaller blocks.
  const std::int64_t rows = extents.size() > 1 ? extents.rbegin()[1] : 1, columns = extents.back();
  const std::int64_t size =
      std::min(tuning::routines::block_elements, round_up(ceil_div(tuning::elements_per_task, point_cost), unit));
  const std::int64_t block_columns = std::min(columns, size);
  const std::int64_t most_rows = columns * unit < size ? size / columns / unit * unit : size / block_columns;
  // A small grid is halved, as the products before and after it are, so each half stays with one thread.
  const bool is_halved = rows <= 2 * most_rows && rows * columns * point_cost >= 2 * elements_per_team_task;
  const std::int64_t block_rows = is_halved ? ceil_div(rows, 2) : std::min(rows, most_rows);
  const std::int64_t down = ceil_div(rows, block_rows), across = ceil_div(columns, block_columns);
  const std::int64_t blocks = count_of(extents) / (rows * columns) * down * across;
  Kernel kernel{.run = {}, .worker_scratch_bytes = executable.scratch_bytes(), .code = executable.instance()};
  kernel.run = [=, code = std::move(executable), grid = std::move(extents)](const Launch& launch) {
    const auto run_blocks = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t i = first; i < last; ++i) {
        const std::int64_t row = i / across % down * block_rows, column = i % across * block_columns;
        const Box box = box_in(grid, i / across / down, {row, std::min(block_rows, rows - row)},
                               {column, std::min(block_columns, columns - column)});
        code.run(launch.operands, box.data(), scratch);
      }
    };
    if (blocks > 1) return parallel_ranges(launch.workers, blocks, block_rows * block_columns * point_cost, run_blocks);
    code.run(launch.operands, box_in(grid, 0, {0, rows}, {0, columns}).data(), launch.workers.scratch);
  };
  return kernel;
}

}  // namespace

std::int64_t point_cost_of(const ir::Routine& routine) {
  return 1 + ir::cost_of(routine) / tuning::routines::instructions_per_cost;
}

KernelMaker grid_maker(ir::Instance instance, Execution execution) {
  const Shape grid = instance.grid();
  const std::int64_t point_cost = point_cost_of(instance.routine);
  return [=, code = Executable(std::move(instance), execution)](Sizes sizes) {
    return grid_kernel(code.at(sizes), extents_at(grid, sizes), point_cost);
  };
}

}  // namespace tenon::cpu
