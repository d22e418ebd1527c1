#include "graph/evaluator.hpp"

#include "core/array.hpp"

namespace tenon {

Tensors Evaluator::evaluate(const Body& body, Tensors arguments) {
  enter(body, arguments);
  ValueMap<Tensor> values;
  values.set(body.parameters, arguments);
  const auto is_given = [&](const Var& var) { return Access::array(values[var]) != nullptr; };
  for (const NodePtr& node : topological_order(body.results, is_given))
    values.set(*node, run(*node, values[node->operands]));
  leave(body);
  return values[body.results];
}

void Evaluator::evaluate_into(const Tensors& y, const Body& body, const Tensors& arguments) {
  const Tensors results = evaluate(body, arguments);
  for (std::size_t i = 0; i < y.size(); ++i) copy_elements(y[i], results[i]);
}

Tensors Evaluator::reference_results(const Node& node, const Tensors& operands) {
  const Site site(node.origin);
  Tensors results;
  for (const Type& type : node.types) results.push_back(allocate_tensor(extents_of(type.shape), type.dtype));
  node.op->reference(operands, results, *this);
  return results;
}

Tensors evaluate(const Body& body, const Tensors& arguments) { return Evaluator().evaluate(body, arguments); }

}  // namespace tenon
