// A body as a fixed list of kernels over planned memory.
#pragma once

#include "runtime/plan/backend.hpp"

namespace tenon {

struct Program {
  struct Address {
    enum class Space : std::uint8_t { workspace, external, constant, device_workspace } space = Space::workspace;
    std::size_t index = 0;  // Of the external or the constant.
    std::int64_t offset = 0;
  };
  struct Step {
    Kernel kernel;
    std::vector<Address> operands;
    std::int64_t scratch_offset = 0;
    NodePtr node;
    std::int64_t device_scratch_offset = 0;
  };
  // While one lives, the programs that its thread runs, those of bodies too, hand it their steps to run.
  class Watcher {
   public:
    using Watch = FunctionRef<void(const Step&, FunctionRef<void()> run)>;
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

  Body body;  // As laid out, copies included.
  std::vector<Step> steps;
  Tensors constants;
  std::vector<std::byte*> constant_data;
  std::int64_t workspace_bytes = 0, worker_scratch_bytes = 0, device_workspace_bytes = 0, kernel_count = 0;
  std::int64_t live_bytes = 0;       // The most of the two workspaces that is in use at once.
  std::size_t recordable_steps = 0;  // How many at the end are.
};

// The body's last results are new values for the `updated` parameters, which are dense. Those are written only after
// everything that can fail, and every result sees their old values. For `on_host`, see `lay_out`.
Program plan_program(const Body& body, const std::vector<Extents>& parameter_strides, const Backend& backend,
                     const std::vector<std::size_t>& updated = {}, const std::vector<std::size_t>& on_host = {});

// A program without updates whose arguments are on the CPU, and one run of it, whose results are too.
Program plan_from_host(const Body& body, const std::vector<Extents>& parameter_strides, const Backend& backend);
Tensors run_once(const Program& program, const Tensors& arguments, const Backend& backend);
std::vector<Extents> strides_of(const Tensors& tensors);

}  // namespace tenon
