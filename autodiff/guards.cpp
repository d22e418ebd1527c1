// The walk, and its rules for elementwise ops.
#include "autodiff/guards.hpp"

#include "autodiff/forward_rules.hpp"
#include "graph/traverse.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {

Vars guarded(const Vars& outputs, const Vars& seeds, const Vars& values, Direction direction) {
  Guards guards(direction);
  for (std::size_t i = 0; i < seeds.size(); ++i) guards.seed(seeds[i], values[i], {});
  return guards.walk(with_forward_rules(outputs, seeds));
}

void Guards::seed(const Var& seed, const Var& value, const Support& support) {
  seeds_.push_back(seed);
  linear_[seed] = {value, support};
}

void Guards::resume_at(const Var& seed, const Var& output) {
  linear_[seed] = {seed, support_of(output), Guard::none, gate_of(output)};
}

Vars Guards::walk(const Vars& outputs) { return walk(outputs, nodes_since(seeds_, only_set(outputs))); }

Vars Guards::walk(const Vars& outputs, const Nodes& order) {
  for (const NodePtr& node : order) {
    if (std::ranges::none_of(node->operands, [&](const Var& operand) { return is_linear(operand); })) continue;
    const Site site(node->origin, node->operands);
    if (node->op->is<Loop, Branch>()) {
      linear_.set(*node, node->op->is<Loop>() ? visit_loop(node) : visit_branch(node));
    } else if (node->types.size() == 1) {
      linear_[*node] = visit(node);
    } else {
      const Vars values = remake_if_changed(node, settled(node->operands));
      for (std::size_t i = 0; i < values.size(); ++i) linear_[output_of(node, i)] = {values[i], {}};
    }
  }
  Vars results;
  for (const Var& output : outputs) results.push_back(is_set(output) ? settled(output) : Var());
  return results;
}

Support Guards::support_of(const Var& value) {
  if (is_linear(value)) return linear_[value].support;
  if (uniform_value(under_views(value)) != 0) return {};
  const Var none = masks::none(value.rank());
  return {direction_ == Direction::reverse ? none : Var(), none};
}

Var Guards::settled(const Var& value) {
  if (!is_linear(value)) return value;
  Linear& known = linear_[value];
  const Site site(node_of(value)->origin);
  known.value = masks::applied(mask_for(std::exchange(known.pending, Guard::none), known.support), known.value);
  return known.value;
}

Vars Guards::settled(VarSpan values) {
  Vars results;
  for (const Var& value : values) results.push_back(settled(value));
  return results;
}

std::vector<Support> Guards::supports_of(VarSpan values) {
  std::vector<Support> supports;
  for (const Var& value : values) supports.push_back(is_float(value.dtype()) ? support_of(value) : Support());
  return supports;
}

Guards::Linear Guards::visit(const NodePtr& node) {
  if (node->op->is<Apply, Cast>()) return visit_function(node);
  return node->op->is<Where>() ? visit_where(node) : ask_op(node);
}

Guards::Linear Guards::visit_function(const NodePtr& node) {
  const VarSpan x = node->operands;
  const Apply* function = node->op->as<Apply>();
  if (function == nullptr ? is_float(node->types[0].dtype) : function->fn == Fn::negative) {
    Linear result = linear_[x[0]];
    result.value = remake_if_changed(node, {result.value})[0];
    return result;
  }
  const Algebra algebra = function != nullptr ? info_of(function->fn).algebra : Algebra::plain;
  if ((algebra == Algebra::product || algebra == Algebra::quotient) && !is_linear(x[1])) return visit_scaling(node, 0);
  if (algebra == Algebra::product && !is_linear(x[0])) return visit_scaling(node, 1);
  if (algebra != Algebra::sum && algebra != Algebra::linear) return {remake_if_changed(node, settled(x))[0], {}};

  const Support support =
      mapped_support(supports_of(x), direction_, [](const Vars& terms) { return masks::either(terms[0], terms[1]); });
  const Linear &a = linear_[x[0]], &b = linear_[x[1]];
  const Var gate = masks::either(gate_of(x[0]), gate_of(x[1]));
  const bool has_local_gate = a.has_local_gate || b.has_local_gate;
  // Terms with one mask share one guard.
  if (is_linear(x[0]) && is_linear(x[1]) && a.support.read.is(b.support.read) && a.support.active.is(b.support.active))
    return {remake_if_changed(node, {a.value, b.value})[0], support, std::max(a.pending, b.pending), gate,
            has_local_gate};
  return {remake_if_changed(node, settled(x))[0], support, Guard::none, gate, has_local_gate};
}

