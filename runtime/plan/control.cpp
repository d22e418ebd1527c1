#include "runtime/plan/control.hpp"

#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"
#include "runtime/memory/journal.hpp"
#include "runtime/plan/in_place_body.hpp"
#include "runtime/plan/layout.hpp"
#include "runtime/plan/program.hpp"

namespace tenon {
namespace {

using BlueprintPtr = std::shared_ptr<const Blueprint>;

// A recorded loop is unrolled.
constexpr std::int64_t most_recorded_kernels = 16384;

// Hands out the start of a kernel's scratch. The workspaces of its bodies come after.
struct Scratch {
  std::int64_t take(std::int64_t bytes) { return std::exchange(size, size + round_up(bytes, buffer_alignment)); }
  std::int64_t take_table(std::size_t entries) { return take(static_cast<std::int64_t>(entries * sizeof(std::byte*))); }
  std::int64_t size = 0;
};

// Adds a body's needs to those of the kernel that runs it, at the given offsets in its scratch.
void add_body(Kernel& kernel, const std::shared_ptr<const Program>& program, std::int64_t offset = 0,
              std::int64_t device_offset = 0) {
  const Program& body = *kernel.programs.emplace_back(program);
  kernel.scratch_bytes = std::max(kernel.scratch_bytes, offset + body.workspace_bytes);
  kernel.device_scratch_bytes = std::max(kernel.device_scratch_bytes, device_offset + body.device_workspace_bytes);
  kernel.worker_scratch_bytes = std::max(kernel.worker_scratch_bytes, body.worker_scratch_bytes);
  kernel.inner_kernels += body.kernel_count;
  kernel.recordable = kernel.recordable && body.recordable_steps == body.steps.size();
}

// What a loop's kernel knows for a whole class of sizes.
struct LoopPlan {
  LoopPlan(const PlannedNode& planned, const Backend& device)
      : backend(device), loop(*planned.node->op->as<Loop>()), stops_early(uniform_value(loop.body.results[0]) != 1) {
    if (const Full* count = made_by<Full>(planned.node->operands[0])) steps = std::get<Dim>(count->value);
    WrittenOperands homes = written_operands(*planned.node);
    homes.resize(loop.body.results.size());
    std::vector<Shape> strides = part_of(planned.strides, 1);
    for (int i = 0; i < loop.carries; ++i) {
      const Var& carry = at(loop.body.parameters, i);
      at(strides, i) = View::dense(carry.shape()).strides;
      carry_bytes.push_back(bytes_of(carry));
      is_in_place.push_back(at(homes, i + 1).has_value());
      if (is_in_place.back()) at(homes, i + 1) = i;
    }
    for (int i = loop.carries; i < loop.carries + loop.sequences; ++i) {
      item_steps.push_back(at(strides, i)[0] * size_of(at(loop.body.parameters, i).dtype()));
      at(strides, i) = part_of(at(strides, i), 1);
    }
    for (std::size_t i = 1 + carry_bytes.size(); i < loop.body.results.size(); ++i) {
      row_bytes.push_back(bytes_of(loop.body.results[i]));
      clears.push_back(!planned.leaves_rows_of(i));
    }
    const std::size_t first = stops_early ? 0 : 1;
    body = plan_in_place({loop.body.parameters, part_of(loop.body.results, first)}, part_of(homes, first),
                         planned.journaled.empty() ? planned.journaled : part_of(planned.journaled, first), strides,
                         backend);
  }

  const Backend& backend;
  Loop loop;
  bool stops_early;
  std::optional<Dim> steps;  // If the plan knows.
  Shape carry_bytes, item_steps, row_bytes;
  std::vector<bool> is_in_place, clears;  // For each carry, and for each stacked output.
  BlueprintPtr body;
};

class LoopRunner {
 public:
  LoopRunner(std::shared_ptr<const LoopPlan> plan, Sizes sizes)
      : plan_(std::move(plan)),
        backend_(plan_->backend),
        parameters_(plan_->loop.body.parameters.size()),
        length_(extent_at(plan_->loop.length, sizes)),
        item_steps_(extents_at(plan_->item_steps, sizes)),
        row_bytes_(extents_at(plan_->row_bytes, sizes)),
        body_(std::make_shared<const Program>(plan_->body, sizes)) {
    if (const std::optional<Dim>& steps = plan_->steps) steps_ = extent_at(*steps, sizes);
    Scratch& values = backend_.is_gpu() ? device_scratch_ : scratch_;
    for (std::size_t i = 0; i < plan_->carry_bytes.size(); ++i) {
      const std::int64_t bytes = extent_at(plan_->carry_bytes[i], sizes);
      (plan_->is_in_place[i] ? written_ : swapped_)
          .push_back({i, bytes, values.take(plan_->is_in_place[i] ? 0 : bytes)});
    }
    flag_ = values.take(1);
    externals_ = scratch_.take_table(parameters_ + plan_->loop.body.results.size());
  }

