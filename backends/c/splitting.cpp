#include "backends/c/splitting.hpp"

#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/fused.hpp"

namespace tenon::c99 {
namespace {

constexpr std::size_t most_ops = 100;

// One kernel for some members of a fused body. `outside` has what stands for each value that the kernel can read, and
// gains those that it makes and that `escape`.
void emit_part(const Nodes& members, ValueMap<bool>& escapes, ValueMap<Var>& outside) {
  Body body;
  Vars operands, made;
  ValueMap<Var> inside;
  for (const NodePtr& member : members) {
    for (const Var& operand : member->operands) {
      if (is_set(inside[operand])) continue;
      const bool is_uniform = made_by<Full>(operand) != nullptr;
      inside[operand] = is_uniform ? operand : body.parameters.emplace_back(placeholder(type_of(operand)));
      if (!is_uniform) operands.push_back(outside[operand]);
    }
    inside[*member] = output_of(remake_node(*member, inside[member->operands]));
    if (escapes[*member]) made.push_back(output_of(member));
  }
  body.results = inside[made];
  const Site site(members.back()->origin);
  outside.set(made, emit_all(Fused{body, 0}, operands));
}

// Nothing if the body is short.
std::optional<Vars> in_parts(const Body& body, const Vars& operands) {
  Nodes members = topological_order(body.results);
  std::erase_if(members, [](const NodePtr& node) { return node->operands.empty(); });
  if (members.size() <= most_ops) return std::nullopt;

  ValueMap<std::size_t> part;
  ValueMap<bool> escapes;
  escapes.fill(body.results, true);
  for (std::size_t i = 0; i < members.size(); ++i) {
    part[*members[i]] = i / most_ops;
    for (const Var& operand : members[i]->operands)
      if (part[operand] != i / most_ops) escapes[operand] = true;
  }
  ValueMap<Var> outside;
  outside.set(body.results, body.results);  // For those that are uniform.
  outside.set(body.parameters, operands);
  for (std::size_t first = 0; first < members.size(); first += most_ops)
    emit_part(part_of(members, first, most_ops), escapes, outside);
  return outside[body.results];
}

}  // namespace

Body with_short_kernels(const Body& body) {
  const auto shortened = [](const NodePtr& node, Vars operands) {
    if (const Fused* fused = node->op->as<Fused>())
      if (std::optional<Vars> results = in_parts(fused->body, operands)) return std::move(*results);
    if (!runs_bodies(*node)) return remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    return outputs_of(make_node(with_bodies(node->op, [](const Body& inner) { return with_short_kernels(inner); }),
                                std::move(operands), Typing::strong));
  };
  return {body.parameters, SortedGraph(body.results).rebuilt(shortened)};
}

}  // namespace tenon::c99
