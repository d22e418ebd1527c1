// Values that are f32 only by default, such as lgamma(n) or arange(4) * 0.1, are worked in f64 where they meet an f64.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// The outputs, with each cast of such a value to f64 replaced by the same work in f64. This waits until a graph is
// complete, so that `grad` and `replace` still find the f32 value in it.
Vars with_defaults_widened(const Vars& outputs);

// For a number that is to be typed as `value` is.
Typing typing_like(const Var& value);

}  // namespace tenon
