// Forward mode.
#include "autodiff/linearisation.hpp"
#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/views.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// vmap broadcasts the 1 of log(1 + x), and a pattern must still see it.
Var as_literal(const Var& value) {
  Var source = value;
  while (made_by<Broadcast>(source) != nullptr) source = Var(operands_of(source)[0]);
  const Full* number = source.is(value) ? nullptr : made_by<Full>(source);
  return number != nullptr ? full(number->value, type_of(value)) : value;
}

// The slope of a sigmoid, y (1 - y), is quick but cancels in the upper tail. That of the formula as written does not.
Var keeping_tails(const Var& stable) {
  if (is_function(op_of(stable), Fn::sigmoid)) return times_sigmoid(1, operands_of(stable)[0]);
  if (is_function(op_of(stable), Fn::silu)) return times_sigmoid(operands_of(stable)[0], operands_of(stable)[0]);
  return stable;
}

// What reaches the outputs only through a stop_gradient or an integer is left out, since it may have no derivative.
Nodes nodes_that_may_move(const Vars& wrt, const Vars& outputs) {
  std::uint64_t oldest = latest_id() + 1;
  for (const Var& value : wrt) oldest = std::min(oldest, id_of(value));
  return topological_order(outputs, [&](const Var& value) {
    return id_of(value) < oldest || !is_float(value.dtype()) || made_by<StopGradient>(value) != nullptr;
  });
}

}  // namespace

Linearisation::Linearisation(const Vars& wrt, const Vars& tangents, Nodes order, RuleFor rule)
    : order_(std::move(order)), rule_(rule), kinks_(wrt) {
  for (std::size_t i = 0; i < wrt.size(); ++i) {
    is_wrt_[wrt[i]] = true;
    tangent_[wrt[i]] = sum_of(tangent_[wrt[i]], tangents[i]);
  }
}

Vars Linearisation::tangents_of(const Vars& outputs) {
  for (const NodePtr& node : order_) visit(node);
  return tangent_[outputs];
}

void Linearisation::visit(const NodePtr& node) {
  if (!moves(*node) || std::exchange(is_visited_[*node], true)) return;
  const Site site(Origin{node->origin.function, node->origin.where, true}, node->operands);
  if (node->op->definition() != nullptr) return visit_composite(node);
  const std::uint64_t newest = latest_id();
  const Var value = output_of(node), stable = stabilised(value);
  if (stable.is(value)) {
    propagate(*node, outputs_of(node));
  } else {
    propagate_stably(value, stable, newest);
  }
}

// The definition is walked as if it had been written in place, so kinks, masks and guards all pass through it.
void Linearisation::visit_composite(const NodePtr& node) {
  if (!expansions_) expansions_.emplace(order_);
  const Vars outputs = outputs_of(node), spelled_out = expansions_->of(*node);
  const auto is_operand = [&](const Var& value) {
    return std::ranges::any_of(node->operands, [&](const Var& operand) { return operand.is(value); });
  };
  for (const NodePtr& part : topological_order(spelled_out, is_operand)) visit(part);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    tangent_[outputs[i]] = sum_of(tangent_[outputs[i]], tangent_[spelled_out[i]]);
    kinks_.share(spelled_out[i], outputs[i]);
  }
}

bool Linearisation::moves(const Node& node) {
  return std::ranges::any_of(node.types, [](const Type& type) { return is_float(type.dtype); }) &&
         std::ranges::any_of(node.operands, [&](const Var& operand) { return is_set(tangent_[operand]); });
}

void Linearisation::propagate(const Node& node, const Vars& y) {
  const Vars dx = tangent_[node.operands];
  Vars dy = rule_(*node.op, {to_vars(node.operands), y, dx, transforms});
  if (is_set(dy[0])) dy[0] = sum_of(dy[0], kinks_.visit(node, y[0], dx));
  for (std::size_t i = 0; i < y.size(); ++i)
    if (is_set(dy[i])) tangent_[y[i]] = sum_of(tangent_[y[i]], conformed(dy[i], type_of(y[i])));
}

// The stable form, whose nodes are those after `newest`, supplies the rule. Where that rule refers to its result, it
// is given the user's own. Views and gathers never do: they only ask it for their op.
void Linearisation::propagate_stably(const Var& value, Var stable, std::uint64_t newest) {
  stable_form_[value] = stable;
  stable = keeping_tails(stable);
  const bool uses_result = op_of(stable).traits().reads_result;
  for (const NodePtr& part : topological_order({stable}, [&](const Var& var) { return id_of(var) <= newest; }))
    if (moves(*part)) propagate(*part, uses_result && part == node_of(stable) ? Vars{value} : outputs_of(part));
  if (uses_result) return;
  tangent_[value] = sum_of(tangent_[value], tangent_[stable]);
  kinks_.share(stable, value);
}

// A pattern may not reach across a `wrt` or a stop_gradient: the stable form would have neither.
Var Linearisation::stabilised(Var value) {
  const auto lens = [&](const Var& operand) {
    if (is_wrt_[operand] || made_by<StopGradient>(operand) != nullptr) return Var();
    if (!is_set(tangent_[operand])) return as_literal(operand);
    return is_set(stable_form_[operand]) ? stable_form_[operand] : operand;
  };
  const Rewrites& rules = stabilising_rules();
  for (auto rule = rules.begin(); rule != rules.end();) {
    const Var better = !rule->root.empty() && rule->root == root_name(value) ? rule->apply(value, lens) : Var();
    rule = is_set(better) ? rules.begin() : rule + 1;
    if (is_set(better)) value = better;
  }
  return value;
}

Vars push_forward(const Vars& outputs, const Vars& wrt, const Vars& tangents) {
  return Linearisation(wrt, tangents, nodes_that_may_move(wrt, outputs)).tangents_of(outputs);
}

}  // namespace tenon
