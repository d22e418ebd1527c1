// The CPU back end, and its kernels for nodes.
#pragma once

#include "runtime/plan/backend.hpp"

namespace tenon::cpu {

const Backend& backend();

// An elementwise op, a matmul, or a Fused node.
Kernel fused_kernel(const KernelRequest& request);
Kernel fused_rows_kernel(const KernelRequest& request);
Kernel grouped_kernel(const KernelRequest& request);

Kernel copy_kernel(const Extents& shape, const Extents& to_strides, const Extents& from_strides, DType dtype);
Kernel embed_kernel(const KernelRequest& request);
Kernel concatenate_kernel(const KernelRequest& request);
Kernel iota_kernel(const KernelRequest& request);
Kernel check_index_kernel(const KernelRequest& request);
Kernel gather_kernel(const KernelRequest& request);
Kernel scatter_kernel(const KernelRequest& request);

Kernel solve_kernel(const KernelRequest& request);
Kernel cholesky_kernel(const KernelRequest& request);
Kernel log_abs_det_kernel(const KernelRequest& request);
Kernel eigh_kernel(const KernelRequest& request);

}  // namespace tenon::cpu
