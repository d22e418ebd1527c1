// Runs a FusedRows body as a program of its own on one block of rows at a time, in the worker's scratch.
//
// A block has one position on each axis before the cut, some along the cut, and all of each axis after it. How many
// along the cut is one more size, so the whole blocks and the last, shorter one have a blueprint in common.
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/tuning.hpp"
#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/plan/program.hpp"

namespace tenon::cpu {
namespace {

constexpr std::int64_t block_elements = tuning::routines::row_block_elements;

// How many positions along the cut fill a block, if each has `slice` elements.
std::int64_t length_along_cut(std::int64_t slice, std::int64_t extent, bool is_last_axis) {
  if (slice * extent <= block_elements) return extent;
  const std::int64_t least = is_last_axis ? FusedRows::least_adjacent_rows : 1;
  return std::min(extent, std::max(block_elements / slice / least, std::int64_t{1}) * least);
}

// What the kernel knows for a whole class of sizes.
class RowsPlan {
 public:
  RowsPlan(const PlannedNode& planned, Execution execution)
      : node(planned.node),
        extents(node->op->as<FusedRows>()->extents),
        strides(planned.strides),
        backend_(backend(execution)) {
    for (const Type& type : node->types) strides.push_back(View::dense(type.shape).strides);
    for (const Type& type : joined(types_of(node->operands), node->types)) element_bytes.push_back(size_of(type.dtype));
    choose_cut();
    if (has_only_numbers(planned)) return;
    const std::int64_t typical = length_along_cut(estimate(slice), estimate(extents[cut]), cut + 1 == extents.size());
    // No block is longer than this range allows, and its middle is near the typical length.
    for_any_length_ = for_length(size_in({1, std::max(typical * typical, block_elements)}, block_length_place, "rows"));
  }

  // Numbers make better kernels, where all calls have the same.
  std::shared_ptr<const Blueprint> for_blocks_of(std::int64_t length) const {
    return for_any_length_ ? for_any_length_ : for_length(length);
  }

  NodePtr node;
  Shape extents;
  std::vector<Shape> strides;  // Of each operand, then of each result.
  Extents element_bytes;       // Likewise.
  std::size_t cut = 0;
  Dim slice = 1;  // The elements of the largest operand at one position along the cut.

 private:
  // Outer axes shrink to 1 until one, the cut, need only be shortened.
  void choose_cut() {
    Shape block = extents;
    for (const Var& operand : node->operands)
      if (element_count(operand.shape()) > element_count(block)) block = operand.shape();
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      if (extents[axis] == 1) continue;
      cut = axis;
      block[axis] = 1;
      slice = product_of(block);
      if (estimate(slice) <= block_elements) return;
    }
  }

  std::shared_ptr<const Blueprint> for_length(const Dim& length) const {
    Shape block = extents;
    std::fill_n(block.begin(), cut, 1);
    block[cut] = length;
    return plan_body(node->op->as<FusedRows>()->body_for(block), strides, backend_);
  }

  const Backend& backend_;
  std::shared_ptr<const Blueprint> for_any_length_;
};

class RowRunner {
 public:
  RowRunner(const RowsPlan& plan, Sizes sizes)
      : counts_(extents_at(plan.extents, sizes)),
        table_bytes_(round_up(std::ssize(plan.strides) * std::int64_t{sizeof(std::byte*)}, buffer_alignment)) {
    const std::int64_t extent = counts_[plan.cut], slice = extent_at(plan.slice, sizes);
    const std::int64_t length = length_along_cut(slice, extent, plan.cut + 1 == counts_.size());
    counts_.resize(plan.cut + 1);
    counts_.back() = ceil_div(extent, length);
    blocks_ = count_of(counts_);
    block_cost_ = slice * length / 2;

    steps_.reserve(plan.strides.size() * counts_.size());
    for (std::size_t i = 0; i < plan.strides.size(); ++i) {
      for (std::size_t axis = 0; axis < counts_.size(); ++axis)
        steps_.push_back(extent_at(plan.strides[i][axis], sizes) * plan.element_bytes[i]);
      steps_.back() *= length;
    }

    Extents of_block(sizes.begin(), sizes.end());
    programs_.reserve(2);
    for (const std::int64_t rows : {length, extent % length})
      if (rows > 0) {
        if (!sizes.empty()) of_block[block_length_place] = rows;
        programs_.emplace_back(plan.for_blocks_of(rows), of_block);
      }
  }

  const Program& whole_block() const { return programs_.front(); }

  std::int64_t worker_scratch_bytes() const {
    return table_bytes_ + std::max(programs_.front().bytes_for(1), programs_.back().bytes_for(1));
  }

  void run(const Launch& launch) const {
    parallel_ranges(launch.workers, blocks_, block_cost_ * std::ssize(programs_[0].steps),
                    [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
                      for (std::int64_t block = first; block < last; ++block) run_block(launch, block, scratch);
                    });
  }

 private:
  void run_block(const Launch& launch, std::int64_t block, std::byte* scratch) const {
    const std::size_t axes = counts_.size(), arrays = steps_.size() / axes;
    std::array<std::int64_t, max_rank> place;
    for (std::size_t axis = axes; axis-- > 0; block /= counts_[axis]) place[axis] = block % counts_[axis];
    auto** corners = reinterpret_cast<std::byte**>(scratch);
    for (std::size_t i = 0; i < arrays; ++i) {
      corners[i] = launch.operands[i];
      for (std::size_t axis = 0; axis < axes; ++axis) corners[i] += place[axis] * steps_[i * axes + axis];
    }
    const Program& program = place[axes - 1] == counts_.back() - 1 ? programs_.back() : programs_.front();
    program.run(corners, scratch + table_bytes_, 1);
  }

  Extents counts_;            // Of blocks, along each axis up to the cut.
  Extents steps_;             // In bytes, from block to block along each of those, for one array after another.
  std::int64_t table_bytes_;  // Scratch starts with the block's table of arrays.
  std::int64_t blocks_ = 1, block_cost_ = 1;
  std::vector<Program> programs_;
};

}  // namespace

KernelMaker fused_rows_maker(const PlannedNode& planned, Execution execution) {
  return [plan = std::make_shared<const RowsPlan>(planned, execution)](Sizes sizes) -> Kernel {
    const auto runner = std::make_shared<const RowRunner>(*plan, sizes);
    return {.run = [runner](const Launch& launch) { runner->run(launch); },
            .worker_scratch_bytes = runner->worker_scratch_bytes(),
            .programs = {{runner, &runner->whole_block()}}};
  };
}

}  // namespace tenon::cpu
