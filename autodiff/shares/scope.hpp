// Rewrites a graph for a whole batch into one for a rank's share of it, in which the batch's name is the share's size.
//
// Work on split values stays as it is. Collectives go where split values meet replicated ones:
//
//     as written     mean(x w)
//     on a share     total_over(sum(x replicated_on(w))) / count
//
// Each of the two is the other's transpose, so every derivative of the result is the whole batch's too. The whole
// batch's size is a value of the graph, and no extent. So no shape can hold a whole split value, and work that needs
// one is refused.
#pragma once

#include <tenon/distributed.hpp>

#include "autodiff/shares/layouts.hpp"
#include "ops/kinds.hpp"

namespace tenon::shares {

class Scope;

// The outer values that a node's bodies have come to need. Each is a new operand, with a parameter in every body.
struct Borrowed {
  Scope& outer;
  Vars operands = {}, parameters = {};
  ValueMap<Var> parameter_for = {};

  Var operator()(const Var& value);
};

// The outermost graph, or one body.
class Scope {
 public:
  Scope(const Batch& shared_out, distributed::Group ranks);
  // With `is_local`, the operands have all been marked outside, so nothing in the body is.
  Scope(Borrowed& borrowed, bool is_local);

  // The values for a share.
  Vars rewritten(const Vars& values);
  // Tells a body that a parameter is this outer value in every call. It can then be marked outside, once.
  void stands_for(const Var& parameter, const Var& outer) { outer_value_[parameter] = outer; }
  bool is_local() const { return is_local_; }
  // Whether it, or a body in it, has gained a collective.
  bool exchanges() const { return exchanges_; }
  void note_exchange() { exchanges_ = true; }

  // ---- These take values of the graph as it was written ----

  const Layout& layout(const Var& value) { return layouts.of(value); }
  const Var& share_of(const Var& value) { return shares_[value]; }
  // The same, as an operand of split work: marked, if it is replicated and may have a derivative.
  Var entering(const Var& value);
  Vars entering(VarSpan values);
  // Whether a derivative may reach it.
  bool moves(const Var& value) { return moves_[value]; }

  // ---- These take and give values of the new graph ----

  Var total(const Var& part);
  // The greatest or the least on any rank. It has no derivative.
  Var extreme(Combine combine, const Var& part);
  // The ranks' parts side by side, along an axis on which each has extent 1.
  Var from_each_rank(const Var& part, int axis);
  Var marked(const Var& replicated);

  // The number that an extent is for the whole batch, as an i64.
  Var number(const Dim& extent);
  // How many examples the earlier ranks have.
  Var examples_before();

  const Batch& batch;
  const distributed::Group group;
  Layouts layouts;

 private:
  Var all_examples();
  // An extent without the batch, as a number. It is an IndexError if that differs between ranks.
  Var agreed(const Dim& extent);
  void count_examples();

  Borrowed* borrowed_ = nullptr;
  bool is_local_ = false, exchanges_ = false;
  Var all_examples_, examples_before_;
  std::map<std::string, Var> agreed_;
  ValueMap<Var> shares_, marks_, outer_value_;
  ValueMap<bool> moves_, is_result_;
};

}  // namespace tenon::shares
