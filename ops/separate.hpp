// Telling the linear outputs of loops and branches from the others.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// Reverse mode takes every output of a node with a linear operand to be linear. The built-in R-ops keep to that, but a
// user's may get a value and a tangent from one loop or branch. This gives the same results with such a value taken
// from a copy of its node that sees no tangent. A composite that is given a tangent is inlined, so that it can be
// transposed and guarded. The walk stops at `given`.
Vars separated(const Vars& results, const Vars& tangents, const Vars& given = {});

}  // namespace tenon
