// Asks an op's batching rule which axes it keeps apart.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// How many leading axes only count separate problems, as those of a stack of matrices do. An axis does if the op is
// valid without it, and its batching rule then gives the op as it is.
int count_batch_axes(const Node& node);

}  // namespace tenon
