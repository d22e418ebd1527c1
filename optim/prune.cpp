#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

using Flags = std::vector<bool>;

template <class List>
List flagged(const List& items, const Flags& keep, std::size_t first_flag = 0) {
  List kept;
  for (std::size_t i = 0; i < items.size(); ++i)
    if (keep[first_flag + i]) kept.push_back(items[i]);
  return kept;
}

Flags needed_by(const Vars& results, const Vars& parameters) {
  ValueMap<bool> needed;
  for (const NodePtr& node : topological_order(results)) needed[*node] = true;
  return needed[parameters];
}

// What is left of a node: flags for its outputs and for its operands.
struct Kept {
  Flags outputs, operands;
};

// A carry stays if anything that stays reads it.
Kept kept_of(const Loop& loop, Flags outputs) {
  const Body& body = loop.body;
  ValueMap<std::size_t> carry;
  for (std::size_t i = 1; std::cmp_less_equal(i, loop.carries); ++i) carry[body.parameters[i - 1]] = i;
  outputs[0] = true;
  ValueMap<bool> needed;
  for (Vars open = flagged(body.results, outputs); !open.empty();)
    for (const NodePtr& node :
         topological_order(std::exchange(open, {}), [&](const Var& x) { return needed[*node_of(x)]; })) {
      needed[*node] = true;
      if (const std::size_t i = carry[*node]; i != 0 && !outputs[i]) {
        outputs[i] = true;
        open.push_back(body.results[i]);
      }
    }
  Flags operands = joined(Flags{true}, needed[body.parameters]);
  std::copy_n(outputs.begin(), 1 + loop.carries, operands.begin());
  return {outputs, operands};
}

Kept kept_of(const Branch& branch, const Flags& outputs) {
  Flags operands(branch.bodies[0].parameters.size());
  if (branch.bodies.size() > 1) operands[0] = true;
  for (const Body& body : branch.bodies) {
    const Flags needed = needed_by(flagged(body.results, outputs), body.parameters);
    for (std::size_t i = 0; i < needed.size(); ++i) operands[i] = operands[i] || needed[i];
  }
  return {outputs, operands};
}

OpPtr pruned(const Op& op, const Kept& kept) {
  if (const Loop* loop = op.as<Loop>()) {
    const auto count = [&](int first, int size) {
      return static_cast<int>(std::count(kept.operands.begin() + first, kept.operands.begin() + first + size, true));
    };
    const Body body{flagged(loop->body.parameters, kept.operands, 1), flagged(loop->body.results, kept.outputs)};
    return make_op(
        Loop{body, loop->length, count(1, loop->carries), count(1 + loop->carries, loop->sequences), loop->reverse});
  }
  Branch branch = *op.as<Branch>();
  for (Body& body : branch.bodies)
    body = {flagged(body.parameters, kept.operands), flagged(body.results, kept.outputs)};
  return make_op(branch);
}

}  // namespace

const Rewrites& pruning_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("prune-outputs", Accuracy::exact,
                "a loop or a branch loses the outputs, carries and operands that nothing uses")};
  return rules;
}

Vars prune(const Vars& outputs, const RewriteContext& context) {
  if (!context.allows("prune-outputs")) return outputs;
  const SortedGraph graph(outputs);
  ValueMap<bool> used;
  used.fill(outputs, true);
  std::unordered_map<const Node*, Kept> changes;
  for (auto next = graph.order.rbegin(); next != graph.order.rend(); ++next) {
    const Node& node = **next;
    const Flags wanted = used[outputs_of(*next)];
    if (std::ranges::count(wanted, true) == 0) continue;
    const Loop* loop = node.op->as<Loop>();
    const Branch* branch = node.op->as<Branch>();
    if (loop == nullptr && branch == nullptr) {
      used.fill(node.operands, true);
      continue;
    }
    const Kept kept = loop != nullptr ? kept_of(*loop, wanted) : kept_of(*branch, wanted);
    used.fill(flagged(to_vars(node.operands), kept.operands), true);
    if (std::ranges::count(joined(kept.outputs, kept.operands), false) > 0) changes.emplace(&node, kept);
  }
  if (changes.empty()) return outputs;

  // A dropped output keeps its old value, which only dead nodes will see.
  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    const auto change = changes.find(node.get());
    if (change == changes.end()) return remake_if_changed(node, std::move(operands));
    const Kept& kept = change->second;
    const Site site(node->origin);
    const NodePtr lean = make_node(pruned(*node->op, kept), flagged(operands, kept.operands));
    if (!context.accepts("prune-outputs", output_of(node), output_of(lean)))
      return remake_if_changed(node, std::move(operands));
    Vars values = outputs_of(node);
    for (std::size_t i = 0, next = 0; i < values.size(); ++i)
      if (kept.outputs[i]) values[i] = output_of(lean, next++);
    return values;
  });
}

}  // namespace tenon