Guards::Linear Guards::visit_scaling(const NodePtr& node, std::size_t operand) {
  const Var &scaled = node->operands[operand], &factor = node->operands[1 - operand];
  Linear result = linear_[scaled];
  Vars operands = with_item(node->operands, static_cast<int>(operand), result.value);
  Var open_gate;
  if ((!result.support.is_everywhere() || result.has_local_gate) && !is_function(*node->op, Fn::absorbing_multiply)) {
    const bool divides = is_function(*node->op, Fn::divide);
    const Hazard hazard = divides ? hazard_of_divisor(factor) : hazard_of_factor(factor);
    const Guard guard = guard_for(hazard, Hazard::argument, result.support);
    // An outer product must stay one, for the optimiser to avoid forming it. So the guard goes on its small factor.
    const bool is_outer = !divides && std::ranges::all_of(node->operands, made_by<Broadcast>);
    if (is_outer && guard != Guard::none) {
      const Var& own = operands_of(factor)[0];
      const Var aligned = reshaped(own, joined(Shape(factor.shape().size() - own.shape().size(), 1), own.shape()));
      AxisList stretched = axis_range(0, factor.rank());
      std::erase_if(stretched, [&](int axis) { return aligned.dim(axis) != 1; });
      const Var used = masks::any_along(mask_for(guard, result.support), stretched);
      if (is_set(used)) operands[1 - operand] = expanded(masks::applied(used, aligned), factor.shape());
    } else {
      result.pending = std::max(result.pending, guard);
      if (hazard != Hazard::none && (result.pending != Guard::active || result.has_local_gate)) open_gate = result.gate;
    }
  }
  result.value = masks::applied(open_gate, remake_if_changed(node, operands)[0]);
  return result;
}

Guards::Linear Guards::visit_where(const NodePtr& node) {
  const Vars operands = settled(node->operands);
  const Var chosen = masks::of_condition(operands[0]);
  const Var other = masks::opposite(chosen, operands[0].rank());
  const VarSpan sides = node->operands.subspan(1);
  const auto of_chosen_side = [&](const Vars& of_sides) {
    return masks::either(masks::both(of_sides[0], chosen), masks::both(of_sides[1], other));
  };
  const Var condition = under_views(operands[0]);
  const bool is_gate = made_by<Gate>(condition) != nullptr;
  const bool is_local = is_gate && made_by<Gate>(operands_of(condition)[0]) != nullptr;
  const auto of_result = [&](const Vars& of_sides) {
    return is_local ? masks::either(of_sides[0], of_sides[1]) : of_chosen_side(of_sides);
  };
  Linear result{remake_if_changed(node, operands)[0], mapped_support(supports_of(sides), direction_, of_result)};
  result.has_local_gate = is_local || linear_[sides[0]].has_local_gate || linear_[sides[1]].has_local_gate;
  const Vars gates{gate_of(sides[0]), gate_of(sides[1])};
  if (is_gate) result.support.read = masks::either(support_of(sides[0]).read, support_of(sides[1]).read);
  result.gate = is_gate ? of_chosen_side(gates) : masks::either(gates[0], gates[1]);
  return result;
}

Guards::Linear Guards::ask_op(const NodePtr& node) {
  std::vector<bool> linear;
  for (const Var& operand : node->operands) linear.push_back(is_linear(operand));
  Guarding given{*node, direction_, linear, supports_of(node->operands), settled(node->operands)};
  given.result = mapped_support(given.supports, direction_, [&](const Vars& masks) {
    return node->op->mask_of_result({given.x, masks, node->types[0].shape});
  });
  node->op->guard(given);
  return {remake_if_changed(node, given.x)[0], given.result, given.pending};
}

}  // namespace tenon
