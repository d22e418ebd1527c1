// Runs a FusedRows body as a program of its own on one block of rows at a time, in the worker's scratch.
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/tuning.hpp"
#include "core/strided_copy.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/plan/arena.hpp"
#include "runtime/plan/program.hpp"

namespace tenon::cpu {
namespace {

constexpr std::int64_t block_elements = tuning::routines::row_block_elements;

// The plan for blocks of one shape.
struct BlockProgram {
  // A result whose block is not contiguous is made in scratch, then copied.
  struct Staged {
    std::size_t operand;
    std::int64_t offset;
    StridedCopy copy;
  };

  BlockProgram(const FusedRows& op, const KernelRequest& request, const Extents& block, Execution execution) {
    const Body body = bind_extents(op.body, FusedRows::bindings_for(block));
    program = plan_program(body, request.strides, backend(execution));
    Arena scratch;
    scratch.take(static_cast<std::int64_t>((body.parameters.size() + body.results.size()) * sizeof(std::byte*)));
    for (std::size_t i = 0; i < body.results.size(); ++i) {
      const DType dtype = body.results[i].dtype();
      const Extents shape = extents_of(body.results[i].shape()), strides = dense_strides(request.result_shape(i));
      if (is_dense(shape, strides)) continue;
      staged.push_back({body.parameters.size() + i,
                        scratch.take(count_of(shape) * size_of(dtype)),
                        {shape, strides, dense_strides(shape), dtype}});
    }
    workspace = scratch.size();
  }

  Program program;
  std::vector<Staged> staged;
  std::int64_t workspace = 0;  // Its offset in scratch, which starts with the table of operands.
};

class RowRunner {
 public:
  RowRunner(const FusedRows& op, const KernelRequest& request, Execution execution) : block_(op.extents) {
    choose_block(op, request);
    Extents counts(block_.size());
    std::ranges::transform(op.extents, block_, counts.begin(), ceil_div);
    blocks_ = count_of(counts);
    blocks_along_cut_ = counts[cut_];

    const Types types = joined(types_of(request.node.operands), request.node.types);
    std::vector<Extents> steps = request.strides;
    for (const Type& type : request.node.types) steps.push_back(dense_strides(extents_of(type.shape)));
    for (std::size_t i = 0; i < steps.size(); ++i)
      for (std::size_t axis = 0; axis < block_.size(); ++axis) steps[i][axis] *= block_[axis] * size_of(types[i].dtype);
    corners_ = Walk(counts, steps, 1);

    programs_.emplace_back(op, request, block_, execution);
    if (const std::int64_t rest = op.extents[cut_] % block_[cut_]; rest > 0)
      programs_.emplace_back(op, request, with_item(block_, static_cast<int>(cut_), rest), execution);
  }

  const Program& whole_block() const { return programs_.front().program; }

  std::int64_t worker_scratch_bytes() const {
    return std::max(programs_.front().workspace + programs_.front().program.bytes_for(1),
                    programs_.back().workspace + programs_.back().program.bytes_for(1));
  }

  void run(const Launch& launch) const {
    parallel_ranges(launch.workers, blocks_, block_cost_ * std::ssize(programs_[0].program.steps),
                    [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
                      for (std::int64_t block = first; block < last; ++block) run_block(launch, block, scratch);
                    });
  }

 private:
  // Outer axes shrink to 1 until one, the cut, need only be shortened.
  void choose_block(const FusedRows& op, const KernelRequest& request) {
    std::int64_t row = 1;
    for (const Var& operand : request.node.operands)
      row = std::max(row, count_of(extents_of(operand.shape())) / count_of(op.extents));
    for (std::size_t axis = 0; axis < block_.size() && row * count_of(block_) > block_elements; ++axis) {
      if (block_[axis] == 1) continue;
      const std::int64_t slice = row * count_of(block_) / block_[axis],
                         least = axis + 1 == block_.size() ? FusedRows::least_adjacent_rows : 1;
      cut_ = axis;
      block_[axis] = std::min(block_[axis], std::max(block_elements / slice / least, std::int64_t{1}) * least);
    }
    block_cost_ = row * count_of(block_) / 2;
  }

  void run_block(const Launch& launch, std::int64_t block, std::byte* scratch) const {
    const BlockProgram& plan =
        block % blocks_along_cut_ == blocks_along_cut_ - 1 ? programs_.back() : programs_.front();
    const auto corner = [&](std::size_t i) {
      return launch.operands[i] + corners_.offset(i, block, corners_.extents.size());
    };
    auto** externals = reinterpret_cast<std::byte**>(scratch);
    for (std::size_t i = 0; i < corners_.strides.size(); ++i) externals[i] = corner(i);
    for (const BlockProgram::Staged& result : plan.staged) externals[result.operand] = scratch + result.offset;
    plan.program.run(externals, scratch + plan.workspace, 1);
    for (const BlockProgram::Staged& result : plan.staged)
      result.copy.run(corner(result.operand), scratch + result.offset);
  }

  Extents block_;
  std::size_t cut_ = 0;
  std::int64_t blocks_ = 1, blocks_along_cut_ = 1, block_cost_ = 1;
  Walk corners_{{}, {}, 0};  // In bytes.
  std::vector<BlockProgram> programs_;
};

}  // namespace

Kernel fused_rows_kernel(const KernelRequest& request, Execution execution) {
  const auto runner = std::make_shared<const RowRunner>(*request.node.op->as<FusedRows>(), request, execution);
  return {.run = [runner](const Launch& launch) { runner->run(launch); },
          .worker_scratch_bytes = runner->worker_scratch_bytes(),
          .programs = {{runner, &runner->whole_block()}}};
}

}  // namespace tenon::cpu
