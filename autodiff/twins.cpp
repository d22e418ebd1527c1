#include "autodiff/twins.hpp"

#include "graph/traverse.hpp"
#include "ops/parts.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon {
namespace {

// Derivatives build on the parameters and values of the body that they were given, so twins are known by identity.
// Each function here gives the outputs of the first node and then those of the second, or nothing if they are no twins.

std::optional<std::size_t> place_of(const Var& value, const Vars& list) {
  const auto found = std::ranges::find_if(list, [&](const Var& item) { return item.is(value); });
  return found != list.end() ? std::optional(static_cast<std::size_t>(found - list.begin())) : std::nullopt;
}

Vars joined_branches(const Node& first, const Node& second) {
  Branch both = *first.op->as<Branch>();
  const std::vector<Body>& others = second.op->as<Branch>()->bodies;
  Vars operands = to_vars(first.operands);
  if (both.bodies.size() != 2 || others.size() != 2 || !both.bodies[0].parameters[0].is(others[0].parameters[0]))
    return {};
  for (std::size_t i = 0; i < second.operands.size(); ++i) {
    const std::optional<std::size_t> place = place_of(others[0].parameters[i], both.bodies[0].parameters);
    if (place &&
        !(operands[*place].is(second.operands[i]) && both.bodies[1].parameters[*place].is(others[1].parameters[i])))
      return {};
    if (place) continue;
    operands.push_back(second.operands[i]);
    for (const std::size_t side : {0U, 1U}) both.bodies[side].parameters.push_back(others[side].parameters[i]);
  }
  for (const std::size_t side : {0U, 1U})
    both.bodies[side].results = joined(both.bodies[side].results, others[side].results);
  return emit_all(both, operands);
}

Vars joined_loops(const Node& first, const Node& second) {
  const LoopParts one(*first.op->as<Loop>(), to_vars(first.operands));
  const LoopParts other(*second.op->as<Loop>(), to_vars(second.operands));
  if (one.length != other.length || one.reverse != other.reverse || !one.steps.is(other.steps) ||
      !one.keep_going.is(other.keep_going))
    return {};
  LoopParts both = one;
  for (const auto group : {&LoopParts::carries, &LoopParts::sequences, &LoopParts::captured})
    for (const LoopParts::Link& link : other.*group) {
      const std::optional<std::size_t> place = place_of(link.parameter, parameters_of(one.*group));
      if (!place) {
        if (place_of(link.parameter, parameters_of(one.links()))) return {};
        (both.*group).push_back(link);
      } else if (const LoopParts::Link& own = (one.*group)[*place];
                 !own.operand.is(link.operand) || !own.next.is(link.next)) {
        return {};
      }
    }
  both.outputs = joined(one.outputs, other.outputs);

  const LoopParts::Outputs made = both.emit();
  const Vars carries = parameters_of(both.carries);
  Vars outputs;
  auto next_stack = made.stacked.begin();
  for (const LoopParts* loop : {&one, &other}) {
    outputs.push_back(made.steps);
    for (const LoopParts::Link& carry : loop->carries)
      outputs.push_back(made.carries[place_of(carry.parameter, carries).value_or(0)]);
    for (std::size_t i = 0; i < loop->outputs.size(); ++i) outputs.push_back(*next_stack++);
  }
  return outputs;
}

// Whether the node gives a new version of this operand, as far as types can tell.
bool may_write(const Node& node, const Var& operand) { return std::ranges::count(node.types, type_of(operand)) > 0; }

bool needs(const NodePtr& later, const NodePtr& earlier) {
  const Vars outputs = outputs_of(earlier);
  return dependents(outputs_of(later), outputs)[*later];
}

// The results with one pair joined, if there is one.
std::optional<Vars> with_a_pair_joined(const Vars& results) {
  ValueMap<Nodes> users;  // The loops and branches so far that take a large value.
  for (const NodePtr& node : topological_order(results)) {
    if (!node->op->is<Loop, Branch>()) continue;
    for (const Var& operand : node->operands) {
      if (!is_large(operand)) continue;
      for (const NodePtr& earlier : users[operand]) {
        if (earlier == node || earlier->op->is<Loop>() != node->op->is<Loop>() ||
            !(may_write(*earlier, operand) || may_write(*node, operand)) || needs(node, earlier))
          continue;
        const Site site(earlier->origin);
        const Vars both = node->op->is<Loop>() ? joined_loops(*earlier, *node) : joined_branches(*earlier, *node);
        if (!both.empty()) return substitute(results, joined(outputs_of(earlier), outputs_of(node)), both);
      }
      users[operand].push_back(node);
    }
  }
  return std::nullopt;
}

// Outer twins go first, while their bodies are still the same.
Body with_all_joined(Body body) {
  while (const std::optional<Vars> results = with_a_pair_joined(body.results)) body.results = *results;
  return {body.parameters, with_twins_joined(body.results, 0)};
}

}  // namespace

Vars with_twins_joined(const Vars& results, std::uint64_t newest_kept) {
  const Nodes order = topological_order(results, [&](const Var& value) { return id_of(value) <= newest_kept; });
  if (std::ranges::none_of(order, [](const NodePtr& node) { return node->op->is<Loop, Branch>(); })) return results;
  ValueMap<Var> changed;
  const auto latest = [&](VarSpan values) {
    Vars found;
    for (const Var& value : values) found.push_back(is_set(changed[value]) ? changed[value] : value);
    return found;
  };
  for (const NodePtr& node : order) {
    bool has_twins = false;
    const auto join = [&](const Body& body) {
      Body lean = with_all_joined(body);
      has_twins = has_twins || !same_values(lean.results, body.results);
      return lean;
    };
    const OpPtr op = node->op->is<Loop, Branch>() ? with_bodies(node->op, join) : node->op;
    const Vars operands = latest(node->operands);
    if (!has_twins && same_values(operands, node->operands)) continue;
    const Site site(node->origin);
    changed.set(*node, outputs_of(has_twins ? make_node(op, operands) : remake_node(*node, operands)));
  }
  return latest(results);
}

}  // namespace tenon
