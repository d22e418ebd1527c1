// Keeps the zeros of a derivative zero.
//
// A derivative is a graph that is linear in its seeds. Some of its elements are zero by construction: those that a
// slice, a gather or a `where` dropped, and the cotangent of a carry that nothing reads. Times an infinite slope they
// would be NaN. So each linear value gets masks of its elements that may be other than zero, and each product with a
// factor that may not be finite is guarded by one. For the gradient of sum(log(x)[1:]) at x = [0, 4]:
//
//     cotangent of log(x)   [0, 1]                                 mask [false, true]
//     unguarded             [0, 1] / x                           = [NaN, 0.25]
//     guarded               where([false, true], [0, 1] / x, 0)  = [0, 0.25]
//
// A zero that is merely computed has no such mask. It must not beat an infinity: square(sqrt(x)) at 0 has slope 1.
//
// The transposed graph is linear too, so this serves both modes; and a guard is a `where`, which the next order of
// derivative treats like any other. Masks that no guard uses never reach the plan.
//
// The walk handles chains of elementwise ops, loops and branches. Any other op says how masks pass through it, and
// guards its own factors: see ops/guarding.hpp.
#pragma once

#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/guarding.hpp"

namespace tenon {

// `outputs`, which are linear in `seeds`, with guards, and with `values` in place of the seeds. Empty Vars are zero.
// It is the last step of every derivative, so it first applies `with_forward_rules`.
Vars guarded(const Vars& outputs, const Vars& seeds, const Vars& values, Direction direction);

// One walk over a linear graph, or over a body in one.
class Guards {
 public:
  explicit Guards(Direction direction, int repeats = 0) : direction_(direction), repeats_(repeats) {}

  void seed(const Var& seed, const Var& value, const Support& support);
  // The outputs, guarded.
  Vars walk(const Vars& outputs);
  // The same for a graph that is walked a piece at a time. `order` has the nodes of one piece.
  Vars walk(const Vars& outputs, const Nodes& order);
  // Lets later pieces start from a seed that stands for an output of this one.
  void resume_at(const Var& seed, const Var& output);
  // Of a value that has been walked. One that is not linear is either zeros or unknown.
  Support support_of(const Var& value);

 private:
  // A guard waits until the value leaves a chain of elementwise ops, so that one `where` serves the whole chain.
  struct Linear {
    Var value;
    Support support;
    Guard pending = Guard::none;
    Var gate = {};  // The gates within this chain. That mask takes no reduction, so every factor is guarded by it.
    bool has_local_gate = false;  // Whether `gate` holds one that the support does not.
  };

  bool is_linear(const Var& value) { return is_set(linear_[value].value); }
  Var settled(const Var& value);
  Vars settled(VarSpan values);
  Var gate_of(const Var& value) { return is_linear(value) ? linear_[value].gate : support_of(value).active; }
  // Of each value; for one that is not a float, everywhere.
  std::vector<Support> supports_of(VarSpan values);

  Linear visit(const NodePtr& node);
  Linear visit_function(const NodePtr& node);
  Linear visit_where(const NodePtr& node);
  Linear visit_scaling(const NodePtr& node, std::size_t operand);
  Linear ask_op(const NodePtr& node);

  // In guards_bodies.cpp.
  std::vector<Linear> visit_branch(const NodePtr& node);
  std::vector<Linear> visit_loop(const NodePtr& node);

  Direction direction_;
  int repeats_;  // How many of the enclosing loops are being walked a second time.
  Vars seeds_;
  ValueMap<Linear> linear_;
};

}  // namespace tenon
