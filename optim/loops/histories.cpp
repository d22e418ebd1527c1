// The reverse pass of a while_loop has a row of history for each of `max_steps`, and touches only those of the steps
// that ran. Where the memory limit has no room for them all, the loops get as many rows as fit. It is then an error
// only if one of them needs more.
#include "core/memory.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/loop.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// The rest is for the other values of the plan.
constexpr double share_of_the_limit = 0.5;

std::optional<LoopParts> loop_with_history(const Node& node) {
  const Loop* loop = node.op->as<Loop>();
  if (loop == nullptr || !loop->length.known()) return std::nullopt;
  LoopParts parts(*loop, to_vars(node.operands));
  if (parts.runs_all_rows() || (parts.outputs.empty() && parts.sequences.empty())) return std::nullopt;
  return parts;
}

std::int64_t rows_that_fit(const Nodes& nodes) {
  double row_bytes = sizeof(std::int64_t);
  for (const NodePtr& node : nodes)
    if (const std::optional<LoopParts> loop = loop_with_history(*node))
      for (const Var& row : loop->outputs)
        row_bytes += static_cast<double>(most_of(product_of(row.shape()) * size_of(row.dtype())));
  const double rows = share_of_the_limit * static_cast<double>(memory_limit()) / row_bytes;
  return std::max<std::int64_t>(static_cast<std::int64_t>(rows), 1);
}

}  // namespace

Vars shorten_histories(const Vars& outputs, const RewriteContext&) {
  const SortedGraph graph(outputs);
  const std::int64_t rows = rows_that_fit(graph.order);
  // Only loops and elementwise work are sure not to miss the other rows.
  bool misses_rows = false;
  const Vars shortened = graph.rebuilt([&](const NodePtr& node, Vars operands) {
    std::size_t short_operands = 0;
    for (std::size_t i = 0; i < operands.size(); ++i)
      short_operands += operands[i].shape() != node->operands[i].shape() ? 1U : 0U;
    if (misses_rows) return outputs_of(node);
    const Site site(node->origin);
    if (std::optional<LoopParts> loop = loop_with_history(*node); loop && extent_of(loop->length) > rows) {
      *loop = LoopParts(*node->op->as<Loop>(), operands);
      for (const LoopParts::Link& link : joined(loop->carries, loop->captured))
        misses_rows = misses_rows || link.operand.shape() != link.parameter.shape();
      if (misses_rows) return outputs_of(node);
      const std::size_t carries = loop->carries.size();
      loop->shorten_to(rows);
      const LoopParts::Outputs made = loop->emit();
      return joined(joined(Vars{made.steps}, part_of(made.carries, 0, carries)), made.stacked);
    }
    if (short_operands == 0) return remake_if_changed(node, std::move(operands));
    misses_rows = !node->op->traits().elementwise;
    if (misses_rows) return outputs_of(node);
    for (Var& operand : operands) operand = first_rows_of(operand, rows);
    return remake_if_changed(node, std::move(operands));
  });
  return misses_rows || types_of(shortened) != types_of(outputs) ? outputs : shortened;
}

}  // namespace tenon
