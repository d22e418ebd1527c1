// Fixes a function's exchanges once, before any pass can see a size or drop a node. No option turns this off.
#pragma once

#include <tenon/distributed.hpp>

#include <set>

#include "graph/op.hpp"

namespace tenon {

using Communicators = std::set<std::shared_ptr<detail::Communicator>>;

// Those of the groups that the graph uses, in its bodies too.
Communicators communicators_in(const Vars& outputs);

// The outputs with their collectives in buckets on one chain of tokens, and then the last token. Whoever keeps that
// keeps every exchange, in its place.
Vars with_chained_exchanges(const Vars& outputs, const Transforms& transforms);

}  // namespace tenon
