#include "ops/primitives/branch.hpp"

#include "graph/evaluator.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// For bodies in whose results an empty Var is zero. An output is empty if it is so in every body.
Vars emit_sparse(const std::vector<Body>& sparse, const Vars& operands) {
  Branch branch;
  for (const Body& body : sparse) branch.bodies.push_back({body.parameters, {}});
  Vars outputs(sparse[0].results.size());
  std::vector<std::size_t> kept;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Var& either = is_set(sparse[0].results[i]) ? sparse[0].results[i] : sparse.back().results[i];
    if (!is_set(either)) continue;
    kept.push_back(i);
    for (std::size_t side = 0; side < sparse.size(); ++side)
      branch.bodies[side].results.push_back(or_zeros(sparse[side].results[i], type_of(either)));
  }
  const Vars made = emit_all(branch, operands);
  for (std::size_t i = 0; i < kept.size(); ++i) outputs[kept[i]] = made[i];
  return outputs;
}

Var per_lane(const Var& mask, const Var& chosen, const Var& other) {
  return where(reshaped(mask, joined(mask.shape(), Shape(chosen.shape().size() - 1, 1))), chosen, other);
}

// One side, for the lanes in `mask`. The others repeat the work of an active lane, so they can raise no error and
// make no NaN of their own. If there is none, nothing runs.
Vars run_for_lanes(const Body& side, const Var& mask, const Batching& given) {
  const Var active_lane = argmax(concatenate({mask, zeros({1}, boolean)}), 0);
  Vars arguments = given.x;
  for (std::size_t i = 0; i < arguments.size(); ++i)
    if (given.batched[i])
      arguments[i] = per_lane(mask, given.x[i], emit(StopGradient{}, {emit(Gather{}, {given.x[i], active_lane})}));
  const Vars results = batched_results(side, arguments, given);
  Vars nothing;
  for (const Var& result : results) nothing.push_back(zeros_of(type_of(result)));
  return branch_on(any_true(mask), results, nothing, given.x);
}

}  // namespace

Vars only_set(Vars values) {
  std::erase_if(values, std::not_fn(is_set));
  return values;
}

Body closed_over(const Vars& results, const Vars& operands) {
  const Vars parameters = placeholders_for(operands);
  return {parameters, substitute(results, operands, parameters)};
}

Vars batched_results(const Body& body, const Vars& arguments, const Batching& given) {
  Vars results = given.transforms.batch(body.results, body.parameters, arguments, given.lanes);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = with_lanes(results[i], results[i].rank() > body.results[i].rank(), given.lanes);
  return results;
}

Vars branch_on(const Var& predicate, const Vars& then, const Vars& otherwise, const Vars& operands) {
  const Vars all = joined(Vars{predicate}, operands);
  return emit_all(Branch{{closed_over(then, all), closed_over(otherwise, all)}}, all);
}

Fields Branch::fields() {
  Fields all;
  for (Body& body : bodies) all.push_back({"body", &body});
  return all;
}

Types Branch::infer(const Vars& x) const {
  const Vars &then = bodies.front().results, &otherwise = bodies.back().results;
  if (bodies.size() > 1) require_type(x[0], {boolean, {}}, "the predicate");
  for (std::size_t i = 0; i < then.size(); ++i)
    require_type(otherwise[i], type_of(then[i]), fmt::format("to match the first side, result {} of the second", i));
  for (const Body& body : bodies)
    for (std::size_t i = 0; i < x.size(); ++i) require_type(x[i], type_of(body.parameters[i]), "a captured value");
  return types_of(then);
}

void Branch::check(const Form& form) const {
  form.at_least(bodies.size() - 1);
  for (const Body& body : bodies) form.takes(body);
  form.require(bodies.front().results.size() == bodies.back().results.size(), "as many results on each side");
}

void Branch::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, bodies.size() == 1 || x[0].item<bool>() ? bodies[0] : bodies[1], x);
}

Vars Branch::jvp(const Jvp& given) const {
  const Vars tangents = placeholders_for(given.dx);
  std::vector<Body> moved;
  for (const Body& body : bodies)
    moved.push_back(
        {joined(body.parameters, only_set(tangents)), given.transforms.jvp(body.results, body.parameters, tangents)});
  return emit_sparse(moved, joined(given.x, only_set(given.dx)));
}

Vars Branch::transpose(const Transposing& given) const {
  if (bodies.size() > 1 && given.linear[0]) fail_not_linear("the predicate of cond");
  const auto those = [&](Vars values, bool linear) {
    for (std::size_t i = 0; i < values.size(); ++i)
      if (given.linear[i] != linear) values[i] = Var();
    return values;
  };
  const Vars seeds = placeholders_for(given.cotangents);
  std::vector<Body> transposed;
  for (const Body& body : bodies)
    transposed.push_back({only_set(joined(those(body.parameters, false), seeds)),
                          given.transforms.transpose(body.results, seeds, those(body.parameters, true))});
  return emit_sparse(transposed, only_set(joined(those(given.x, false), given.cotangents)));
}

Vars Branch::batch(const Batching& given) const {
  if (bodies.size() == 1 || !given.batched[0]) {
    const Vars parameters = placeholders_for(given.x);
    Branch wide;
    for (const Body& body : bodies) wide.bodies.push_back({parameters, batched_results(body, parameters, given)});
    return emit_all(wide, given.x);
  }
  const Var& mask = given.x[0];
  Vars results = run_for_lanes(bodies[0], mask, given);
  const Vars otherwise = run_for_lanes(bodies[1], !mask, given);
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = per_lane(mask, results[i], otherwise[i]);
  return results;
}

}  // namespace tenon
