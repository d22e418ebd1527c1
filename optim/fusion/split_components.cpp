// Work on all pairs of short vectors is split into work on each of their components.
//
// The differences of 2,000 points in space have the shape [2000, 2000, 3], and rows of 3 fill no vector. As three
// values of [2000, 2000] they do, and the sum over the components is elementwise work that fuses with the rest:
//
//     sum(square(a - b), 2)    ->    square(a0 - b0) + square(a1 - b1) + square(a2 - b2)
//
// That is free only if the values come from broadcasts of small ones, and end in reductions.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/combine.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/views.hpp"
#include "optim/passes.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

constexpr std::int64_t most_components = 8;
constexpr double least_elements = 1 << 15, least_expansion = 8;

bool has_components(const Shape& shape) {
  const std::int64_t count = shape.size() >= 2 ? shape.back().known().value_or(0) : 0;
  return count >= 2 && count <= most_components && is_nonempty(shape) && element_count(shape) >= least_elements;
}

Shape without_last(const Shape& shape) { return part_of(shape, 0, shape.empty() ? 0 : shape.size() - 1); }

// Whether its components can be had for next to nothing.
bool is_spread(const Var& value) {
  if (made_by<Broadcast>(value) == nullptr) return made_by<Full>(value) != nullptr;
  const Shape& source = operands_of(value)[0].shape();
  return source.empty() || source.back() == 1 ||
         least_expansion * element_count(source) <= element_count(value.shape());
}

Vars components_of_spread(const Var& value) {
  const Shape shape = without_last(value.shape());
  const auto count = static_cast<std::size_t>(extent_of(value.dim(-1)));
  if (const Full* number = made_by<Full>(value)) return Vars(count, full(number->value, {number->dtype, shape}));
  const Var& source = operands_of(value)[0];
  const auto spread = [&](const Var& part) { return expanded(reshaped(part, without_last(source.shape())), shape); };
  if (source.rank() == 0 || source.dim(-1) == 1) return Vars(count, spread(source));
  Vars components;
  for (std::size_t i = 0; i < count; ++i)
    components.push_back(spread(emit(Copy{}, {narrowed(source, source.rank() - 1, static_cast<std::int64_t>(i), 1)})));
  return components;
}

Var reduced_from(const Vars& components, const Reduce& op) {
  const int last = components[0].rank();
  AxisList others = op.axes;
  const bool joins_components = std::erase(others, last) > 0;
  const auto along_others = [&](const Var& terms) {
    const Var total = reduced(op.combine, terms, others);
    return reshaped(total, joined(total.shape(), {1}));
  };
  if (!joins_components) {
    Vars parts;
    for (const Var& component : components) parts.push_back(along_others(component));
    return emit(Concatenate{last}, parts);
  }
  Var total = components[0];
  for (const Var& component : part_of(components, 1)) total = combined(op.combine, total, component);
  return along_others(total);
}

// What was done with the last axis kept, as 1, must now join the components' own work.
Vars with_reshapes_moved(const Vars& outputs, const RewriteContext& context) {
  std::vector<const Rewrite*> rules;
  for (const Rewrites* set : {&view_rules(), &view_sinking_rules()})
    for (const Rewrite& rule : *set) rules.push_back(&rule);
  return rewrite(outputs, rules, context.unobserved());
}

// The elementwise values that are to be split.
ValueMap<bool> find_split(const SortedGraph& graph) {
  ValueMap<bool> splits, is_needed_whole;
  const auto from_operands = [&] {
    const auto can_split = [&](const Var& operand) { return splits[operand] || is_spread(operand); };
    for (const NodePtr& node : graph.order)
      splits[*node] = node->op->traits().elementwise && !is_needed_whole[*node] &&
                      has_components(node->types[0].shape) && std::ranges::all_of(node->operands, can_split);
  };
  from_operands();
  is_needed_whole.fill(graph.outputs, true);
  for (auto user = graph.order.rbegin(); user != graph.order.rend(); ++user)
    if (!(*user)->op->is<Reduce>() && (!splits[**user] || is_needed_whole[**user]))
      is_needed_whole.fill((*user)->operands, true);
  from_operands();
  return splits;
}

}  // namespace

const Rewrites& splitting_rules() {
  static const NeverDestroyed<Rewrites> rules{described(
      "split-components", Accuracy::rounding, "work on all pairs of short vectors is done for each component apart")};
  return rules;
}

Vars split_components(const Vars& outputs, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  const auto is_candidate = [](const NodePtr& node) {
    return node->op->is<Reduce>() && has_components(node->operands[0].shape());
  };
  if (!context.allows("split-components") || std::ranges::none_of(graph.order, is_candidate)) return outputs;
  ValueMap<bool> splits = find_split(graph);
  ValueMap<Vars> components;
  const Vars rebuilt = graph.rebuilt([&](const NodePtr& node, Vars operands) {
    const Site site(node->origin);
    for (std::size_t i = 0; splits[*node] && i < operands.size(); ++i)
      if (Vars& own = components[node->operands[i]]; own.empty()) own = components_of_spread(operands[i]);
    for (std::size_t k = 0; splits[*node] && k < components[node->operands[0]].size(); ++k) {
      Vars x;
      for (const Var& operand : node->operands) x.push_back(components[operand][k]);
      components[*node].push_back(output_of(make_node(node->op, std::move(x), Typing::strong)));
    }
    Vars whole = remake_if_changed(node, std::move(operands));
    const Reduce* reduction = node->op->as<Reduce>();
    if (reduction == nullptr || !splits[node->operands[0]]) return whole;
    const Var made = reduced_from(components[node->operands[0]], *reduction);
    return context.accepts("split-components", whole[0], made) ? Vars{made} : whole;
  });
  return same_values(rebuilt, outputs) ? outputs : with_reshapes_moved(rebuilt, context);
}

}  // namespace tenon
