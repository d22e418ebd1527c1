// Kernels whose small tensors are unrolled into registers: whole loops, and the lanes of a vmap.
#include "backends/cpu/fused/grid.hpp"
#include "backends/cpu/tuning.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/kernel/lower.hpp"
#include "runtime/plan/control.hpp"

namespace tenon::cpu {

Kernel loop_kernel(const KernelRequest& request, Execution execution) {
  const std::int64_t work_per_kernel = execution == Execution::interpreted
                                           ? tuning::routines::interpreted_work_per_kernel
                                           : tuning::routines::compiled_work_per_kernel;
  std::optional<ir::Instance> small = ir::lower_small_loop(request.node, request.strides, work_per_kernel);
  if (!small) return tenon::loop_kernel(request, backend(execution));
  const auto code = std::make_shared<const Executable>(std::move(*small), execution);
  return {.run = [code](const Launch& launch) { code->run(launch.operands, nullptr, launch.scratch); },
          .scratch_bytes = code->scratch_bytes(),
          .code = code->instance()};
}

Kernel fused_lanes_kernel(const KernelRequest& request, Execution execution) {
  if (std::optional<ir::Instance> lanes = ir::lower_lanes(request.node, request.strides))
    return grid_kernel(std::move(*lanes), execution);
  const FusedLanes& op = *request.node.op->as<FusedLanes>();
  return body_kernel(op.body_for_all_lanes(), request, backend(execution));
}

}  // namespace tenon::cpu
