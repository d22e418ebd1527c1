// What a type rule takes on trust from the library, but cannot from a file or a user's pass.
#pragma once

#include "graph/op.hpp"

namespace tenon {

// A GraphError unless the op has the right number and kinds of operands, and attributes that fit them. Its type rule
// then checks the rest, and its kernels stay within their memory.
void require_well_formed(const Op& op, const Vars& operands);

}  // namespace tenon
