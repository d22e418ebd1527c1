// The three graph transformations that every derivative is made of. An empty Var stands for zero.
#pragma once

#include "graph/op.hpp"

namespace tenon {

// The outputs' tangents. A `wrt` that depends on another adds its own tangent to the one that reaches it.
Vars push_forward(const Vars& outputs, const Vars& wrt, const Vars& tangents);

// For outputs that are linear in `linear_inputs`: the cotangents of those.
Vars transpose_linear(const Vars& outputs, const Vars& cotangents, const Vars& linear_inputs);

// The outputs with `arguments` for `inputs`. Some arguments have gained a leading axis of lanes, and so then does
// whatever depends on them.
Vars add_lanes(const Vars& outputs, const Vars& inputs, const Vars& arguments, const Dim& lanes);

inline constexpr Transforms transforms{push_forward, transpose_linear, add_lanes};

}  // namespace tenon
