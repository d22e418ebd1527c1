#include "runtime/node_kernels.hpp"

#include "core/strides.hpp"
#include "graph/evaluator.hpp"
#include "graph/leaves.hpp"

namespace tenon {

bool NodeKernels::has_own_kernel(const Node& node) { return !node.operands.empty() && !runs_bodies(node); }

Tensors NodeKernels::run(const Node& node, Tensors operands) {
  if (!has_own_kernel(node)) return Evaluator().reference_results(node, operands);
  for (Tensor& operand : operands) operand = as_dense(operand);
  auto known = programs_.find(node.id);
  if (known == programs_.end()) {
    Vars parameters;
    std::vector<Extents> strides;
    for (const Var& operand : node.operands) {
      parameters.push_back(placeholder(type_of(operand)));
      strides.push_back(dense_strides(extents_of(operand.shape())));
    }
    const Body alone{parameters, outputs_of(remake_node(node, parameters))};
    known = programs_.emplace(node.id, plan_from_host(alone, strides, backend_)).first;
  }
  return run_once(known->second, operands, backend_);
}

}  // namespace tenon
