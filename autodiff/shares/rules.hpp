// What each op becomes on a share of the batch. A rule gives a node's new outputs, or refuses it.
#pragma once

#include "autodiff/shares/scope.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon::shares {

// The values in the form that a Scope takes: without composites, and stabilised along the batch.
Vars prepared(const Batch& batch, const Vars& values);

// For any node in which the batch's name appears. An op without a rule runs only if it shows that it keeps the examples
// apart, so a new op is safe without one.
Vars on_share(const NodePtr& node, Scope& scope);

// The node as it is, for work that keeps the examples apart.
Var as_local_work(const Node& node, Scope& scope);
// Refuses split values that cannot meet along their split axes.
void require_alike(Scope& scope, const Vars& values);

// ---- reductions.cpp ----

// A Reduce, an ArgReduce, a Softmax, a Norm or a Cumulative, along the split axis.
Var combined_across_ranks(const Node& node, Scope& scope);
// The greatest or least value `peak`, given the derivative that its ties share. `total_of_winners` adds up a function
// of each value that is equal to the peak, and of an array like the peak at that value's place.
using Term = FunctionRef<Var(const Var& value, const Var& at_its_place)>;
Var with_slope_of_ties(const Var& peak, FunctionRef<Var(Term term, const Var& like_peak)> total_of_winners);

// ---- positions.cpp ----

// Each position on a split axis, as the whole batch numbers it.
Var whole_positions(const Layout& layout, Scope& scope);
Var check_index_on_share(const Node& node, Scope& scope);
Var gather_on_share(const NodePtr& node, Scope& scope);
Var scatter_on_share(const NodePtr& node, Scope& scope);
// A Window or an Embed.
Var region_on_share(const NodePtr& node, Scope& scope);

// ---- bodies.cpp ----

Vars bodies_on_share(const NodePtr& node, Scope& scope);

// ---- loop_totals.cpp ----

// The outputs of a loop whose body has been rewritten, with fewer collectives in it.
Vars with_totals_after(const Loop& op, const Vars& operands, Scope& scope);

}  // namespace tenon::shares
