// The order in which a body's kernels run.
#pragma once

#include "graph/traverse.hpp"
#include "runtime/plan/layout.hpp"

namespace tenon {

struct Schedule {
  Nodes order;
  // Kernels that only make updates and results, cannot fail, and can work in place. They go last.
  ValueMap<bool> commits;
};

// `updates` are the buffers that hold new values for parameters.
Schedule schedule_of(Layout& layout, const Vars& updates, const Backend& backend);

}  // namespace tenon
