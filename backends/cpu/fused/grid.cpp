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

Kernel grid_kernel(ir::Instance instance, Execution execution) {
  const auto code = std::make_shared<const Executable>(std::move(instance), execution);
  const Extents grid = code->instance()->grid_extents();
  const std::int64_t point_cost = 1 + ir::cost_of(code->instance()->routine) / tuning::routines::instructions_per_cost;

  // Threads take runs of blocks: stretches of a long row, or groups of short ones. Costly points make smaller blocks.
  const std::int64_t rows = grid.size() > 1 ? grid.rbegin()[1] : 1, columns = grid.back();
  const std::int64_t size =
      std::min(tuning::routines::block_elements, round_up(ceil_div(tuning::elements_per_task, point_cost), unit));
  const std::int64_t block_columns = std::min(columns, size);
  const std::int64_t block_rows =
      std::min(rows, columns * unit < size ? size / columns / unit * unit : size / block_columns);
  const std::int64_t down = ceil_div(rows, block_rows), across = ceil_div(columns, block_columns);
  const std::int64_t blocks = count_of(grid) / (rows * columns) * down * across;
  const auto run = [=](const Launch& launch) {
    const auto run_blocks = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t i = first; i < last; ++i) {
        const std::int64_t row = i / across % down * block_rows, column = i % across * block_columns;
        const Box box = box_in(grid, i / across / down, {row, std::min(block_rows, rows - row)},
                               {column, std::min(block_columns, columns - column)});
        code->run(launch.operands, box.data(), scratch);
      }
    };
    if (blocks > 1) return parallel_ranges(launch.workers, blocks, block_rows * block_columns * point_cost, run_blocks);
    code->run(launch.operands, box_in(grid, 0, {0, rows}, {0, columns}).data(), launch.workers.scratch);
  };
  return {.run = run, .worker_scratch_bytes = code->scratch_bytes(), .code = code->instance()};
}

}  // namespace tenon::cpu
