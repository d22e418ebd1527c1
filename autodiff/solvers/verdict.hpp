// What is asked of a solver, and what becomes of an answer that falls short.
#pragma once

#include "autodiff/solvers/unknowns.hpp"
#include "ops/primitives/custom/check_solver.hpp"

namespace tenon::solvers {

// A residual within so many epsilons of its terms' size is as small as rounding allows.
inline constexpr double rounding_units = 16;

struct Demands {
  // An Error if a setting is out of range.
  Demands(std::optional<double> tolerance, std::int64_t max_steps, OnFailure if_failed, DType narrowest);

  // With other steps, and a tolerance that rounding may get in the way of.
  Demands for_derivatives(std::int64_t max_steps) const;

  Goal goal;
  // Of a residual that is measured afresh, which rounding makes larger than the one that the solver saw.
  double accepted;
  OnFailure on_failure;
  DType precision;
};

// The answer has converged if residual <= tolerance * scale.
struct Attempt {
  Var solution, residual, scale;
  double tolerance;
};

// The solution, checked as the demands say.
Var judged(const Attempt& attempt, const Demands& demands);

// A SolverFault in i64: `fault` where the condition holds, and `otherwise` elsewhere.
Var fault_if(const Var& condition, SolverFault fault, const Var& otherwise = zeros({}, i64));
// The values, or what `on_failure` makes of them at a fault.
Var unless_faulty(const Var& values, const Var& fault, OnFailure on_failure, const CheckSolver& check);

}  // namespace tenon::solvers