  Kernel needs() const {
    Kernel kernel;
    kernel.recordable = backend_.is_gpu() && !plan_->stops_early && steps_ >= 0 && steps_ <= length_ &&
                        steps_ <= most_recorded_kernels / (body_->kernel_count + 1);
    add_body(kernel, body_, scratch_.size, device_scratch_.size);
    return kernel;
  }

  void run(const Launch& launch) const {
    const bool stops_early = plan_->stops_early, reverse = plan_->loop.reverse;
    const std::size_t carries = plan_->carry_bytes.size();
    const std::int64_t asked = steps_ ? *steps_ : backend_.read<std::int64_t>(launch.operands[0]),
                       steps = std::min(asked, length_);
    std::byte *const *x = launch.operands + 1, *const *y = x + parameters_;
    std::byte *const *last = y + 1, *const *stacked = last + carries;
    std::byte* values = backend_.is_gpu() ? launch.device_scratch : launch.scratch;
    auto** in = reinterpret_cast<std::byte**>(launch.scratch + externals_);
    std::byte **next = in + parameters_ + (stops_early ? 1 : 0), **rows = next + swapped_.size();
    std::copy_n(x, parameters_, in);
    in[parameters_] = values + flag_;
    const auto move_to_output = [&](const Carry& carry) {
      if (in[carry.index] != last[carry.index])
        backend_.copy(last[carry.index], in[carry.index], carry.bytes, Route::within);
      in[carry.index] = last[carry.index];
    };
    std::ranges::for_each(written_, move_to_output);

    std::int64_t done = 0;
    for (bool going = true; going && done < steps; ++done) {
      const std::int64_t position = reverse ? steps - 1 - done : done;
      // These swap between two buffers, in the order that leaves the last in the output.
      for (std::size_t i = 0; i < swapped_.size(); ++i)
        next[i] = (steps - done) % 2 == 1 ? last[swapped_[i].index] : values + swapped_[i].spare;
      for (std::size_t i = 0; i < item_steps_.size(); ++i) in[carries + i] = x[carries + i] + position * item_steps_[i];
      for (std::size_t i = 0; i < row_bytes_.size(); ++i) rows[i] = stacked[i] + position * row_bytes_[i];
      body_->run(in, launch.scratch + scratch_.size, launch.workers, launch.device_scratch + device_scratch_.size);
      for (std::size_t i = 0; i < swapped_.size(); ++i) in[swapped_[i].index] = next[i];
      going = !stops_early || backend_.read<bool>(values + flag_);
    }

    // A recording cannot hold a copy from the host.
    backend_.copy(y[0], done == asked ? launch.operands[0] : reinterpret_cast<const std::byte*>(&done), sizeof done,
                  done == asked ? Route::within : Route::from_host);
    std::ranges::for_each(swapped_, move_to_output);
    for (std::size_t i = 0; i < row_bytes_.size(); ++i)
      if (plan_->clears[i]) backend_.clear(stacked[i] + done * row_bytes_[i], (length_ - done) * row_bytes_[i]);
  }

 private:
  struct Carry {
    std::size_t index;
    std::int64_t bytes, spare;
  };

