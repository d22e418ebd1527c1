// Runs a FusedBlocks body as a program of its own on one block at a time, in the worker's scratch.
//
// A task is one block along the axes that every total has, and one slice of the blocks along the others. So no two
// tasks add to the same place, and the order of every sum follows from the node alone.
//
// The length of a block along a ragged axis and along the window are sizes, so all blocks have one blueprint. There is
// a program for each length that can occur. Windows are rounded up to a few widths to keep those few.
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/strided_copy.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/plan/program.hpp"

namespace tenon::cpu {
namespace {

constexpr std::size_t first_size_place = block_length_place + 1;
constexpr std::size_t window_place = first_size_place + FusedBlocks::most_ragged_axes;

// Windows start at a multiple of this, and each width is at least this much, and an eighth, more than the one before.
constexpr std::int64_t window_unit = 64;

// Up to `most`, and typically `typical`: a size is estimated by the geometric middle of its range.
Dim size_around(std::int64_t typical, std::int64_t most, std::size_t place) {
  return size_in({1, std::max(typical * typical, most)}, place, "block");
}

// An operand or a result of the node, as blocks see it.
struct BlockArray {
  Type type;       // In a block.
  Shape strides;   // In the whole.
  Shape steps;     // In bytes, for one position along each cut axis, and last along the window.
  Dim slice_step;  // In bytes, for a total.
  // It is a total, and a block of it is not contiguous. So that is copied to scratch, and back.
  bool is_staged = false;
};

// What the kernel knows for a whole class of sizes.
struct BlocksPlan {
  BlocksPlan(const PlannedNode& planned, Execution execution)
      : node(planned.node), op(*node->op->as<FusedBlocks>()), totals(static_cast<std::size_t>(op.totals)) {
    const Body body = op.body_for(
        block_shape(), op.window != 0 ? size_around(estimate(op.window), most_of(op.window), window_place) : 0);
    inputs = body.parameters.size() - totals;
    std::vector<Shape> strides;
    for (std::size_t i = 0; i < inputs; ++i) {
      add_array(op.body.parameters[i], body.parameters[i], planned.strides[i]);
      strides.push_back(planned.strides[i]);
    }
    Updated updated;
    const std::size_t plain = body.results.size() - totals;
    for (const std::size_t i : in_order_of_externals(plain)) {
      const Shape whole = part_of(node->types[i].shape, i < plain ? 0 : 1);
      BlockArray& array = add_array(op.body.results[i], body.results[i], View::dense(whole).strides);
      if (i < plain) {
        strides.push_back(array.strides);
        continue;
      }
      array.is_staged = !View{0, array.strides}.is_dense(array.type.shape);
      array.slice_step = product_of(whole) * size_of(array.type.dtype);
      updated.parameters.push_back(strides.size());
      strides.push_back(View::dense(array.type.shape).strides);
      first_totals.push_back(planned.strides[updated.parameters.back()]);
    }
    for (std::size_t axis = 0; axis < op.extents.size(); ++axis) {
      const auto lacks_it = [&](const BlockArray& total) { return total.steps[axis] == 0; };
      is_summed.push_back(std::ranges::any_of(std::span(arrays).subspan(inputs, totals), lacks_it));
    }
    blueprint = plan_body(body, strides, backend(execution), updated);
  }

  NodePtr node;
  const FusedBlocks& op;
  std::size_t totals, inputs = 0;
  std::vector<BlockArray> arrays;      // The inputs, the totals, and the other results: the program's externals.
  std::vector<std::size_t> in_launch;  // The place of each among the kernel's operands.
  std::vector<Shape> first_totals;     // The strides of the operands that the totals start from.
  std::vector<std::size_t> ragged_axes;
  std::vector<bool> is_summed;  // For each axis, whether some total lacks it.
  std::shared_ptr<const Blueprint> blueprint;

 private:
  // Numbers make better kernels, where all blocks have the same.
  Shape block_shape() {
    Shape block;
    for (std::size_t axis = 0; axis < op.extents.size(); ++axis) {
      const std::int64_t length = op.lengths[axis];
      const bool is_even = length == 1 || op.extents[axis].known().value_or(1) % length == 0;
      block.push_back(is_even ? Dim(length) : size_around(length, length, first_size_place + ragged_axes.size()));
      if (!is_even) ragged_axes.push_back(axis);
    }
    return block;
  }

  std::vector<std::size_t> in_order_of_externals(std::size_t plain) {
    std::vector<std::size_t> results;
    for (std::size_t i = 0; i < inputs; ++i) in_launch.push_back(i);
    for (std::size_t i = 0; i < plain + totals; ++i) {
      results.push_back((plain + i) % (plain + totals));
      in_launch.push_back(node->operands.size() + results.back());
    }
    return results;
  }

