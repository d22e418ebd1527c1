// What runs in place of an op that is there only for its derivatives.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// Whether it is such an op, and no view, so that it must go before a plan is made.
bool only_holds_rules(const Op& op);
// Its outputs on these operands, from ops of which none is such an op, outside their bodies.
Vars without_rules(const Op& op, const Vars& operands);

}  // namespace tenon
