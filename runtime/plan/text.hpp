// A plan's kernels as text.
#pragma once

#include "runtime/plan/program.hpp"

namespace tenon {

// A line for each kernel, in order. Under it come its routine and the kernels of its bodies.
std::string kernels_as_text(const Program& program);

}  // namespace tenon
