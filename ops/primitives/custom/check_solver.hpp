// The check that reports a solver's failure.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// Graph text holds these numbers.
enum class SolverFault : std::uint8_t { none, not_converged, not_finite, too_many_steps, step_too_small };

// Operand: SolverFaults, in i64. It is the operand, or a NumericError if any is not `none`. The fields are for that.
struct CheckSolver {
  double tolerance;
  Dim max_steps;

  static std::string_view name() { return "check_solver"; }
  static Traits traits() { return {.can_fail = true}; }
  Fields fields() { return {{"tolerance", &tolerance}, {"max_steps", &max_steps}}; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp&) { return {}; }
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  static void check(const Form& form);
  bool unroll(Unrolling& given) const;

  [[noreturn]] void refuse(std::int64_t fault) const;
};

}  // namespace tenon
