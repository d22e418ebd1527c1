#include "runtime/plan/control.hpp"

#include "core/strides.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"
#include "runtime/plan/arena.hpp"
#include "runtime/plan/layout.hpp"
#include "runtime/plan/program.hpp"

namespace tenon {
namespace {

// A recorded loop is unrolled.
constexpr std::int64_t most_recorded_kernels = 16384;

template <class T>
T read(const Backend& backend, const std::byte* scalar) {
  T value{};
  backend.copy(reinterpret_cast<std::byte*>(&value), scalar, sizeof value, Route::to_host);
  return value;
}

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

class LoopRunner {
 public:
  LoopRunner(const Loop& loop, const KernelRequest& request, const Backend& backend)
      : backend_(backend),
        parameters_(loop.body.parameters.size()),
        length_(extent_of(loop.length)),
        reverse_(loop.reverse),
        stops_early_(uniform_value(loop.body.results[0]) != 1) {
    if (const Full* steps = made_by<Full>(request.node.operands[0])) steps_ = steps->element().item<std::int64_t>();
    Arena& values = backend.is_gpu() ? device_scratch_ : scratch_;
    std::vector<Extents> strides = part_of(request.strides, 1);
    for (int i = 0; i < loop.carries; ++i) {
      const Var& carry = at(loop.body.parameters, i);
      at(strides, i) = dense_strides(extents_of(carry.shape()));
      carries_.push_back({bytes_of(carry), values.take(bytes_of(carry))});
    }
    for (int i = loop.carries; i < loop.carries + loop.sequences; ++i) {
      item_steps_.push_back(at(strides, i)[0] * size_of(at(loop.body.parameters, i).dtype()));
      at(strides, i) = part_of(at(strides, i), 1);
    }
    for (const Var& output : part_of(loop.body.results, 1 + carries_.size())) row_bytes_.push_back(bytes_of(output));
    body_ = std::make_shared<const Program>(
        plan_program({loop.body.parameters, part_of(loop.body.results, stops_early_ ? 0 : 1)}, strides, backend));
    flag_ = values.take(1);
    externals_ =
        scratch_.take(static_cast<std::int64_t>((parameters_ + loop.body.results.size()) * sizeof(std::byte*)));
  }

  Kernel needs() const {
    Kernel kernel;
    kernel.recordable = backend_.is_gpu() && !stops_early_ && steps_ >= 0 && steps_ <= length_ &&
                        steps_ <= most_recorded_kernels / (body_->kernel_count + 1);
    add_body(kernel, body_, scratch_.size(), device_scratch_.size());
    return kernel;
  }

  void run(const Launch& launch) const {
    const std::int64_t asked = steps_ ? *steps_ : read<std::int64_t>(backend_, launch.operands[0]),
                       steps = std::min(asked, length_);
    std::byte *const *x = launch.operands + 1, *const *y = x + parameters_;
    std::byte *const *last = y + 1, *const *stacked = last + carries_.size();
    std::byte* values = backend_.is_gpu() ? launch.device_scratch : launch.scratch;
    auto** in = reinterpret_cast<std::byte**>(launch.scratch + externals_);
    std::byte **next = in + parameters_ + (stops_early_ ? 1 : 0), **rows = next + carries_.size();
    std::copy_n(x, parameters_, in);
    in[parameters_] = values + flag_;

    std::int64_t done = 0;
    for (bool going = true; going && done < steps; ++done) {
      const std::int64_t position = reverse_ ? steps - 1 - done : done;
      // Carries swap between two buffers, in the order that leaves the last in the output.
      for (std::size_t i = 0; i < carries_.size(); ++i)
        next[i] = (steps - done) % 2 == 1 ? last[i] : values + carries_[i].spare;
      for (std::size_t i = 0; i < item_steps_.size(); ++i)
        in[carries_.size() + i] = x[carries_.size() + i] + position * item_steps_[i];
      for (std::size_t i = 0; i < row_bytes_.size(); ++i) rows[i] = stacked[i] + position * row_bytes_[i];
      body_->run(in, launch.scratch + scratch_.size(), launch.workers, launch.device_scratch + device_scratch_.size());
      std::copy_n(next, carries_.size(), in);
      going = !stops_early_ || read<bool>(backend_, values + flag_);
    }

    // A recording cannot hold a copy from the host.
    backend_.copy(y[0], done == asked ? launch.operands[0] : reinterpret_cast<const std::byte*>(&done), sizeof done,
                  done == asked ? Route::within : Route::from_host);
    for (std::size_t i = 0; i < carries_.size(); ++i)
      if (in[i] != last[i]) backend_.copy(last[i], in[i], carries_[i].bytes, Route::within);
    for (std::size_t i = 0; i < row_bytes_.size(); ++i)
      backend_.clear(stacked[i] + done * row_bytes_[i], (length_ - done) * row_bytes_[i]);
  }

 private:
  struct Carry {
    std::int64_t bytes, spare;
  };

  const Backend& backend_;
  std::size_t parameters_;
  std::int64_t length_;
  bool reverse_, stops_early_;
  std::optional<std::int64_t> steps_;  // If the plan knows.
  Arena scratch_, device_scratch_;     // The body's workspaces come after these.
  std::vector<Carry> carries_;
  Extents item_steps_, row_bytes_;
  std::int64_t flag_ = 0, externals_ = 0;  // Offsets in scratch.
  std::shared_ptr<const Program> body_;
};

}  // namespace

Kernel loop_kernel(const KernelRequest& request, const Backend& backend) {
  const auto loop = std::make_shared<const LoopRunner>(*request.node.op->as<Loop>(), request, backend);
  Kernel kernel = loop->needs();
  kernel.run = [loop](const Launch& launch) { loop->run(launch); };
  return kernel;
}

Kernel body_kernel(const Body& body, const KernelRequest& request, const Backend& backend) {
  Kernel kernel;
  kernel.recordable = backend.is_gpu();
  add_body(kernel, std::make_shared<const Program>(plan_program(body, request.strides, backend)));
  kernel.run = [program = kernel.programs[0]](const Launch& launch) { program->run(program->steps, launch); };
  return kernel;
}

Kernel branch_kernel(const KernelRequest& request, const Backend& backend) {
  const std::vector<Body>& bodies = request.node.op->as<Branch>()->bodies;
  if (bodies.size() == 1) return body_kernel(bodies[0], request, backend);
  Kernel kernel;
  for (const Body& body : bodies)
    add_body(kernel, std::make_shared<const Program>(plan_program(body, request.strides, backend)));
  kernel.run = [sides = kernel.programs, &backend](const Launch& launch) {
    const Program& side = read<bool>(backend, launch.operands[0]) ? *sides.front() : *sides.back();
    side.run(side.steps, launch);
  };
  return kernel;
}

}  // namespace tenon
