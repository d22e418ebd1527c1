#include "ops/primitives/custom/linear_solve.hpp"

#include "graph/evaluator.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/rules.hpp"

namespace tenon {

void LinearSolve::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, forward.solve, x);
}

Var LinearSolve::jvp(const Jvp& given) const {
  const Var from_map =
      jvp_of(forward.apply, with_item(given.x, 0, given.y[0]), with_item(given.dx, 0, Var()), given.transforms)[0];
  const Var right = sum_of(given.dx[0], is_set(from_map) ? -from_map : Var());
  return is_set(right) ? emit(*this, with_item(given.x, 0, right)) : Var();
}

Vars LinearSolve::transpose(const Transposing& given) const {
  if (std::ranges::count(part_of(given.linear, 1), true) > 0) fail_not_linear("the map of linear_solve");
  return with_item(Vars(given.x.size()), 0,
                   emit(LinearSolve{transposed, forward}, with_item(given.x, 0, given.cotangents[0])));
}

Var LinearSolve::batch(const Batching& given) const {
  const Vars x = with_item(given.x, 0, with_lanes(given.x[0], given.batched[0], given.lanes));
  LinearSolve wide = *this;
  for (const Field& field : wide.fields()) {
    Body& body = *std::get<Body*>(field.value);
    const Vars parameters = placeholders_for(x);
    body = {parameters, batched_results(body, parameters, given)};
  }
  return emit(wide, x);
}

void LinearSolve::check(const Form& form) const {
  form.at_least(1);
  form.floats();
  for (const Body* body : {&forward.solve, &forward.apply, &transposed.solve, &transposed.apply}) {
    form.takes(*body);
    form.require(types_of(body->results) == Types{type_of(form.x[0])},
                 "bodies that give a value like its first operand");
  }
}

}  // namespace tenon
