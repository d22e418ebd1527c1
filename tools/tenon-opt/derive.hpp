// Derivatives that the command line adds to a graph's outputs.
#pragma once

#include <tenon/graph.hpp>

namespace tenon::opt {

// Each request is grad:X, jacobian:X or hessian:X for an input X. In turn, each adds an output called KIND_Y_X for each
// float output Y, or for those `chosen` by name. Its shape is Y's and then X's, twice for a Hessian. A gradient has
// just X's shape, and is only for outputs of one element.
Vars derivatives_of(const Graph& graph, const std::vector<std::string>& requests,
                    const std::vector<std::string>& chosen);

}  // namespace tenon::opt
