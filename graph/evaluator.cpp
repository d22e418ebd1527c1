#include "graph/evaluator.hpp"

#include "core/array.hpp"

namespace tenon {
namespace {

thread_local Evaluator* current = nullptr;

}  // namespace

Evaluator::Evaluator() : outer_(std::exchange(current, this)) {}
Evaluator::~Evaluator() { current = outer_; }

Tensors Evaluator::reference_results(const Node& node, const Tensors& operands) {
  const Site site(node.origin);
  Tensors results;
  for (const Type& type : node.types) results.push_back(allocate_tensor(extents_of(type.shape), type.dtype));
  node.op->reference(operands, results);
  return results;
}

Tensors evaluate(const Body& body, const Tensors& arguments) {
  Tensors given = arguments;
  if (current != nullptr) current->enter(body, given);
  ValueMap<Tensor> values;
  values.set(body.parameters, given);
  const auto is_given = [&](const Var& var) { return Access::array(values[var]) != nullptr; };
  for (const NodePtr& node : topological_order(body.results, is_given)) {
    const Tensors operands = values[node->operands];
    values.set(*node,
               current != nullptr ? current->run(*node, operands) : Evaluator::reference_results(*node, operands));
  }
  if (current != nullptr) current->leave(body);
  return values[body.results];
}

}  // namespace tenon
