// Forward mode through functions that have only a reverse rule.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// The outputs of a derivative, linear in `seeds`, with each `Transposed` that would run spelled out. A MissingRule if
// one cannot be. This must wait until nothing more will be transposed. Empty Vars are zero.
Vars with_forward_rules(const Vars& outputs, const Vars& seeds);

}  // namespace tenon
