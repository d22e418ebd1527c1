// A loop that only adds up totals over the ranks, or stacks them, need not wait for each. It can add up the rank's own
// parts, and take one total when it ends:
//
//     loss' = loss + total_over(s) / n        ->        part' = part + s / n        loss = loss0 + total_over(part)
#include "autodiff/shares/rules.hpp"
#include "ops/distributed/collectives.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::shares {
namespace {

// What each rank adds to a value, if that is a total under a few linear ops. Otherwise an empty Var.
Var own_part_of(const Var& value, Scope& scope, int depth = 8) {
  const Op& op = op_of(value);
  Vars x = to_vars(operands_of(value));
  if (const auto* collective = op.as<Collective>()) return collective->is_total ? x[0] : Var();
  const bool adds = is_function(op, Fn::add) || is_function(op, Fn::subtract);
  const bool scales = is_function(op, Fn::multiply) || is_function(op, Fn::divide);
  const bool moves = op.is<Reshape, Transpose, Broadcast>() || is_function(op, Fn::negative);
  if (depth == 0 || !is_float(value.dtype()) || !(adds || scales || moves)) return {};
  for (Var& term : std::span(x).first(adds ? 2 : 1)) {
    term = own_part_of(term, scope, depth - 1);
    if (!is_set(term)) return {};
  }
  if (scales) x[1] = scope.marked(x[1]);
  return same_op(value, x);
}

}  // namespace

Vars with_totals_after(const Loop& op, const Vars& operands, Scope& scope) {
  LoopParts loop(op, operands);
  ValueMap<int> users = SortedGraph(loop.results()).count_users();
  Vars initial(loop.carries.size());  // Of those that become parts.
  for (std::size_t i = 0; i < initial.size(); ++i) {
    LoopParts::Link& carry = loop.carries[i];
    if (!is_function(op_of(carry.next), Fn::add) || users[carry.parameter] != 1 || users[carry.next] != 1) continue;
    const VarSpan terms = operands_of(carry.next);
    if (!terms[0].is(carry.parameter) && !terms[1].is(carry.parameter)) continue;
    const Var part = own_part_of(terms[terms[0].is(carry.parameter) ? 1 : 0], scope);
    if (!is_set(part) || scope.batch.is_in(part.shape())) continue;
    carry.next = carry.parameter + part;
    initial[i] = std::exchange(carry.operand, zeros_of(type_of(part)));
  }
  std::vector<bool> is_part;
  for (Var& output : loop.outputs) {
    const Var part = scope.batch.is_in(output.shape()) ? Var() : own_part_of(output, scope);
    is_part.push_back(is_set(part));
    if (is_set(part)) output = part;
  }

  LoopParts::Outputs made = loop.emit();
  for (std::size_t i = 0; i < initial.size(); ++i)
    if (is_set(initial[i])) made.carries[i] = initial[i] + scope.total(made.carries[i]);
  for (std::size_t i = 0; i < is_part.size(); ++i)
    if (is_part[i]) made.stacked[i] = scope.total(made.stacked[i]);
  return joined(joined(Vars{made.steps}, made.carries), made.stacked);
}

}  // namespace tenon::shares
