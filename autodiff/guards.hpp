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
#pragma once

#include "autodiff/hazards.hpp"
#include "core/function_ref.hpp"
#include "graph/value_map.hpp"
#include "ops/build.hpp"

namespace tenon {

enum class Direction : std::uint8_t { forward, reverse };

// `outputs`, which are linear in `seeds`, with guards, and with `values` in place of the seeds. Empty Vars are zero.
Vars guarded(const Vars& outputs, const Vars& seeds, const Vars& values, Direction direction);

// Where a linear value may be other than zero. See masks.hpp.
struct Support {
  // False for what the cost never reads. The data there may be anything, so every factor is guarded by it.
  Var read;
  // False too behind a closed gate, such as relu's, and where no tangent arrives. Networks are full of these, so only
  // factors with a real hazard are guarded by it.
  Var active;

  bool is_everywhere() const { return !is_set(read) && !is_set(active); }
};

// One walk over a linear graph, or over a body in one.
class Guards {
 public:
  explicit Guards(Direction direction, int repeats = 0) : direction_(direction), repeats_(repeats) {}

  void seed(const Var& seed, const Var& value, const Support& support);
  // The outputs, guarded.
  Vars walk(const Vars& outputs);
  // Of a value that has been walked. One that is not linear is either zeros or unknown.
  Support support_of(const Var& value);

 private:
  enum class Guard : std::uint8_t { none, read, active };

  // A guard waits until the value leaves a chain of elementwise ops, so that one `where` serves the whole chain.
  struct Linear {
    Var value;
    Support support;
    Guard pending = Guard::none;
    Var gate = {};  // The gates within this chain. That mask takes no reduction, so every factor is guarded by it.
  };

  bool is_linear(const Var& value) { return is_set(linear_[value].value); }
  Var settled(const Var& value);
  Vars settled(VarSpan values);
  Var gate_of(const Var& value) { return is_linear(value) ? linear_[value].gate : support_of(value).active; }
  static Guard guard_for(Hazard hazard, Hazard least_for_active, const Support& support);
  static Var mask_for(Guard guard, const Support& support);
  // Makes both masks of a result from those of the operands.
  Support mapped(VarSpan operands, FunctionRef<Var(const Vars& masks)> make);

  Linear visit(const NodePtr& node);
  Linear visit_function(const NodePtr& node);
  Linear visit_where(const NodePtr& node);
  Linear visit_movement(const NodePtr& node);
  Linear visit_scaling(const NodePtr& node, std::size_t operand);

  // In guards_products.cpp.
  Linear visit_contraction(const NodePtr& node, std::size_t operand);
  Linear visit_convolution(const NodePtr& node, std::size_t operand);
  Linear visit_solve(const NodePtr& node);
  Linear visit_recurrence(const NodePtr& node);

  // In guards_bodies.cpp.
  std::vector<Linear> visit_branch(const NodePtr& node);
  std::vector<Linear> visit_loop(const NodePtr& node);

  Direction direction_;
  int repeats_;  // How many of the enclosing loops are being walked a second time.
  Vars seeds_;
  ValueMap<Linear> linear_;
};

}  // namespace tenon