  BlockArray& add_array(const Var& named, const Var& in_block, const Shape& strides) {
    BlockArray array{type_of(in_block), strides, Shape(op.extents.size() + 1, 0), 0};
    for (std::size_t axis = 0; axis < array.steps.size(); ++axis) {
      const std::string name =
          axis < op.extents.size() ? FusedBlocks::name_of_axis(axis) : FusedBlocks::name_of_window();
      for (std::size_t own = 0; own < strides.size(); ++own)
        if (names_in(named.shape()[own]).contains(name))
          array.steps[axis] = substitute(named.shape()[own], {{name, 1}}) * strides[own] * size_of(named.dtype());
    }
    return arrays.emplace_back(std::move(array));
  }
};

// For blocks of one shape.
struct BlockProgram {
  struct Staged {
    std::size_t array;
    std::int64_t offset;
    StridedCopy in, out;
  };

  BlockProgram(const BlocksPlan& plan, Sizes sizes)
      : program(plan.blueprint, sizes),
        workspace(round_up(std::ssize(plan.arrays) * std::int64_t{sizeof(std::byte*)}, buffer_alignment)) {
    for (std::size_t i = 0; i < plan.arrays.size(); ++i) {
      const BlockArray& array = plan.arrays[i];
      if (!array.is_staged) continue;
      const Extents shape = extents_at(array.type.shape, sizes), strides = extents_at(array.strides, sizes);
      staged.push_back({i, workspace, StridedCopy(shape, dense_strides(shape), strides, array.type.dtype),
                        StridedCopy(shape, strides, dense_strides(shape), array.type.dtype)});
      workspace += round_up(count_of(shape) * size_of(array.type.dtype), buffer_alignment);
    }
  }

  Program program;
  std::vector<Staged> staged;
  std::int64_t workspace;  // Its offset in scratch, which starts with the table of arrays.
};

class BlockRunner {
 public:
  BlockRunner(std::shared_ptr<const BlocksPlan> of_class, Sizes sizes)
      : plan_(std::move(of_class)),
        extents_(extents_at(plan_->op.extents, sizes)),
        window_(extent_at(plan_->op.window, sizes)) {
    const BlocksPlan& plan = *plan_;
    for (std::size_t axis = 0; axis < extents_.size(); ++axis)
      (plan.is_summed[axis] ? summed_blocks_ : separate_blocks_) *= blocks_along(axis);
    for (const BlockArray& array : plan.arrays) {
      for (const Dim& step : array.steps) steps_.push_back(extent_at(step, sizes));
      steps_.push_back(extent_at(array.slice_step, sizes));
    }
    for (std::size_t i = 0; i < plan.totals; ++i) {
      const Var& start = plan.node->operands[plan.inputs + i];
      const Extents shape = extents_at(start.shape(), sizes);
      starts_.push_back(
          copy_kernel(shape, dense_strides(shape), extents_at(plan.first_totals[i], sizes), start.dtype()));
    }
    for (std::int64_t width = window_unit; width < window_; width = round_up(width + width / 8, window_unit))
      widths_.push_back(width);
    widths_.push_back(window_);
    add_programs(sizes);
  }

  const Program& whole_block() const { return programs_[widths_.size() - 1].program; }

  std::int64_t worker_scratch_bytes() const {
    std::int64_t bytes = 0;
    for (const BlockProgram& block : programs_) bytes = std::max(bytes, block.workspace + block.program.bytes_for(1));
    return bytes;
  }

  void run(const Launch& launch) const {
    for (std::size_t i = 0; i < starts_.size(); ++i) {
      const std::array operands{launch.operands[plan_->inputs + i],
                                launch.operands[plan_->in_launch[plan_->inputs + i]]};
      starts_[i].run({operands.data(), nullptr, launch.workers});
    }
    const std::int64_t slices = plan_->op.slices;
    const auto run_tasks = [&](std::int64_t first, std::int64_t last, std::byte* scratch) {
      for (std::int64_t task = first; task < last; ++task)
        // Dealing the blocks out in turn evens the shares where windows grow.
        for (std::int64_t block = task % slices; block < summed_blocks_; block += slices)
          run_block(launch, place_of(task / slices, block, task % slices), scratch);
    };
    parallel_ranges(launch.workers, separate_blocks_ * slices, elements_per_task, run_tasks);
  }

 private:
  // The block's first position on each cut axis and on the window, and then its slice.
  using Place = std::array<std::int64_t, max_rank + 2>;

  std::int64_t blocks_along(std::size_t axis) const { return ceil_div(extents_[axis], plan_->op.lengths[axis]); }
  std::int64_t length_at(const Place& place, std::size_t axis) const {
    return std::min(plan_->op.lengths[axis], extents_[axis] - place[axis]);
  }

