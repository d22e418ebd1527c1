// How a random draw comes to be new at each step of a loop and in each lane of a vmap.
//
// A draw starts from a key, and hashes it with each element's position. It knows nothing of the loops around it. When a
// loop closes its body, it finds the keys that were made meanwhile, on whatever thread, and hashes its step into them:
//
//     as drawn                         hash(key, element)
//     once the inner loop is closed    hash(hash(key, inner step), element)
//     and the outer one                hash(hash(hash(key, outer step), inner step), element)
//
// So that an outer loop can find it, a key is never closed into a body: it is captured, as a shared variable is.
#pragma once

#include "graph/node.hpp"

namespace tenon {

// The hash of a generator's seed, its count of calls, and the draw's number.
Var draw_key(const Var& generator, std::int64_t number);
bool is_draw_key(const Var& value);

// 64 random bits for each of the i64 counters.
Var hashed(const Var& key, const Var& counters);

}  // namespace tenon
