// A value that a loop or a branch hands on as it is goes around the node. As a carry it would be copied at each step.
// Derivatives make many: the cotangent of a buffer that a loop only adds to is the same at every step.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

constexpr const char* rule_name = "bypass-unchanged";

// Each gives the node's outputs, or none if it hands nothing on.
Vars bypassing(const Loop& op, const Vars& operands) {
  const auto is_unchanged = [](const LoopParts::Link& carry) { return carry.next.is(carry.parameter); };
  LoopParts loop(op, operands);
  if (std::ranges::none_of(loop.carries, is_unchanged)) return {};
  const LoopParts::Links carries = loop.carries;
  std::ranges::copy_if(carries, std::back_inserter(loop.captured), is_unchanged);
  std::erase_if(loop.carries, is_unchanged);
  const LoopParts::Outputs made = loop.emit();
  Vars outputs{made.steps};
  for (auto changed = made.carries.begin(); const LoopParts::Link& carry : carries)
    outputs.push_back(is_unchanged(carry) ? carry.operand : *changed++);
  return joined(outputs, made.stacked);
}

Vars bypassing(const Branch& branch, const Vars& operands) {
  Vars outputs(branch.bodies[0].results.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Body& first = branch.bodies[0];
    const auto found = std::ranges::find_if(first.parameters, [&](const Var& x) { return x.is(first.results[i]); });
    const auto place = static_cast<std::size_t>(found - first.parameters.begin());
    const auto hands_it_on = [&](const Body& side) { return side.results[i].is(side.parameters[place]); };
    if (place < operands.size() && std::ranges::all_of(branch.bodies, hands_it_on)) outputs[i] = operands[place];
  }
  if (std::ranges::none_of(outputs, [](const Var& output) { return is_set(output); })) return {};
  // Pruning drops the outputs that are no longer used.
  const Vars own = emit_all(branch, operands);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (!is_set(outputs[i])) outputs[i] = own[i];
  return outputs;
}

}  // namespace

const Rewrites& bypassing_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described(rule_name, Accuracy::rounding, "a value that a loop or a branch only hands on goes around it")};
  return rules;
}

Vars bypass_unchanged(const Vars& outputs, const RewriteContext& context) {
  if (!context.allows(rule_name)) return outputs;
  return SortedGraph(outputs).rebuilt([&](const NodePtr& node, Vars operands) {
    if (!runs_bodies(*node)) return remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    const Loop* loop = node->op->as<Loop>();
    Vars made = loop != nullptr ? bypassing(*loop, operands) : bypassing(*node->op->as<Branch>(), operands);
    const bool fires = !made.empty() && context.accepts(rule_name, outputs_of(node).back(), made.back());
    return fires ? made : remake_if_changed(node, std::move(operands));
  });
}

}  // namespace tenon
