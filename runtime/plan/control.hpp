// Loops, branches and transfers, for any back end. A body is a program of its own, whose workspace lies in the kernel's
// scratch.
#pragma once

#include "runtime/plan/backend.hpp"

namespace tenon {

// Its carries must be dense.
KernelMaker loop_maker(const PlannedNode& planned, const Backend& backend);
// For a node whose results are those of `body` on its operands.
KernelMaker body_maker(const Body& body, const PlannedNode& planned, const Backend& backend);
KernelMaker branch_maker(const PlannedNode& planned, const Backend& backend);
// The same copy, once the journal has what it will overwrite.
KernelMaker keeping_old_value(KernelMaker copy, const Dim& bytes);
KernelMaker transfer_maker(const Dim& bytes, bool to_gpu, const Backend& backend);

}  // namespace tenon
