// From a compiled function to the body that is printed: sizes fixed, weights constant, and optimised for one small
// core.
#pragma once

#include <tenon/function.hpp>

#include "backends/c/module.hpp"
#include "graph/node.hpp"

namespace tenon::c99 {

struct Prepared {
  Body body;               // From inputs and state to outputs and updates.
  Vars state;              // The shared variables that a call updates.
  Tensors initial_values;  // Theirs.
};

// Only the arguments' shapes and dtypes count. The module is told the weights' names.
Prepared prepare(const Function& function, const Tensors& arguments, Module& module);

}  // namespace tenon::c99
