// A body as a fixed list of kernels over planned memory, for the sizes of one call.
#pragma once

#include "runtime/plan/blueprint.hpp"

namespace tenon {

class Program {
 public:
  struct Address {
    Space space = Space::workspace;
    std::size_t index = 0;  // Of the external or the constant.
    std::int64_t offset = 0;
  };
  struct Step {
    const Kernel* kernel;
    std::span<const Address> operands;
    std::int64_t scratch_offset, device_scratch_offset;
    const Blueprint::Step* planned;
  };
  // While one lives, the programs that its thread runs, those of bodies too, hand it their steps to run.
  class Watcher {
   public:
    using Watch = FunctionRef<void(const Program&, const Step&, FunctionRef<void()> run)>;
    explicit Watcher(Watch watch);
    Watcher(const Watcher&) = delete;
    Watcher& operator=(const Watcher&) = delete;
    ~Watcher();

    static bool is_watching();

   private:
    friend Program;
    Watch watch_;
    const Watcher* outer_;
  };

  // It only evaluates extents and offsets, and gives the kernels theirs. A LimitError if the memory limit is too low.
  explicit Program(std::shared_ptr<const Blueprint> blueprint, Sizes sizes = {});
  // Its steps point into it.
  Program(Program&&) = default;
  Program& operator=(Program&&) = default;

  // `externals` points at each parameter, then at dense memory for each result but the updates.
  void run(std::byte* const* externals, std::byte* workspace, const Workers& workers,
           std::byte* device_workspace = nullptr) const {
    run(steps, {externals, workspace, workers, device_workspace});
  }
  void run(std::byte* const* externals, std::byte* memory, int threads, std::byte* device_workspace = nullptr) const {
    run(externals, memory, workers_in(memory, threads), device_workspace);
  }
  // Some of the steps. The launch holds the externals and the two workspaces.
  void run(std::span<const Step> part, const Launch& memory) const;

  // For host memory in which the workers' scratch comes after the workspace.
  std::int64_t bytes_for(int threads) const { return workspace_bytes + threads * worker_scratch_bytes; }
  Workers workers_in(std::byte* memory, int threads) const {
    return {threads, memory + workspace_bytes, worker_scratch_bytes};
  }

  // ---- For whatever reads plans. These have numbers for all extents ----

  Body body() const;
  NodePtr node_of(const Step& step) const;
  Sizes sizes() const { return sizes_; }
  const Blueprint& blueprint() const { return *blueprint_; }

  std::vector<Step> steps;
  std::int64_t workspace_bytes = 0, worker_scratch_bytes = 0, device_workspace_bytes = 0, kernel_count = 0;
  std::size_t recordable_steps = 0;  // How many at the end are.

 private:
  void add_constants();
  // One for each work, or null where its outputs are empty.
  std::vector<const Kernel*> make_kernels();
  void add_steps();
  Extents offsets_in(const WorkspacePlan& workspace, WorkspacePlan::Block Blueprint::Step::* scratch,
                     std::int64_t Kernel::* scratch_bytes) const;
  void add_addresses(const Extents& offsets, const Extents& device_offsets);
  [[noreturn]] void refuse_workspace() const;
  void launch(const Step& step, const Launch& memory) const;

  std::shared_ptr<const Blueprint> blueprint_;
  Extents sizes_;
  std::vector<Kernel> kernels_;  // Those that depend on sizes.
  std::vector<Address> addresses_;
  Tensors size_constants_;
  std::vector<std::byte*> constants_;
};

// A program without updates whose arguments are on the CPU, and one run of it, whose results are too.
Program plan_from_host(const Body& body, const std::vector<Shape>& parameter_strides, const Backend& backend,
                       Sizes sizes = {});
Tensors run_once(const Program& program, const Tensors& arguments, const Backend& backend);
std::vector<Shape> strides_of(const Tensors& tensors);

}  // namespace tenon
