// The CPU back end, and its kernels for nodes.
#pragma once

#include "runtime/plan/backend.hpp"

namespace tenon::cpu {

// How routines of the kernel IR run.
enum class Execution : std::uint8_t {
  machine_code,
  interpreted,
  checking,  // Interpreted, but with the routines that machine code would have.
};

const Backend& backend(Execution execution);

// ---- These have work that is done once for a class of sizes ----

// An elementwise op, a matmul, or a Fused node.
KernelMaker fused_maker(const PlannedNode& planned, Execution execution);
bool fused_takes_strides(const Op& fused, std::size_t operand);
KernelMaker fused_sums_maker(const PlannedNode& planned, Execution execution);
KernelMaker fused_rows_maker(const PlannedNode& planned, Execution execution);
KernelMaker fused_blocks_maker(const PlannedNode& planned, Execution execution);
KernelMaker fused_lanes_maker(const PlannedNode& planned, Execution execution);
// One routine if its values are small, and else a program that runs for each step.
KernelMaker loop_maker(const PlannedNode& planned, Execution execution);

// ---- These are made anew for each call's sizes ----

Kernel grouped_kernel(const KernelRequest& request);
Kernel copy_kernel(const Extents& shape, const Extents& to_strides, const Extents& from_strides, DType dtype);
Kernel embed_kernel(const KernelRequest& request);
Kernel concatenate_kernel(const KernelRequest& request);
Kernel iota_kernel(const KernelRequest& request);
Kernel check_index_kernel(const KernelRequest& request);
Kernel gather_kernel(const KernelRequest& request);
Kernel scatter_kernel(const KernelRequest& request);
Kernel fused_scatter_kernel(const KernelRequest& request);

Kernel solve_kernel(const KernelRequest& request);
Kernel cholesky_kernel(const KernelRequest& request);
Kernel cholesky_derivative_kernel(const KernelRequest& request);
Kernel lu_kernel(const KernelRequest& request);
Kernel log_abs_det_kernel(const KernelRequest& request);
Kernel eigh_kernel(const KernelRequest& request);
Kernel qr_kernel(const KernelRequest& request);
Kernel svd_kernel(const KernelRequest& request);
Kernel least_squares_kernel(const KernelRequest& request);

}  // namespace tenon::cpu
