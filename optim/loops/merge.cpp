// A derivative runs the forward loop again, to stack other outputs. Loops with the same carries become one.
#include <deque>
#include <unordered_map>

#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/loop.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// Each loop is tried against only so many before it, to keep the pass linear.
constexpr std::size_t most_candidates = 16;

// `later`'s outputs in terms of `earlier`'s parameters, if it has the same carries and no operand of its own.
std::optional<Vars> outputs_within(const LoopParts& earlier, const LoopParts& later, const RewriteContext& context) {
  if (earlier.length != later.length || earlier.reverse != later.reverse || !earlier.steps.is(later.steps) ||
      !same_values(operands_of(earlier.carries), operands_of(later.carries)))
    return std::nullopt;
  Vars parameters = parameters_of(earlier.carries);
  for (const auto group : {&LoopParts::sequences, &LoopParts::captured}) {
    ValueMap<Var> parameter_for;
    for (const LoopParts::Link& link : earlier.*group)
      if (!is_set(parameter_for[link.operand])) parameter_for[link.operand] = link.parameter;
    parameters = joined(std::move(parameters), parameter_for[operands_of(later.*group)]);
  }
  if (!std::ranges::all_of(parameters, is_set)) return std::nullopt;
  const Vars theirs = substitute(later.results(), parameters_of(later.links()), parameters);
  const Vars ours = joined(Vars{earlier.keep_going}, nexts_of(earlier.carries));
  const std::size_t state = ours.size();
  const Vars both = rewrite(joined(ours, part_of(theirs, 0, state)), {}, context.unobserved());
  if (!same_values(part_of(both, 0, state), part_of(both, state))) return std::nullopt;
  return part_of(theirs, state);
}

}  // namespace

const Rewrites& loop_merging_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("merge-loops", Accuracy::exact, "two loops with the same carries and operands become one")};
  return rules;
}

Vars merge_loops(const Vars& outputs, const RewriteContext& context) {
  if (!context.allows("merge-loops")) return outputs;
  struct Group {
    LoopParts loop;
    Vars merged = {};
  };
  struct Member {
    Group* group;
    std::size_t first_output;
  };
  std::deque<Group> groups;
  std::unordered_map<const Node*, Member> members;
  const SortedGraph graph(outputs);
  for (const NodePtr& node : graph.order) {
    const Loop* op = node->op->as<Loop>();
    if (op == nullptr) continue;
    const LoopParts loop(*op, to_vars(node->operands));
    for (std::size_t back = 1; back <= std::min(groups.size(), most_candidates) && !members.contains(node.get());
         ++back) {
      Group& group = groups[groups.size() - back];
      const std::optional<Vars> extra = outputs_within(group.loop, loop, context);
      if (!extra) continue;
      members.emplace(node.get(), Member{&group, group.loop.outputs.size()});
      group.loop.outputs = joined(std::move(group.loop.outputs), *extra);
    }
    if (!members.contains(node.get())) members.emplace(node.get(), Member{&groups.emplace_back(Group{loop}), 0});
  }
  if (members.size() == groups.size()) return outputs;

  // The first loop of a group comes before its other members in this order too.
  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    const auto member = members.find(node.get());
    if (member == members.end()) return remake_if_changed(node, std::move(operands));
    auto& [loop, merged] = *member->second.group;
    if (merged.empty()) {
      const Site site(node->origin);
      Loop op = *node->op->as<Loop>();
      op.body.results = rewrite(loop.results(), {}, context.unobserved());
      merged = emit_all(op, std::move(operands));
    } else if (!context.accepts("merge-loops", output_of(node), merged[0])) {
      return remake_if_changed(node, std::move(operands));
    }
    const std::size_t state = 1 + loop.carries.size();
    return joined(part_of(merged, 0, state),
                  part_of(merged, state + member->second.first_output, node->types.size() - state));
  });
}

}  // namespace tenon
