// The sum over the lanes of a `vmap`, taken as early as it can be.
//
// A sum commutes with an op that is linear in whatever has lanes. So from the result it moves upstream, through such
// ops and into loops and branches, and what it has passed runs once for all lanes. In the second derivative of
// y = tanh(W x) along each lane's direction, with z = W x:
//
//     for each lane     z' = W x'           z'' = W x''               y'' = z'' tanh'(z) + z' z' tanh''(z)
//     summed early      z' = W x'      sum z'' = W sum x''       sum y'' = (sum z'') tanh'(z) + sum(z' z' tanh''(z))
//
// Only first derivatives keep their lanes.
#pragma once

#include "graph/node.hpp"

namespace tenon::series {

// The sum of what `result` is with each row of `rows` in place of `input`.
Var summed_over_lanes(const Var& result, const Var& input, const Var& rows);

}  // namespace tenon::series
