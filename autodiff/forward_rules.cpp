#include "autodiff/forward_rules.hpp"

#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/linear_solve.hpp"
#include "ops/primitives/custom/transposed.hpp"

namespace tenon {
namespace {

Body completed(const Body& body) { return {body.parameters, with_forward_rules(body.results, body.parameters)}; }

// The same op if none of the bodies that run has changed.
OpPtr completed(const Node& node) {
  bool has_changed = false;
  const auto complete = [&](const Body& body) {
    Body whole = completed(body);
    has_changed = has_changed || !same_values(whole.results, body.results);
    return whole;
  };
  OpPtr op = node.op;
  if (const auto* system = op->as<LinearSolve>()) {
    op = make_op(LinearSolve{{complete(system->forward.solve), complete(system->forward.apply)}, system->transposed});
  } else if (runs_bodies(node)) {
    op = with_bodies(op, complete);
  }
  return has_changed ? op : node.op;
}

bool may_change(const NodePtr& node) { return node->op->is<Transposed, LinearSolve>() || runs_bodies(*node); }

}  // namespace

Vars with_forward_rules(const Vars& outputs, const Vars& seeds) {
  const Vars roots = only_set(outputs);
  if (std::ranges::none_of(nodes_since(seeds, roots), may_change)) return outputs;
  ValueMap<Var> whole;
  whole.set(roots, rebuild_dependents(roots, seeds, seeds, [](const NodePtr& node, Vars operands) {
              const Site site(node->origin, operands);
              if (const auto* map = node->op->as<Transposed>()) {
                const Vars parameters = placeholders_for(operands);
                const Body forward = completed({parameters, map->spelled_out(parameters, transforms)});
                return substitute(forward.results, parameters, operands);
              }
              const OpPtr op = completed(*node);
              return op == node->op ? remake_if_changed(node, std::move(operands))
                                    : outputs_of(make_node(op, operands, Typing::strong));
            }));
  Vars results;
  for (const Var& output : outputs) results.push_back(is_set(output) ? whole[output] : Var());
  return results;
}

}  // namespace tenon
