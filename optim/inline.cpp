// Composites give way to their definitions, and solvers come out of their rules, so that the other passes see all of
// the work.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/composites/composite.hpp"
#include "ops/primitives/custom/without_rules.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// Empty if the op stays.
std::string_view rule_for(const Op& op) {
  return op.definition() != nullptr ? "inline-composites" : only_holds_rules(op) ? "drop-derivative-rules" : "";
}

}  // namespace

// The reference code, which would run otherwise, rounds differently from the kernels.
const Rewrites& inlining_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("inline-composites", Accuracy::rounding,
                "a composite, such as attention or a norm, becomes its definition"),
      described("drop-derivative-rules", Accuracy::rounding,
                "linear_solve becomes its solver, and a custom_rop of several values becomes those")};
  return rules;
}

bool needs_inlining(const Vars& outputs) {
  return std::ranges::any_of(topological_order(outputs), [](const NodePtr& node) {
    const auto in_body = [](const Body* body) { return needs_inlining(body->results); };
    return !rule_for(*node->op).empty() || std::ranges::any_of(bodies_of(*node->op), in_body);
  });
}

Vars inline_composites(const Vars& outputs, const RewriteContext& context) {
  return SortedGraph(outputs).rebuilt([&](const NodePtr& node, Vars operands) {
    Vars named = remake_if_changed(node, operands);
    const std::string_view rule = rule_for(*node->op);
    if (rule.empty() || !context.allows(rule)) return named;
    const Vars plain = only_holds_rules(*node->op) ? without_rules(*node->op, operands) : inlined(*node->op, operands);
    return context.accepts(rule, named[0], plain[0]) ? plain : named;
  });
}

}  // namespace tenon
