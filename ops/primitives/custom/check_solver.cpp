#include "ops/primitives/custom/check_solver.hpp"

#include "core/array.hpp"
#include "ops/unrolling.hpp"

namespace tenon {

void CheckSolver::refuse(std::int64_t fault) const {
  const auto is = [fault](SolverFault kind) { return fault == static_cast<std::int64_t>(kind); };
  if (is(SolverFault::not_finite))
    fail<NumericError>(
        "the solver diverged: its values are no longer finite. Either the problem is singular or has a "
        "NaN in it, or it needs another start or another solver");
  if (is(SolverFault::too_many_steps))
    fail<NumericError>("the solver needs over max_steps = {} steps between two times; the equation may be stiff",
                       str(max_steps));
  if (is(SolverFault::step_too_small))
    fail<NumericError>(
        "the solver diverged: its step has shrunk to nothing, so the solution or its slope is no longer "
        "finite, or the tolerance of {:.2g} is below the rounding error",
        tolerance);
  fail<NumericError>(
      "the solver did not converge: its relative residual is still over {:.2g}, with max_steps = {}. "
      "The problem may have no solution, need more steps, or be too ill conditioned for its dtype",
      tolerance, str(max_steps));
}

void CheckSolver::check(const Form& form) {
  form.operands(1);
  form.require(form.x[0].dtype() == i64, "faults in i64");
}

void CheckSolver::reference(const Tensors& x, const Tensor& y) const {
  for (const std::int64_t fault : x[0].to_vector<std::int64_t>())
    if (fault != 0) refuse(fault);
  copy_elements(y, x[0]);
}

bool CheckSolver::unroll(Unrolling& given) const {
  return given.define(2, [&](const Extents& index) {
    const Element fault = given.at(0, index);
    given.require(given.apply(Fn::equal, {fault, given.integer(0)}), fault,
                  [check = *this](std::int64_t found, Sizes) { check.refuse(found); });
    return fault;
  });
}

}  // namespace tenon
