#include "runtime/memory/unreached_rows.hpp"

#include "ops/primitives/loop.hpp"

namespace tenon {
namespace {

// Whether the node is a loop that takes one row of the operand's buffer for each step.
bool reads_by_row(Layout& layout, const Node& node, std::size_t operand) {
  const Loop* loop = node.op->as<Loop>();
  if (loop == nullptr || std::cmp_less_equal(operand, loop->carries) ||
      std::cmp_greater(operand, loop->carries + loop->sequences))
    return false;
  const auto& [owner, view, on_gpu] = layout.placements[node.operands[operand]];
  return loop->length == owner.dim(0) && view.offset == 0 &&
         view.strides[0] == layout.placements[owner].view.strides[0];
}

}  // namespace

UnreachedRows::UnreachedRows(Layout& layout, const Nodes& schedule) : layout_(layout) {
  for (const NodePtr& node : schedule) {
    for (std::size_t i = 0; leaves_any_ && i < node->operands.size(); ++i)
      if (bool& is_left = is_left_[layout.owner_of(node->operands[i])]; is_left)
        is_left = reads_by_row(layout, *node, i);
    const Loop* loop = node->op->as<Loop>();
    if (loop == nullptr) continue;
    const LoopParts parts(*loop, to_vars(node->operands));
    if (parts.runs_all_rows()) continue;
    is_left_.fill(parts.sorted_out(outputs_of(node)).stacked, true);
    leaves_any_ = true;
  }
  for (const Var& result : layout.body.results) is_left_[layout.owner_of(result)] = false;
}

std::vector<std::size_t> UnreachedRows::uncleared_operands(const Node& node) {
  std::vector<std::size_t> operands;
  for (std::size_t i = 0; leaves_any_ && i < node.operands.size(); ++i) {
    const Var& stack = layout_.owner_of(node.operands[i]);
    if (!is_left_[stack]) continue;
    const Var& steps = node.operands[0];
    const bool ran_as_asked = uniform_value(made_by<Loop>(stack)->body.results[0]) == 1;
    const bool goes_as_far = steps.is(output_of(node_of(stack))) || (ran_as_asked && steps.is(operands_of(stack)[0]));
    if (!goes_as_far) operands.push_back(i);
  }
  return operands;
}

void UnreachedRows::mark(PlannedNode& planned) {
  if (!leaves_any_) return;
  planned.leaves_rows = is_left_[outputs_of(planned.node)];
  planned.uncleared = uncleared_operands(*planned.node);
}

Vars UnreachedRows::counts_read_by(const Node& node) {
  Vars counts;
  for (const std::size_t i : uncleared_operands(node))
    counts.push_back(output_of(node_of(layout_.owner_of(node.operands[i]))));
  return counts;
}

KernelMaker clearing_rows_first(KernelMaker make, const PlannedNode& planned, const Backend& backend) {
  if (planned.uncleared.empty()) return make;
  const Node& node = *planned.node;
  Shape row_bytes;
  for (const std::size_t i : planned.uncleared)
    row_bytes.push_back(planned.strides[i][0] * size_of(node.operands[i].dtype()));
  return [=, &backend, make = std::move(make), stacks = planned.uncleared, length = node.op->as<Loop>()->length,
          first_count = node.operands.size() + node.types.size()](Sizes sizes) {
    Kernel kernel = make(sizes);
    kernel.recordable = false;
    kernel.run = [=, &backend, run = std::move(kernel.run), rows = extent_at(length, sizes),
                  bytes = extents_at(row_bytes, sizes)](const Launch& launch) {
      const std::int64_t steps = std::min(backend.read<std::int64_t>(launch.operands[0]), rows);
      for (std::size_t i = 0; i < stacks.size(); ++i) {
        const auto reached = backend.read<std::int64_t>(launch.operands[first_count + i]);
        if (reached < steps)
          backend.clear(launch.operands[stacks[i]] + reached * bytes[i], (steps - reached) * bytes[i]);
      }
      run(launch);
    };
    return kernel;
  };
}

}  // namespace tenon
