#include "runtime/node_kernels.hpp"

#include "core/strides.hpp"
#include "graph/evaluator.hpp"
#include "graph/leaves.hpp"

namespace tenon {

bool NodeKernels::has_own_kernel(const Node& node) { return !node.operands.empty() && !runs_bodies(node); }

Tensors NodeKernels::run(const Node& node, Tensors operands) {
  return has_own_kernel(node) ? run_whole(node, std::move(operands)) : Evaluator().reference_results(node, operands);
}

Tensors NodeKernels::run_whole(const Node& node, Tensors operands) {
  for (Tensor& operand : operands) operand = as_dense(operand);
  return run_once(program_for(node), operands, backend_);
}

bool NodeKernels::is_lowered(const Node& node) {
  return std::ranges::any_of(program_for(node).steps, [](const auto& step) { return step.kernel->code != nullptr; });
}

const Program& NodeKernels::program_for(const Node& node) {
  if (const auto known = programs_.find(node.id); known != programs_.end()) return known->second;
  Vars parameters;
  std::vector<Shape> strides;
  for (const Var& operand : node.operands) {
    parameters.push_back(placeholder(type_of(operand)));
    strides.push_back(View::dense(operand.shape()).strides);
  }
  const Body alone{parameters, outputs_of(remake_node(node, parameters))};
  return programs_.emplace(node.id, plan_from_host(alone, strides, backend_)).first->second;
}

}  // namespace tenon
