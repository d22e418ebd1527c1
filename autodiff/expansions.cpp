#include "autodiff/expansions.hpp"

namespace tenon {
namespace {

// These bound the search for each node. Giving up costs only speed.
constexpr std::size_t most_candidates = 64;
constexpr int most_nodes_compared = 32;

// One definition, on its way to a copy.
struct Copying {
  ValueMap<Var> made;
  ValueMap<bool> is_parameter;
  ValueMap<bool> holds_number;  // It is one of the definition's leaves, or depends on one.

  // Whether a node of the graph computes this part of the definition.
  bool matches(const Node& part, const Node& candidate, int& budget) {
    const auto stands_for = [&](const Var& own, const Var& other) {
      if (is_parameter[own] || holds_number[own]) return made[own].is(other);
      return Access::index(own) == Access::index(other) && matches(*node_of(own), *node_of(other), budget);
    };
    return --budget >= 0 && part.op->equals(*candidate.op) &&
           std::ranges::equal(part.operands, candidate.operands, stands_for);
  }

  NodePtr earlier_copy_of(const Node& part, ValueMap<Nodes>& users) {
    const Nodes* candidates = nullptr;
    for (const Var& operand : part.operands)
      if (holds_number[operand] && (candidates == nullptr || users[made[operand]].size() < candidates->size()))
        candidates = &users[made[operand]];
    for (std::size_t i = 0; candidates != nullptr && i < std::min(candidates->size(), most_candidates); ++i)
      if (int budget = most_nodes_compared; matches(part, *(*candidates)[i], budget)) return (*candidates)[i];
    return nullptr;
  }
};

}  // namespace

Expansions::Expansions(const Nodes& nodes) {
  for (const NodePtr& node : nodes)
    for (const Var& operand : node->operands) users_[operand].push_back(node);
}

Vars Expansions::of(const Node& composite) {
  const Body& definition = *composite.op->definition();
  Copying copying;
  copying.made.set(definition.parameters, to_vars(composite.operands));
  copying.is_parameter.fill(definition.parameters, true);
  for (const NodePtr& part : topological_order(definition.results)) {
    if (copying.is_parameter[*part]) continue;
    const auto holds_number = [&](const Var& operand) { return copying.holds_number[operand]; };
    copying.holds_number.fill(outputs_of(part),
                              part->operands.empty() || std::ranges::any_of(part->operands, holds_number));
    const NodePtr earlier = copying.earlier_copy_of(*part, users_);
    copying.made.set(*part, earlier ? outputs_of(earlier) : remake_if_changed(part, copying.made[part->operands]));
  }
  return copying.made[definition.results];
}

}  // namespace tenon
