// What the forward pass keeps for the backward one.
#pragma once

#include "core/function_ref.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon {

// The values that a forward loop stacks for the backward body. That body computes for itself
//   - whatever needs no carry;
//   - views, but for a small slice, and slopes, which are the elementwise work that no forward result needs: the
//     1 - y * y of y = tanh(x);
//   - cheap arithmetic on values that it has anyway: the 1 - z of a gate z;
//   - the history of an inner loop that may use few of its rows.
Vars residuals_of(const LoopParts& backward, const Vars& forward_results, const Vars& forward_carries);

// A transposed branch or loop reads its operands again. If one is a large buffer that the forward pass goes on to
// overwrite, each of its versions would have to be kept. So those reads move to a node of their own, which needs no
// cotangent and can run with the forward pass:
//
//     before    g = cond(p, c, i, g') { g' * cos(c[i]) }
//     after     r = cond(p, c, i) { cos(c[i]) },   g = cond(p, r, g') { g' * r }
//
// `results` are linear in `seeds`. `is_overwritten` is asked about large values that are not.
Vars with_reads_apart(const Vars& results, const Vars& seeds, FunctionRef<bool(const Var&)> is_overwritten);

}  // namespace tenon
