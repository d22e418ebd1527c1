// The primitive behind every implicit derivative.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// Operands: a vector b, then the values that a linear map A depends on. It is the x with A x = b.
//
// Its derivatives come from that equation, and never look inside the solver. Differentiating gives A dx = db - dA x,
// which is this op again; and its transpose is this op with A^T. So every order follows. The first pass puts the solver
// in its place.
struct LinearSolve {
  // Each body takes the operands, with any vector in the place of b.
  struct System {
    Body solve, apply;
  };
  System forward, transposed;

  static std::string_view name() { return "linear_solve"; }
  static Traits traits() { return {.can_fail = true}; }
  Fields fields() {
    return {{"solve", &forward.solve},
            {"apply", &forward.apply},
            {"solve_transposed", &transposed.solve},
            {"apply_transposed", &transposed.apply}};
  }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  void reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const;
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const;
  void check(const Form& form) const;
};

}  // namespace tenon
