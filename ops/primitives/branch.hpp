// The primitive behind cond and recompute.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// Runs one of its bodies on its operands. Of two, the first runs if operand 0 is true. A lone body always runs: it
// serves to hide its intermediate values, since the derivative of a branch computes them again.
struct Branch {
  std::vector<Body> bodies;

  std::string_view name() const { return bodies.size() == 1 ? "recompute" : "cond"; }
  static Traits traits() { return {.opaque = true, .can_fail = true}; }
  Fields fields();
  Types infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  Vars jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Vars batch(const Batching& given) const;
  void check(const Form& form) const;
};

// Without the empty Vars.
Vars only_set(Vars values);
// The results as a body whose parameters stand for `operands`.
Body closed_over(const Vars& results, const Vars& operands);
// The body's results, all with lanes, on arguments of which some have them.
Vars batched_results(const Body& body, const Vars& arguments, const Batching& given);
// Only one of the two lists is computed, from `operands`.
Vars branch_on(const Var& predicate, const Vars& then, const Vars& otherwise, const Vars& operands);

}  // namespace tenon
