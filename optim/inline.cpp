// Composites give way to their definitions, so that the other passes see all of the work.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/composites/composite.hpp"
#include "optim/passes.hpp"

namespace tenon {

// The reference code, which would run otherwise, rounds differently from the kernels.
const Rewrites& inlining_rules() {
  static const NeverDestroyed<Rewrites> rules{described(
      "inline-composites", Accuracy::rounding, "a composite, such as attention or a norm, becomes its definition")};
  return rules;
}

Vars inline_composites(const Vars& outputs, const RewriteContext& context) {
  if (!context.allows("inline-composites")) return outputs;
  return SortedGraph(outputs).rebuilt([&](const NodePtr& node, Vars operands) {
    Vars named = remake_if_changed(node, operands);
    if (node->op->definition() == nullptr) return named;
    const Vars spelled_out = inlined(*node->op, operands);
    return context.accepts("inline-composites", named[0], spelled_out[0]) ? spelled_out : named;
  });
}

}  // namespace tenon
