#include "autodiff/shares/over_shares.hpp"

#include "autodiff/shares/rules.hpp"
#include "ops/composites/composite.hpp"
#include "ops/primitives/views.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {

// No stabilising rule can see through a collective. So those that would have to, as for log(sum(exp(x))) along the
// batch, are applied first. None may reach across one of the values, in which a derivative may yet be taken.
Vars shares::prepared(const Batch& batch, const Vars& values) {
  const SortedGraph graph(without_composites(values));
  ValueMap<bool> is_listed;
  is_listed.fill(graph.outputs, true);
  const auto lens = [&](const Var& value) {
    return is_listed[value] || made_by<StopGradient>(value) != nullptr ? Var() : value;
  };
  const auto combines_examples = [&](const NodePtr& node) {
    return std::ranges::any_of(node->op->reduced_axes(),
                               [&](int axis) { return batch.is_in(node->operands[0].dim(axis)); });
  };
  const auto stabilised = [&](const Var& value) {
    const auto is_old = [newest = latest_id()](const Var& other) { return id_of(other) <= newest; };
    for (const Rewrite& rule : stabilising_rules()) {
      Var stable = !rule.root.empty() && rule.root == root_name(value) ? rule.apply(value, lens) : Var();
      if (is_set(stable) && std::ranges::any_of(topological_order({stable}, is_old), combines_examples)) return stable;
    }
    return value;
  };
  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    const Site site(node->origin);
    Vars made = remake_if_changed(node, std::move(operands));
    made[0] = stabilised(made[0]);
    is_listed.set(made, is_listed[outputs_of(node)]);
    return made;
  });
}

Vars distributed::over_shares(const Vars& values, const Dim& batch, const Group& group, Location where) {
  const Site site("over_shares", where);
  const shares::Batch shared_out(batch);
  if (!std::ranges::all_of(values, is_set)) fail_empty_var();
  if (group.size() == 1) return values;
  Vars results = shares::Scope(shared_out, group).rewritten(shares::prepared(shared_out, values));
  for (std::size_t i = 0; i < values.size(); ++i) Access::name(results[i]) = Access::name(values[i]);
  return results;
}

Vars over_shares_of(const Vars& inputs, const Vars& values, const distributed::Group& ranks) {
  if (ranks.size() == 1) return values;
  std::set<std::string> names;
  for (const Var& input : inputs)
    if (input.rank() > 0) names.merge(names_in(input.dim(0)));
  if (names.size() != 1)
    fail<ShapeError>("ranks share out the inputs' first extent, which must be one name, but there are {}",
                     names.size());
  return distributed::over_shares(values, *names.begin(), ranks);
}

}  // namespace tenon
