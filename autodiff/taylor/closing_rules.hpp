// R-ops whose own derivatives need no new functions.
//
// Most R-ops close on themselves: that of sin has cos, whose own has sin again. A few, which are written for the first
// order, lead on for ever: that of a / b has a / b^2, and then a / b^3. Each new function has derivatives of its own to
// find, so order k would cost k cubed or more. These equivalent forms keep it at k squared.
#pragma once

#include "graph/node.hpp"

namespace tenon::series {

// The op's own R-op, unless it is one of those.
Vars closing_rule(const Op& op, const Jvp& given);

// The 3 of pow(x, 3). A `full` that the caller holds will not do, since a later derivative may be with respect to it.
std::optional<double> literal_exponent(const Var& power);

}  // namespace tenon::series
