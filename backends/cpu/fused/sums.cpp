// Runs a FusedSums node as elementwise work that reads each sum and writes it back, on one thread.
//
// The folded axis becomes two axes of the grid: which fold, and where in it. The sums have a stride of 0 along the
// first. A routine keeps no order on its last two axes, so at least two more come after that one.
#include <cstring>

#include "backends/cpu/fused/grid.hpp"
#include "backends/cpu/kernels.hpp"
#include "ops/build.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/kernel/lower.hpp"

namespace tenon::cpu {
namespace {

// The body, with a parameter for each sum so far.
Body accumulating(const FusedSums& op) {
  Body body = op.body;
  for (Var& terms : std::span(body.results).last(static_cast<std::size_t>(op.sums)))
    terms = terms + body.parameters.emplace_back(placeholder(type_of(terms)));
  return body;
}

struct FoldedGrid {
  FoldedGrid(const PlannedNode& planned, const FusedSums& op) {
    const std::size_t outputs = op.body.results.size(), plain = outputs - static_cast<std::size_t>(op.sums);
    std::vector<Shape> whole = planned.strides;
    for (std::size_t i = 0; i < planned.strides.size(); ++i) in_launch.push_back(i);
    const auto add_output = [&](std::size_t i) {
      whole.push_back(planned.strides_of_output(i));
      in_launch.push_back(planned.strides.size() + i);
    };
    for (std::size_t sum = plain; sum < outputs; ++sum) add_output(sum);
    for (std::size_t output = 0; output < outputs; ++output) add_output(output);

    const auto axis = static_cast<std::size_t>(op.axis);
    std::vector<Shape> before, after;
    for (const Shape& own : whole) {
      before.push_back(part_of(own, 0, axis));
      after.push_back(part_of(own, axis));
    }
    const MergedAxes outer(part_of(op.shape(), 0, axis), before, 0);
    const MergedAxes inner(with_item(part_of(op.shape(), axis), 0, op.width), after, 2);
    const Dim folds = floor_quotient(op.shape()[axis] + (op.width - 1), op.width);
    extents = joined(joined(outer.extents, {folds}), inner.extents);
    for (std::size_t i = 0; i < whole.size(); ++i) {
      const bool is_sum = in_launch[i] >= planned.strides.size() + plain;
      strides.push_back(joined(joined(outer.strides[i], {is_sum ? 0 : whole[i][axis] * op.width}), inner.strides[i]));
    }
    axis_of_folds = outer.extents.size();
    // Merging pads with a leading 1. A width of 1 has no axis of its own, but then no fold is ever partial.
    axis_in_fold = axis_of_folds + (inner.extents[0] == 1 ? 2 : 1);
  }

  Shape extents;
  // Of each array: the operands, the sums as they are read, and all the outputs.
  std::vector<Shape> strides;
  std::vector<std::size_t> in_launch;
  std::size_t axis_of_folds, axis_in_fold;  // The axes after the second may have merged with it.
};

// The whole folds, and then the part of one that is left.
std::vector<std::vector<Range>> boxes_for(const FoldedGrid& grid, const FusedSums& op, Sizes sizes) {
  const std::int64_t length = extent_at(at(op.shape(), op.axis), sizes);
  const std::int64_t whole_folds = length / op.width, left = length % op.width;
  std::vector<Range> box;
  for (const Dim& extent : grid.extents) box.push_back({0, extent_at(extent, sizes)});
  std::vector<std::vector<Range>> boxes;
  if (whole_folds > 0) boxes.emplace_back(box)[grid.axis_of_folds] = {0, whole_folds};
  box[grid.axis_of_folds] = {whole_folds, 1};
  box[grid.axis_in_fold].count = box[grid.axis_in_fold].count / op.width * left;
  if (left > 0) boxes.push_back(box);
  return boxes;
}

}  // namespace

KernelMaker fused_sums_maker(const PlannedNode& planned, Execution execution) {
  const FusedSums& op = *planned.node->op->as<FusedSums>();
  const FoldedGrid grid(planned, op);
  const std::size_t operands = planned.strides.size(), sums = static_cast<std::size_t>(op.sums);
  std::vector<std::optional<std::size_t>> overwrites = planned.overwrites;
  for (std::size_t i = 0; i < sums; ++i) overwrites[overwrites.size() - sums + i] = operands + i;
  const Executable routine(ir::lower_elementwise(accumulating(op), grid.extents, grid.strides, overwrites), execution);
  const auto table_bytes = round_up(std::ssize(grid.in_launch) * std::int64_t{sizeof(std::byte*)}, buffer_alignment);

  return [=, node = planned.node](Sizes sizes) {
    Extents sum_bytes;
    for (const Type& sum : std::span(node->types).last(sums))
      sum_bytes.push_back(count_of(extents_at(sum.shape, sizes)) * size_of(sum.dtype));
    Executable sized = routine.at(sizes);
    Kernel kernel{.run = {}, .worker_scratch_bytes = table_bytes + sized.scratch_bytes(), .code = routine.instance()};
    kernel.run = [table_bytes, operands, sum_bytes, in_launch = grid.in_launch, code = std::move(sized),
                  boxes = boxes_for(grid, *node->op->as<FusedSums>(), sizes)](const Launch& launch) {
      auto** arrays = reinterpret_cast<std::byte**>(launch.workers.scratch);
      for (std::size_t i = 0; i < in_launch.size(); ++i) arrays[i] = launch.operands[in_launch[i]];
      for (std::size_t i = 0; i < sum_bytes.size(); ++i)
        std::memset(arrays[operands + i], 0, static_cast<std::size_t>(sum_bytes[i]));
      for (const std::vector<Range>& box : boxes) code.run(arrays, box.data(), launch.workers.scratch + table_bytes);
    };
    return kernel;
  };
}

}  // namespace tenon::cpu
