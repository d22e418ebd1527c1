#include "ops/primitives/custom/without_rules.hpp"

#include "graph/traverse.hpp"
#include "ops/composites/composite.hpp"
#include "ops/primitives/custom/custom_rop.hpp"
#include "ops/primitives/custom/linear_solve.hpp"

namespace tenon {

bool only_holds_rules(const Op& op) { return op.is<LinearSolve, CustomRop>() && !op.traits().view; }

Vars without_rules(const Op& op, const Vars& operands) {
  if (const auto* marker = op.as<CustomRop>()) return marker->values_among(operands);
  const Body& solver = op.as<LinearSolve>()->forward.solve;
  const Vars plain = SortedGraph(solver.results).rebuilt([](const NodePtr& node, Vars inner) {
    return only_holds_rules(*node->op) ? without_rules(*node->op, inner) : remake_if_changed(node, std::move(inner));
  });
  return substitute(without_composites(plain), solver.parameters, operands);
}

}  // namespace tenon
