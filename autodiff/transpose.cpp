// Reverse mode is the transpose of forward mode, so the two cannot disagree.
#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon {

Vars transpose_linear(const Vars& outputs, const Vars& cotangents, const Vars& linear_inputs) {
  Vars roots, sources = linear_inputs;
  std::erase_if(sources, std::not_fn(is_set));
  ValueMap<Var> cotangent;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_set(outputs[i]) || !is_set(cotangents[i])) continue;
    roots.push_back(outputs[i]);
    cotangent[outputs[i]] = sum_of(cotangent[outputs[i]], cotangents[i]);
  }

  ValueMap<bool> is_linear = dependents(roots, sources);
  const Nodes order = topological_order(roots, [&](const Var& value) { return !is_linear[value]; });
  for (auto next = order.rbegin(); next != order.rend(); ++next) {
    const Node& node = **next;
    const Vars incoming = cotangent[outputs_of(*next)];
    if (node.operands.empty() || std::ranges::none_of(incoming, is_set)) continue;
    const Site site(Origin{node.origin.function, node.origin.where, true}, node.operands);
    const Vars outgoing = node.op->transpose({to_vars(node.operands), is_linear[node.operands], incoming, transforms});
    for (std::size_t i = 0; i < outgoing.size(); ++i)
      if (const Var& operand = node.operands[i]; is_linear[operand])
        cotangent[operand] = sum_of(cotangent[operand], outgoing[i]);
  }

  Vars found;
  for (const Var& input : linear_inputs) found.push_back(is_set(input) ? cotangent[input] : Var());
  return found;
}

}  // namespace tenon
