// The reverse pass of a while_loop has a row of history for each of `max_steps`, and touches only those of the steps
// that ran. Where the memory limit has no room for them all, the loops get as many rows as fit. It is then an error
// only if one of them needs more.
#include "core/memory.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/loop.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// The rows that a node stacks, if it is a loop that reads or writes rows and may not reach them all.
std::optional<Vars> history_of(const Node& node) {
  const Loop* loop = node.op->as<Loop>();
  if (loop == nullptr || !loop->length.known()) return std::nullopt;
  const LoopParts parts(*loop, to_vars(node.operands));
  if (parts.runs_all_rows() || (parts.outputs.empty() && parts.sequences.empty())) return std::nullopt;
  return parts.outputs;
}

// Of one row of every history, in inner bodies too.
Dim row_bytes_in(const Body& body) {
  Dim total = 0;
  for (const NodePtr& node : topological_order(body.results)) {
    for (const Body* inner : bodies_of(*node->op)) total = total + row_bytes_in(*inner);
    for (const Var& row : history_of(*node).value_or(Vars()))
      total = total + product_of(row.shape()) * size_of(row.dtype());
  }
  return total;
}

// Nothing if the node might miss the rows that its operands have lost. Only loops and elementwise work are sure not to.
std::optional<Vars> shortened(const NodePtr& node, Vars operands, const Dim& rows) {
  if (history_of(*node) && !is_nonnegative(rows - node->op->as<Loop>()->length)) {
    LoopParts loop(*node->op->as<Loop>(), operands);
    for (const LoopParts::Link& link : joined(loop.carries, loop.captured))
      if (link.operand.shape() != link.parameter.shape()) return std::nullopt;
    const std::size_t carries = loop.carries.size();
    loop.shorten_to(min_of(loop.length, rows));
    const LoopParts::Outputs made = loop.emit();
    return joined(joined(Vars{made.steps}, part_of(made.carries, 0, carries)), made.stacked);
  }
  if (types_of(operands) != types_of(node->operands)) {
    if (!node->op->traits().elementwise) return std::nullopt;
    for (Var& operand : operands) operand = first_rows_of(operand, min_of(node->types[0].shape[0], rows));
  }
  return remake_if_changed(node, std::move(operands));
}

Body with_rows_at_most(const Body& body, const Dim& rows) {
  bool misses_rows = false;
  const Vars results = SortedGraph(body.results).rebuilt([&](const NodePtr& node, Vars operands) {
    const Site site(node->origin);
    const OpPtr op = with_bodies(node->op, [&](const Body& inner) { return with_rows_at_most(inner, rows); });
    const std::optional<Vars> outputs =
        shortened(op == node->op ? node : make_node(op, to_vars(node->operands)), std::move(operands), rows);
    misses_rows = misses_rows || !outputs;
    return outputs.value_or(outputs_of(node));
  });
  return misses_rows || types_of(results) != types_of(body.results) ? body : Body{body.parameters, results};
}

}  // namespace

Body with_histories_that_fit(const Body& body) {
  // A loop may also have a list of its positions. The other half of the limit is for the rest of the plan.
  const Dim row_bytes = row_bytes_in(body) + size_of(i64);
  return with_rows_at_most(body, max_of(floor_quotient(memory_limit() / 2, row_bytes), 1));
}

}  // namespace tenon