  std::shared_ptr<const LoopPlan> plan_;
  const Backend& backend_;
  std::size_t parameters_;
  std::int64_t length_;
  Extents item_steps_, row_bytes_;
  std::shared_ptr<const Program> body_;
  std::optional<std::int64_t> steps_;
  Scratch scratch_, device_scratch_;
  std::vector<Carry> written_, swapped_;   // The first stay in their outputs, where each step changes a part.
  std::int64_t flag_ = 0, externals_ = 0;  // Offsets in scratch.
};

// Each side runs on a table of its own, in which a written operand is its output.
Kernel branch_kernel(const std::vector<BlueprintPtr>& sides, const WrittenOperands& homes, std::size_t operands,
                     const Shape& output_bytes, const Backend& backend, Sizes sizes) {
  Kernel kernel;
  kernel.recordable = backend.is_gpu() && sides.size() == 1;
  Scratch table;
  table.take_table(operands + homes.size());
  for (const BlueprintPtr& side : sides) add_body(kernel, std::make_shared<const Program>(side, sizes), table.size);
  kernel.run = [=, &backend, programs = kernel.programs,
                bytes = extents_at(output_bytes, sizes)](const Launch& launch) {
    const bool takes_first = programs.size() == 1 || backend.read<bool>(launch.operands[0]);
    auto** externals = reinterpret_cast<std::byte**>(launch.scratch);
    std::byte** returned = std::copy_n(launch.operands, operands, externals);
    for (std::size_t i = 0; i < homes.size(); ++i) {
      const std::optional<std::size_t>& home = homes[i];
      std::byte* output = launch.operands[operands + i];
      if (home && externals[*home] != output) backend.copy(output, externals[*home], bytes[i], Route::within);
      (home ? externals[*home] : *returned++) = output;
    }
    (takes_first ? programs.front() : programs.back())
        ->run(externals, launch.scratch + table.size, launch.workers, launch.device_scratch);
  };
  return kernel;
}

}  // namespace

KernelMaker loop_maker(const PlannedNode& planned, const Backend& backend) {
  return [plan = std::make_shared<const LoopPlan>(planned, backend)](Sizes sizes) {
    const auto loop = std::make_shared<const LoopRunner>(plan, sizes);
    Kernel kernel = loop->needs();
    kernel.run = [loop](const Launch& launch) { loop->run(launch); };
    return kernel;
  };
}

KernelMaker body_maker(const Body& body, const PlannedNode& planned, const Backend& backend) {
  return [blueprint = plan_body(body, planned.strides, backend), &backend](Sizes sizes) {
    Kernel kernel;
    kernel.recordable = backend.is_gpu();
    add_body(kernel, std::make_shared<const Program>(blueprint, sizes));
    kernel.run = [program = kernel.programs[0]](const Launch& launch) { program->run(program->steps, launch); };
    return kernel;
  };
}

KernelMaker branch_maker(const PlannedNode& planned, const Backend& backend) {
  const Node& node = *planned.node;
  WrittenOperands homes = written_operands(node);
  homes.resize(node.types.size());
  for (std::optional<std::size_t>& home : homes)
    if (home && !View{0, planned.strides[*home]}.is_dense(node.operands[*home].shape())) home.reset();
  std::vector<BlueprintPtr> sides;
  for (const Body& body : node.op->as<Branch>()->bodies)
    sides.push_back(plan_in_place(body, homes, planned.journaled, planned.strides, backend));
  Shape output_bytes;
  for (const Var& output : outputs_of(planned.node)) output_bytes.push_back(bytes_of(output));
  return [=, &backend, operands = node.operands.size()](Sizes sizes) {
    return branch_kernel(sides, homes, operands, output_bytes, backend, sizes);
  };
}

KernelMaker keeping_old_value(KernelMaker copy, const Dim& bytes) {
  return [=, copy = std::move(copy)](Sizes sizes) {
    Kernel kernel = copy(sizes);
    kernel.run = [run = std::move(kernel.run), count = extent_at(bytes, sizes)](const Launch& launch) {
      if (launch.workers.journal != nullptr) launch.workers.journal->keep_whole(launch.operands[1], count);
      run(launch);
    };
    return kernel;
  };
}

KernelMaker transfer_maker(const Dim& bytes, bool to_gpu, const Backend& backend) {
  return [=, &backend](Sizes sizes) -> Kernel {
    return {[&backend, to_gpu, count = extent_at(bytes, sizes)](const Launch& launch) {
      backend.copy(launch.operands[1], launch.operands[0], count, to_gpu ? Route::from_host : Route::to_host);
    }};
  };
}

}  // namespace tenon
