// Rebuilding a graph as if some of its weights had a change of low rank added, without forming that change.
//
// The change follows its weight through views, as two thin factors. A product is linear in the weight, so it gains a
// second term, in which the factors act one after the other:
//
//     V = transpose(W)      changes by  transpose(A), mixed by B along axis 1
//     y = x V               becomes     x V + (x transpose(A)) transpose(B)
#pragma once

#include "core/function_ref.hpp"
#include "graph/node.hpp"

namespace tenon::nn {

// `down` has the shape of the value that changes, but for the rank on `axis`. `up` is [that axis's extent, rank].
struct LowRank {
  Var down, up;
  int axis = 0;
  std::string weight_name = {};

  Var in_full() const;
};

using LowRankChanges = std::vector<std::pair<Var, LowRank>>;
// The factors must be made of shared variables alone. What an adapter reads first goes through `thin_out`, which may
// draw random numbers.
Vars with_changes(const Vars& outputs, const LowRankChanges& changes, FunctionRef<Var(const Var&)> thin_out);

}  // namespace tenon::nn
