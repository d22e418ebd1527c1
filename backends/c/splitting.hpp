// A simulation that is written out step by step fuses into one kernel of thousands of ops. A C compiler takes quadratic
// time over such a function, and keeps its values on the stack. So long kernels are cut into several.
#pragma once

#include "graph/node.hpp"

namespace tenon::c99 {

// In inner bodies too.
Body with_short_kernels(const Body& body);

}  // namespace tenon::c99
