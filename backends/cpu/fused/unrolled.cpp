// Kernels whose small tensors are unrolled into registers: whole loops, and the lanes of a vmap.
#include "backends/cpu/fused/grid.hpp"
#include "backends/cpu/tuning.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/kernel/lower.hpp"
#include "runtime/plan/control.hpp"

namespace tenon::cpu {

KernelMaker loop_maker(const PlannedNode& planned, Execution execution) {
  const std::int64_t work_per_kernel = execution == Execution::interpreted
                                           ? tuning::routines::interpreted_work_per_kernel
                                           : tuning::routines::compiled_work_per_kernel;
  std::optional<ir::Instance> small;
  if (planned.journaled.empty()) small = ir::lower_small_loop(planned, work_per_kernel);
  if (!small) return tenon::loop_maker(planned, backend(execution));
  return [routine = Executable(std::move(*small), execution)](Sizes sizes) -> Kernel {
    return {
        .run = [code = routine.at(sizes)](const Launch& launch) { code.run(launch.operands, nullptr, launch.scratch); },
        .scratch_bytes = routine.scratch_bytes(),
        .code = routine.instance()};
  };
}

KernelMaker fused_lanes_maker(const PlannedNode& planned, Execution execution) {
  if (std::optional<ir::Instance> lanes = ir::lower_lanes(planned)) return grid_maker(std::move(*lanes), execution);
  return body_maker(planned.node->op->as<FusedLanes>()->body_for_all_lanes(), planned, backend(execution));
}

}  // namespace tenon::cpu
