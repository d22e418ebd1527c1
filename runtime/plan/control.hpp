// Loops and branches, for any back end. A body is a program of its own, whose workspace lies in the kernel's scratch.
#pragma once

#include "runtime/plan/backend.hpp"

namespace tenon {

// Its carries must be dense.
Kernel loop_kernel(const KernelRequest& request, const Backend& backend);
// For a node whose results are those of `body` on its operands.
Kernel body_kernel(const Body& body, const KernelRequest& request, const Backend& backend);
Kernel branch_kernel(const KernelRequest& request, const Backend& backend);

}  // namespace tenon
