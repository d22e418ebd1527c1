// A loaded graph, used as a part of another.
#include <tenon/graph.hpp>

#include "graph/leaves.hpp"
#include "graph/traverse.hpp"

namespace tenon {
namespace {

// Each name that is a whole extent of an input means the first argument's extent in that place.
Meanings meanings_from(const Vars& inputs, const Vars& arguments) {
  Meanings meanings;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (int axis = 0; axis < inputs[i].rank() && inputs[i].rank() == arguments[i].rank(); ++axis)
      for (const std::string& name : names_in(inputs[i].dim(axis)))
        if (inputs[i].dim(axis) == Dim(name)) meanings.emplace(name, arguments[i].dim(axis));
  }
  return meanings;
}

}  // namespace

Vars outputs_for(const Graph& graph, const Vars& arguments, Location where) {
  const Site site("outputs_for", where, arguments);
  if (!graph.updates.empty()) fail<GraphError>("the graph has updates, which would be lost");
  if (arguments.size() != graph.inputs.size())
    fail<GraphError>("the graph has {} inputs, but is given {}", graph.inputs.size(), arguments.size());
  const Meanings meanings = meanings_from(graph.inputs, arguments);
  const auto renamed = [&](const Dim& extent) { return with_meanings(extent, meanings); };
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    Type expected = type_of(graph.inputs[i]);
    std::ranges::transform(expected.shape, expected.shape.begin(), renamed);
    require_type(arguments[i], expected, "the argument for " + describe(graph.inputs[i]));
  }
  return rebuild(graph.outputs, graph.inputs, arguments, [&](const NodePtr& node, Vars operands) {
    const OpPtr op = node->op->is<Input>() ? node->op : with_extents(node->op, renamed);
    if (op == node->op) return remake_if_changed(node, std::move(operands));
    const Site own_site(node->origin, operands);
    const Typing typing = node->weak ? Typing::weak : node->is_f32_by_default ? Typing::by_default : Typing::strong;
    return outputs_of(make_node(op, operands, typing, node->unrounded));
  });
}

}  // namespace tenon
