// Singular values cost much less without their vectors. Only the finished graph can tell that those are unused, since
// the derivative of the values reads them.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"
#include "optim/passes.hpp"

namespace tenon {

const Rewrites& unused_vector_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("values-alone", Accuracy::rounding, "an SVD whose vectors nothing uses finds only the values")};
  return rules;
}

Vars drop_unused_vectors(const Vars& outputs, const RewriteContext& context) {
  if (!context.allows("values-alone")) return outputs;
  const SortedGraph graph(outputs);
  if (std::ranges::none_of(graph.order, [](const NodePtr& node) { return node->op->is<Svd>(); })) return outputs;
  ValueMap<bool> used;
  used.fill(outputs, true);
  for (const NodePtr& node : graph.order) used.fill(node->operands, true);

  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    if (!node->op->is<Svd>() || used[output_of(node, 0)] || used[output_of(node, 2)])
      return remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    const Var values = emit(SingularValues{}, operands);
    if (!context.accepts("values-alone", output_of(node, 1), values))
      return remake_if_changed(node, std::move(operands));
    return with_item(outputs_of(node), 1, values);
  });
}

}  // namespace tenon
