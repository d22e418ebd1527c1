#include "autodiff/solvers/verdict.hpp"

#include <cmath>

#include "graph/emit.hpp"

namespace tenon::solvers {

Demands::Demands(std::optional<double> tolerance, std::int64_t max_steps, OnFailure if_failed, DType narrowest)
    : goal{tolerance.value_or(std::pow(epsilon_of(narrowest), 0.75)), max_steps},
      accepted(tolerance ? 2 * *tolerance : std::sqrt(epsilon_of(narrowest))),
      on_failure(if_failed),
      precision(narrowest) {
  if (!(goal.tolerance >= 0)) fail<Error>("the tolerance cannot be negative or NaN, but is {}", goal.tolerance);
  if (max_steps < 0) fail<Error>("a count of steps cannot be negative, but is {}", max_steps);
}

Demands Demands::for_derivatives(std::int64_t max_steps) const {
  Demands linear(std::nullopt, max_steps, on_failure, precision);
  linear.goal.tolerance = std::max(linear.goal.tolerance, goal.tolerance);
  linear.accepted = std::max(linear.accepted, accepted);
  return linear;
}

Var judged(const Attempt& attempt, const Demands& demands) {
  const Var has_converged = attempt.residual <= attempt.tolerance * attempt.scale;
  const Var fault = fault_if(!(isfinite(attempt.residual) & isfinite(attempt.scale)), SolverFault::not_finite,
                             fault_if(!has_converged, SolverFault::not_converged));
  return unless_faulty(attempt.solution, fault, demands.on_failure, {attempt.tolerance, demands.goal.max_steps});
}

Var fault_if(const Var& condition, SolverFault fault, const Var& otherwise) {
  return where(condition, static_cast<int>(fault), otherwise);
}

// A product, unlike a `where`, passes the NaN on to derivatives.
Var unless_faulty(const Var& values, const Var& fault, OnFailure on_failure, const CheckSolver& check) {
  if (on_failure == OnFailure::ignore) return values;
  const Var checked = on_failure == OnFailure::error ? emit(check, {fault}) : fault;
  return values * where(checked == 0, ones({}, values.dtype()), std::numeric_limits<double>::quiet_NaN());
}

}  // namespace tenon::solvers
