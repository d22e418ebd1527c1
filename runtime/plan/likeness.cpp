#include "runtime/plan/likeness.hpp"

#include "graph/leaves.hpp"
#include "graph/traverse.hpp"

namespace tenon {
namespace {

template <class Map>
std::size_t number_in(Map& numbers, typename Map::key_type key) {
  return numbers.try_emplace(std::move(key), numbers.size()).first->second;
}

}  // namespace

void Likeness::spell(const Shape& shape, Spelling& spelling) { spelling.push_back(number_in(shapes_, shape)); }

void Likeness::spell(const Type& type, Spelling& spelling) {
  spelling.push_back(static_cast<std::size_t>(type.dtype));
  spell(type.shape, spelling);
}

void Likeness::spell(const Node& node, Spelling& spelling) {
  // A kernel that can fail knows which line to blame, so it is like no other. That covers loops and their rows.
  spelling.push_back(node.op->traits().can_fail ? node.id + 1 : 0);
  spelling.push_back(number_in(ops_, with_bodies(node.op, [](const Body&) { return Body(); })));
  spelling.push_back(node.operands.size());
  spelling.push_back(node.types.size());
  for (const Type& type : node.types) spell(type, spelling);
  if (node.op->traits().can_fail) return;
  for (const Body* body : bodies_of(*node.op)) spell(*body, spelling);
}

void Likeness::spell(const Body& body, Spelling& spelling) {
  ValueMap<std::size_t> places;  // From 1, in the order in which values are made.
  std::size_t count = 0;
  spelling.push_back(body.parameters.size());
  for (const Var& parameter : body.parameters) {
    places[parameter] = ++count;
    spell(type_of(parameter), spelling);
  }
  const Nodes order = topological_order(body.results);
  spelling.push_back(order.size());
  for (const NodePtr& node : order) {
    spelling.push_back(places[*node]);
    if (places[*node] > 0) continue;
    spell(*node, spelling);
    for (const Var& operand : node->operands) spelling.push_back(places[operand]);
    for (const Var& output : outputs_of(node)) places[output] = ++count;
  }
  spelling.push_back(body.results.size());
  for (const Var& result : body.results) spelling.push_back(places[result]);
}

std::size_t Likeness::kind_of(const PlannedNode& planned) {
  const Node& node = *planned.node;
  Spelling spelling{planned.commits ? 1U : 0U, planned.journaled.size()};
  spell(node, spelling);
  for (const std::optional<std::size_t>& operand : planned.overwrites)
    spelling.push_back(operand.value_or(node.operands.size()));
  spelling.push_back(planned.output_strides.size());
  for (const Shape& strides : planned.output_strides) spell(strides, spelling);
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const Var& operand = node.operands[i];
    spell(type_of(operand), spelling);
    spell(planned.strides[i], spelling);
    // A kernel may take a uniform operand's value for granted.
    spelling.push_back(made_by<Full>(operand) != nullptr ? 1 + number_in(ops_, node_of(operand)->op) : 0);
  }
  return number_in(kinds_, std::move(spelling));
}

}  // namespace tenon