  // One for each width, for each choice of the ragged axes on which the block is the last.
  void add_programs(Sizes sizes) {
    const std::vector<std::size_t>& ragged = plan_->ragged_axes;
    Extents of_block(sizes.begin(), sizes.end());
    of_block.resize(std::max(of_block.size(), window_place + 1));
    programs_.reserve(widths_.size() << ragged.size());
    for (std::size_t last_on = 0; last_on < std::size_t{1} << ragged.size(); ++last_on) {
      for (std::size_t i = 0; i < ragged.size(); ++i) {
        const std::int64_t length = plan_->op.lengths[ragged[i]], extent = extents_[ragged[i]];
        of_block[first_size_place + i] = (last_on >> i) % 2 == 1 ? (extent - 1) % length + 1 : std::min(length, extent);
      }
      for (const std::int64_t width : widths_) {
        of_block[window_place] = width;
        programs_.emplace_back(*plan_, of_block);
      }
    }
  }

  Place place_of(std::int64_t separate, std::int64_t summed, std::int64_t slice) const {
    Place place{};
    for (std::size_t axis = extents_.size(); axis-- > 0;) {
      std::int64_t& index = plan_->is_summed[axis] ? summed : separate;
      place[axis] = index % blocks_along(axis) * plan_->op.lengths[axis];
      index /= blocks_along(axis);
    }
    place[extents_.size() + 1] = slice;
    return place;
  }

  std::byte* corner(const Launch& launch, std::size_t array, const Place& place) const {
    const std::size_t count = extents_.size() + 2;
    std::byte* first = launch.operands[plan_->in_launch[array]];
    for (std::size_t i = 0; i < count; ++i) first += place[i] * steps_[array * count + i];
    return first;
  }

  // Moves the place to the window's start, and gives the index of its width.
  std::size_t open_window(const Launch& launch, Place& place) const {
    std::int64_t rows = 1, first = window_ - 1, last = 0;
    for (std::size_t axis = 0; axis < extents_.size(); ++axis) rows *= length_at(place, axis);
    for (std::int64_t row = 0; row < rows; ++row) {
      Place of_row = place;
      std::int64_t rest = row;
      for (std::size_t axis = 0; axis < extents_.size(); rest /= length_at(place, axis++))
        of_row[axis] += rest % length_at(place, axis);
      first = std::min(first, *reinterpret_cast<const std::int64_t*>(corner(launch, 0, of_row)));
      last = std::max(last, *reinterpret_cast<const std::int64_t*>(corner(launch, 1, of_row)));
    }
    first -= first % window_unit;
    const auto width = std::ranges::lower_bound(widths_, last + 1 - first);
    place[extents_.size()] = std::min(first, window_ - *width);
    return static_cast<std::size_t>(width - widths_.begin());
  }

  void run_block(const Launch& launch, Place place, std::byte* scratch) const {
    std::size_t last_on = 0;
    for (std::size_t i = 0; i < plan_->ragged_axes.size(); ++i)
      if (const std::size_t axis = plan_->ragged_axes[i]; place[axis] + plan_->op.lengths[axis] >= extents_[axis])
        last_on += std::size_t{1} << i;
    const BlockProgram& block = programs_[last_on * widths_.size() + (window_ > 0 ? open_window(launch, place) : 0)];

    auto** externals = reinterpret_cast<std::byte**>(scratch);
    for (std::size_t i = 0; i < plan_->arrays.size(); ++i) externals[i] = corner(launch, i, place);
    for (const auto& [array, offset, in, out] : block.staged) {
      in.run(scratch + offset, externals[array]);
      externals[array] = scratch + offset;
    }
    block.program.run(externals, scratch + block.workspace, 1);
    for (const auto& [array, offset, in, out] : block.staged) out.run(corner(launch, array, place), scratch + offset);
  }

  std::shared_ptr<const BlocksPlan> plan_;
  Extents extents_;
  std::int64_t window_, separate_blocks_ = 1, summed_blocks_ = 1;
  Extents steps_;  // For one array after another: a step in bytes for each entry of a Place.
  Extents widths_;
  std::vector<Kernel> starts_;
  std::vector<BlockProgram> programs_;
};

}  // namespace

KernelMaker fused_blocks_maker(const PlannedNode& planned, Execution execution) {
  return [plan = std::make_shared<const BlocksPlan>(planned, execution)](Sizes sizes) -> Kernel {
    const auto runner = std::make_shared<const BlockRunner>(plan, sizes);
    return {.run = [runner](const Launch& launch) { runner->run(launch); },
            .worker_scratch_bytes = runner->worker_scratch_bytes(),
            .programs = {{runner, &runner->whole_block()}}};
  };
}

}  // namespace tenon::cpu
