// Loops and branches. A body is a program of its own, whose workspace lies in the kernel's scratch.
#include "backends/cpu/kernels.hpp"
#include "core/strides.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"
#include "runtime/arena.hpp"
#include "runtime/program.hpp"

namespace tenon::cpu {
namespace {

std::int64_t bytes_of(const Var& value) { return count_of(extents_of(value.shape())) * size_of(value.dtype()); }

class LoopRunner {
 public:
  LoopRunner(const Loop& loop, const KernelRequest& request)
      : parameters_(loop.body.parameters.size()), length_(extent_of(loop.length)), reverse_(loop.reverse) {
    std::vector<Extents> strides = part_of(request.strides, 1);
    for (int i = 0; i < loop.carries; ++i) {
      const Var& carry = at(loop.body.parameters, i);
      at(strides, i) = dense_strides(extents_of(carry.shape()));
      carries_.push_back({bytes_of(carry), scratch_.take(bytes_of(carry))});
    }
    for (int i = loop.carries; i < loop.carries + loop.sequences; ++i) {
      item_steps_.push_back(at(strides, i)[0] * size_of(at(loop.body.parameters, i).dtype()));
      at(strides, i) = part_of(at(strides, i), 1);
    }
    for (const Var& output : part_of(loop.body.results, 1 + carries_.size())) row_bytes_.push_back(bytes_of(output));
    body_ = plan_program(loop.body, strides, backend());
    flag_ = scratch_.take(1);
    externals_ =
        scratch_.take(static_cast<std::int64_t>((parameters_ + loop.body.results.size()) * sizeof(std::byte*)));
    workspace_ = scratch_.take(body_.workspace_bytes);
  }

  const Program& body() const { return body_; }
  std::int64_t scratch_bytes() const { return scratch_.size(); }

  void run(const Launch& launch) const {
    const std::int64_t steps = std::min(*launch.operand<std::int64_t>(0), length_);
    std::byte *const *x = launch.operands + 1, *const *y = x + parameters_;
    std::byte *const *last = y + 1, *const *stacked = last + carries_.size();
    auto** in = reinterpret_cast<std::byte**>(launch.scratch + externals_);
    std::byte **next = in + parameters_ + 1, **rows = next + carries_.size();
    std::copy_n(x, parameters_, in);
    auto* going = reinterpret_cast<bool*>(in[parameters_] = launch.scratch + flag_);

    std::int64_t done = 0;
    for (*going = true; *going && done < steps; ++done) {
      const std::int64_t position = reverse_ ? steps - 1 - done : done;
      // Carries swap between two buffers, in the order that leaves the last in the output.
      for (std::size_t i = 0; i < carries_.size(); ++i)
        next[i] = (steps - done) % 2 == 1 ? last[i] : launch.scratch + carries_[i].spare;
      for (std::size_t i = 0; i < item_steps_.size(); ++i)
        in[carries_.size() + i] = x[carries_.size() + i] + position * item_steps_[i];
      for (std::size_t i = 0; i < row_bytes_.size(); ++i) rows[i] = stacked[i] + position * row_bytes_[i];
      body_.run(in, launch.scratch + workspace_, launch.workers);
      std::copy_n(next, carries_.size(), in);
    }

    *reinterpret_cast<std::int64_t*>(y[0]) = done;
    for (std::size_t i = 0; i < carries_.size(); ++i)
      if (in[i] != last[i]) std::copy_n(in[i], carries_[i].bytes, last[i]);
    for (std::size_t i = 0; i < row_bytes_.size(); ++i)
      std::fill_n(stacked[i] + done * row_bytes_[i], (length_ - done) * row_bytes_[i], std::byte{0});
  }

 private:
  struct Carry {
    std::int64_t bytes, spare;
  };

  std::size_t parameters_;
  std::int64_t length_;
  bool reverse_;
  Arena scratch_;
  std::vector<Carry> carries_;
  Extents item_steps_, row_bytes_;
  std::int64_t flag_ = 0, externals_ = 0, workspace_ = 0;  // Offsets in scratch.
  Program body_;
};

}  // namespace

Kernel loop_kernel(const KernelRequest& request) {
  const auto loop = std::make_shared<const LoopRunner>(*request.node.op->as<Loop>(), request);
  return {[loop](const Launch& launch) { loop->run(launch); }, loop->scratch_bytes(), loop->body().worker_scratch_bytes,
          loop->body().kernel_count};
}

Kernel branch_kernel(const KernelRequest& request) {
  Kernel kernel;
  const auto sides = std::make_shared<std::vector<Program>>();
  for (const Body& body : request.node.op->as<Branch>()->bodies) {
    const Program& side = sides->emplace_back(plan_program(body, request.strides, backend()));
    kernel.scratch_bytes = std::max(kernel.scratch_bytes, side.workspace_bytes);
    kernel.worker_scratch_bytes = std::max(kernel.worker_scratch_bytes, side.worker_scratch_bytes);
    kernel.inner_kernels += side.kernel_count;
  }
  kernel.run = [sides](const Launch& launch) {
    const Program& side = sides->size() == 1 || *launch.operand<bool>(0) ? sides->front() : sides->back();
    side.run(launch.operands, launch.scratch, launch.workers);
  };
  return kernel;
}

}  // namespace tenon::cpu
