#include "autodiff/batch_axes.hpp"

#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon {

int count_batch_axes(const Node& node) {
  const Op& op = *node.op;
  if (node.operands.empty() || op.traits().opaque || !bodies_of(op).empty()) return 0;
  Vars stacks = placeholders_for(to_vars(node.operands));
  const std::vector<bool> all_batched(stacks.size(), true);
  for (int axes = 0;; ++axes) {
    Vars rows;
    for (const Var& stack : stacks) {
      if (stack.rank() == 0 || stack.dim(0) != stacks[0].dim(0)) return axes;
      rows.push_back(placeholder({stack.dtype(), part_of(stack.shape(), 1)}));
    }
    try {
      require_well_formed(op, rows);
      op.infer(rows);
      for (const Var& result : op.batch({stacks, all_batched, stacks[0].dim(0), transforms}))
        if (!op_of(result).equals(op) || !same_values(operands_of(result), stacks)) return axes;
    } catch (const Error&) {
      return axes;
    }
    stacks = rows;
  }
}

}  // namespace tenon
