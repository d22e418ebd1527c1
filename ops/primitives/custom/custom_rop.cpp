#include "ops/primitives/custom/custom_rop.hpp"

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/primitives/custom/transposed.hpp"
#include "ops/separate.hpp"

namespace tenon {
namespace {

// A solver's steps are not linear even where its result is, and nobody can see into a user's kernel.
bool hides_linearity(const Vars& results, const Vars& tangents) {
  ValueMap<bool> is_linear = dependents(results, tangents);
  return std::ranges::any_of(nodes_since(tangents, results), [&](const NodePtr& node) {
    return is_linear[*node] && (runs_bodies(*node) || node->op->traits().is_users);
  });
}

}  // namespace

void CustomRop::reference(const Tensors& x, const Tensors& y) {
  for (std::size_t i = 0; i < y.size(); ++i) copy_elements(y[i], x[i]);
}

Vars CustomRop::jvp(const Jvp& given) const {
  const std::size_t operands = given.x.size(), first_captured = value_count() + static_cast<std::size_t>(inputs);
  const Vars dx = inputs_among(given.dx);
  Vars dy(value_count());
  if (std::ranges::any_of(dx, is_set)) dy = separated(values_among(rule.results), part_of(rule.parameters, operands));

  Vars from = rule.parameters, moving(operands);
  Vars to = joined(joined(given.y, part_of(given.x, value_count())), or_zeros_like(dx, inputs_among(given.x)));
  for (std::size_t i = first_captured; i < operands; ++i) {
    if (!is_set(given.dx[i])) continue;
    from.push_back(moving[i] = placeholder(type_of(given.x[i])));
    to.push_back(given.dx[i]);
  }
  const Vars through_captured = given.transforms.jvp(formulas(), part_of(rule.parameters, 0, operands), moving);
  for (std::size_t i = 0; i < dy.size(); ++i)
    dy[i] = is_float(given.y[i].dtype()) ? sum_of(dy[i], through_captured[i]) : Var();
  return substitute_in_set(dy, from, to);
}

// Here another rule has applied the function to a tangent, so the function must be linear. Its formula is transposed
// where that can be done, which proves it. Otherwise, or if it has a reverse rule, it is taken for its own derivative.
Vars CustomRop::transpose(const Transposing& given) const {
  Vars at_zero = given.x, at_tangents = given.x, tangents(given.x.size());
  for (std::size_t i = 0; i < given.x.size(); ++i) {
    if (!given.linear[i]) continue;
    at_zero[i] = at_tangents[i] = zeros_of(type_of(given.x[i]));
    if (i >= value_count()) at_tangents[i] = tangents[i] = placeholder(type_of(given.x[i]));
  }
  const Vars sources = only_set(tangents);
  Vars linear = substitute(formulas(), part_of(rule.parameters, 0, given.x.size()), at_tangents);
  if (made_by<Transposed>(rule.results[0]) != nullptr || hides_linearity(linear, sources)) {
    linear = jvp({at_zero, values_among(at_zero), tangents, given.transforms});
  } else {
    linear = separated(linear, sources, only_set(at_tangents));
  }
  return given.transforms.transpose(linear, given.cotangents, tangents);
}

Vars CustomRop::batch(const Batching& given) const {
  Vars x = given.x;
  for (std::size_t i = 0; i < value_count(); ++i) x[i] = with_lanes(x[i], given.batched[i], given.lanes);
  const Vars parameters = placeholders_for(joined(x, inputs_among(x)));
  return emit_all(CustomRop{{parameters, batched_results(rule, parameters, given)}, inputs, is_list}, x);
}

void CustomRop::check(const Form& form) const {
  const Vars& x = form.x;
  form.require(value_count() == 1 || (is_list && value_count() > 1), "a rule for each value");
  form.require(inputs >= 0 && value_count() + static_cast<std::size_t>(inputs) <= x.size(), "a value and its inputs");
  form.require(types_of(rule.parameters) == types_of(joined(x, inputs_among(x))) &&
                   types_of(rule.results) == types_of(joined(values_among(x), values_among(x))),
               "a rule that takes its operands and their tangents, and gives a tangent and the value");
}

}  // namespace tenon
