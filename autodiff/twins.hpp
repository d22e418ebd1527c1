// Joins the copies that a derivative makes of an inner loop or branch.
//
// The derivative of a loop or a branch is a second node, which repeats the first one's work beside its own. If that
// work writes to a large buffer, only one of the two can do so in place, and the other copies the buffer at every step
// of the loop around them. In one node they share the write:
//
//     before    t' = loop(t) { write t },   _, dt' = loop(t, dt) { write t, write dt }
//     after     t', dt' = loop(t, dt) { write t, write dt }
//
// This comes last, since a linear graph must keep values and tangents in nodes of their own. It cannot wait for the
// optimiser: the next derivative would give each copy a cotangent for the buffer, and add the two.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// Changes only the bodies of nodes whose ids are greater than `newest_kept`.
Vars with_twins_joined(const Vars& results, std::uint64_t newest_kept);

}  // namespace tenon
