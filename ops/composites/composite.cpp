#include "ops/composites/composite.hpp"

#include "graph/evaluator.hpp"

namespace tenon {
namespace {

bool holds_composite(const NodePtr& node) {
  const auto has_one = [](const Body* body) { return holds_composites(body->results); };
  return node->op->definition() != nullptr || std::ranges::any_of(bodies_of(*node->op), has_one);
}

}  // namespace

Types Composite::infer(const Vars& x) const {
  for (std::size_t i = 0; i < x.size(); ++i) require_type(x[i], type_of(definition.parameters[i]), "an operand");
  return types_of(definition.results);
}

void Composite::check(const Form& form) const {
  form.takes(definition);
  form.require(!definition.results.empty(), "a definition with a result");
}

void Composite::reference(const Tensors& x, const Tensors& y, Evaluator& evaluator) const {
  evaluator.evaluate_into(y, definition, x);
}

Vars Composite::batch(const Batching& given) const {
  return given.transforms.batch(definition.results, definition.parameters, given.x, given.lanes);
}

Vars inlined(const Op& composite, const Vars& operands) {
  const Body& definition = *composite.definition();
  return substitute(without_composites(definition.results), definition.parameters, operands);
}

Var opened(const Var& value) { return inlined(op_of(value), value.operands())[Access::index(value)]; }

bool holds_composites(const Vars& outputs) { return std::ranges::any_of(topological_order(outputs), holds_composite); }

Vars without_composites(const Vars& outputs, std::uint64_t newest_kept) {
  Vars kept;
  const Nodes nodes = topological_order(outputs, [&](const Var& value) {
    if (id_of(value) <= newest_kept) kept.push_back(value);
    return id_of(value) <= newest_kept;
  });
  if (std::ranges::none_of(nodes, holds_composite)) return outputs;
  return rebuild(outputs, kept, kept, [](const NodePtr& node, Vars operands) {
    if (node->op->definition() != nullptr) return inlined(*node->op, operands);
    if (!holds_composite(node)) return remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    const OpPtr op =
        with_bodies(node->op, [](const Body& body) { return Body{body.parameters, without_composites(body.results)}; });
    return outputs_of(make_node(op, std::move(operands), Typing::strong));
  });
}

}  // namespace tenon
