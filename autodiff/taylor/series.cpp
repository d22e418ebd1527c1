#include "autodiff/taylor/series.hpp"

#include "autodiff/forward_rules.hpp"
#include "autodiff/taylor/body_series.hpp"
#include "autodiff/taylor/closing_rules.hpp"
#include "autodiff/transforms.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/custom_rop.hpp"
#include "ops/primitives/custom/rules.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"
#include "ops/tracing.hpp"

namespace tenon::series {
namespace {

Vars values_of(const std::vector<Series::Motion>& motions) {
  Vars values;
  for (const Series::Motion& motion : motions) values.push_back(motion.value);
  return values;
}

std::uint64_t oldest_of(const std::vector<Series::Motion>& motions) {
  std::uint64_t oldest = latest_id() + 1;
  for (const Series::Motion& motion : motions) oldest = std::min(oldest, id_of(motion.value));
  return oldest;
}

// Nothing here is transposed, so a function with only a reverse rule gets its forward one at once.
template <Linearisation::RuleFor rule>
Vars forward_only(const Op& op, const Jvp& given) {
  const Vars dy = rule(op, given);
  return op.traits().is_users || !bodies_of(op).empty() ? with_forward_rules(dy, only_set(given.dx)) : dy;
}

// The tangents of a node's outputs, with no thought for guards or kinks.
Vars plain_rop(const NodePtr& node, const Vars& dx) {
  const Vars x = to_vars(node->operands);
  const Body* definition = node->op->definition();
  if (definition == nullptr)
    return forward_only<Linearisation::own_rule>(*node->op, {x, outputs_of(node), dx, transforms});
  return jvp_of(*definition, x, dx, transforms);
}

// The formulas whose derivatives a node's results have, if its rule says no more than that. That of `odeint` does.
Vars stand_in_formulas(const Node& node) {
  const CustomRop* marker = node.op->as<CustomRop>();
  if (marker == nullptr) return {};
  const Body& rule = marker->rule;
  const Vars operands = part_of(rule.parameters, 0, node.operands.size());
  ValueMap<bool> reads_more =
      dependents(rule.results, joined(joined(marker->values_among(operands), marker->inputs_among(operands)),
                                      part_of(rule.parameters, operands.size())));
  if (std::ranges::any_of(rule.results, [&](const Var& result) { return reads_more[result]; })) return {};
  return substitute(marker->formulas(), operands, to_vars(node.operands));
}

}  // namespace

std::vector<Vars> derivatives_along(const Vars& outputs, const Vars& wrt, const std::vector<Vars>& curves, int order) {
  // A direction may itself depend on `wrt`, or serve twice, so each use gets a node of its own.
  const auto step_from = [&](const Vars& values, std::size_t nth) {
    std::vector<Series::Motion> motions;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Var given = nth < curves.size() ? curves[nth][i] : Var();
      motions.push_back({values[i], is_set(given) ? emit(Reshape{given.shape()}, {given}) : given, {}});
    }
    return motions;
  };
  if (order == 0) return {};
  std::vector<Series::Motion> motions = step_from(wrt, 0);
  Series series(outputs, motions, order);
  for (std::size_t nth = 1; nth <= curves.size(); ++nth) {
    Vars latest;
    for (const Series::Motion& motion : motions) latest.push_back(motion.derivative);
    motions = step_from(latest, nth);
    for (const Series::Motion& motion : motions) series.follow(motion);
  }
  std::vector<Vars> orders{series.derivatives_of(outputs)};
  while (std::ssize(orders) < order) orders.push_back(series.derivatives_of(orders.back()));
  return orders;
}

// Up to the second order no R-op leads far, so each op keeps its own.
Series::Series(const Vars& outputs, const std::vector<Motion>& wrt, int order)
    : order_(order),
      oldest_(oldest_of(wrt)),
      linearisation_(values_of(wrt), stand_ins_for(wrt), nodes_since(values_of(wrt), outputs),
                     order == 1 || order == 2 ? forward_only<Linearisation::own_rule> : forward_only<closing_rule>) {}

Vars Series::stand_ins_for(const std::vector<Motion>& motions) {
  Vars stand_ins;
  for (const Motion& motion : motions) stand_ins.push_back(stand_in_for(motion, 1));
  return stand_ins;
}

Var Series::stand_in_for(const Motion& motion, int order) {
  if (!is_set(motion.derivative)) return {};
  terms_.adopt(motion.derivative, order);
  if (is_set(motion.mask)) terms_.adopt(motion.mask, 0);
  Var stand_in = terms_.stand_in_for({{1, motion.derivative}});
  guards_.seed(stand_in, stand_in, {{}, motion.mask});
  return stand_in;
}

// The value may be a `wrt` too, and then has a tangent already.
void Series::follow(const Motion& motion) {
  Var& tangent = linearisation_.tangent_of(motion.value);
  tangent = sum_of(tangent, stand_in_for(motion, terms_.order_of(motion.value) + 1));
  take_tangent(motion.value);
}

Vars Series::derivatives_of(const Vars& values) {
  const auto needs_no_visit = [&](const Var& value) {
    return is_known(value) || (made_by<StopGradient>(value) != nullptr && !is_set(linearisation_.tangent_of(value)));
  };
  for (const NodePtr& node : topological_order(only_set(values), needs_no_visit)) visit(node);
  Vars derivatives;
  for (const Var& value : values) derivatives.push_back(is_set(value) ? total_for(value) : value);
  return derivatives;
}

Var Series::mask_of(const Var& value) {
  if (!moves(value)) return masks::none(value.rank());
  const Var& tangent = linearisation_.tangent_of(value);
  return is_set(tangent) ? guards_.support_of(tangent).active : Var();
}

bool Series::is_known(const Var& value) {
  return id_of(value) < oldest_ || !is_float(value.dtype()) || derivative_[value].is_known;
}

const Term& Series::factor_for(const Var& value) {
  Derivative& derivative = derivative_[value];
  if (!is_set(derivative.factor.value)) derivative.factor = terms_.as_factor(derivative.terms);
  return derivative.factor;
}

Var Series::total_for(const Var& value) { return moves(value) ? terms_.total({factor_for(value)}) : Var(); }

// What a value's derivative adds to that of a sum. That of a product is spelled out, so that its terms meet their
// like. That of a slope, or of another sum, is wanted whole elsewhere; spelling it out would repeat its additions.
Sum Series::addends_for(const Var& value) {
  const bool stays_whole = terms_.order_of(value) == 0 || !terms_.terms_of(value).empty();
  return moves(value) && stays_whole ? Sum{factor_for(value)} : derivative_[value].terms;
}

void Series::visit(const NodePtr& node) {
  const Vars outputs = outputs_of(node);
  // The derivatives of a loop's operands may have needed it first.
  if (std::ranges::all_of(outputs, [&](const Var& value) { return is_known(value); })) return;
  const Site site(Origin{node->origin.function, node->origin.where, true}, node->operands);
  if (node->op->is<Loop, Branch>()) return visit_body(node);
  if (is_set(doubts_[*node].kink)) return visit_doubt(outputs[0]);
  if (is_given(outputs[0]))
    if (const Vars formulas = stand_in_formulas(*node); !formulas.empty()) return visit_formulas(node, formulas);
  if (terms_.order_of(outputs[0]) > 1) {
    visit_derivative(node);
  } else {
    const bool is_wrt = is_set(linearisation_.tangent_of(outputs[0]));
    linearisation_.visit(node);
    if (!is_wrt) visit_near_kinks(node);
    for (const Var& output : outputs) take_tangent(output);
  }
  note_curvature_terms(outputs[0]);
}

// They count as the caller's own, so that each of their loops gives all the orders at once.
void Series::visit_formulas(const NodePtr& node, const Vars& formulas) {
  const auto is_operand = [&](const Var& value) {
    return std::ranges::any_of(node->operands, [&](const Var& operand) { return operand.is(value); });
  };
  for (const NodePtr& part : topological_order(formulas, is_operand))
    for (const Var& value : outputs_of(part)) {
      terms_.adopt(value, 0);
      is_in_formula_[value] = true;
    }
  derivatives_of(formulas);
  for (std::size_t i = 0; i < formulas.size(); ++i) {
    const Var of_formula = linearisation_.tangent_of(formulas[i]);
    Var& tangent = linearisation_.tangent_of(output_of(node, i));
    tangent = sum_of(tangent, of_formula);
    take_tangent(output_of(node, i));
  }
}

// Guards the tangent that forward mode found, and leaves a stand-in in its place for the value's users.
void Series::take_tangent(const Var& value) {
  Var& tangent = linearisation_.tangent_of(value);
  derivative_[value] = {true};
  if (!is_set(tangent)) return;
  const Var guarded = guards_.walk({tangent}, terms_.unread_nodes(tangent))[0];
  derivative_[value].terms = terms_.read(guarded, terms_.order_of(value) + 1);
  if (multiples_[value].base.is(value) && op_of(value).kink_role(*node_of(value)) == KinkRole::kink)
    derivative_[value].terms.push_back({1, first_doubt(value)});
  const Var stand_in = terms_.stand_in_for(addends_for(value));
  guards_.resume_at(stand_in, std::exchange(tangent, stand_in));
}

void Series::visit_derivative(const NodePtr& node) {
  const Var value = output_of(node);
  if (terms_.is_subtotal(value)) return;
  const int order = terms_.order_of(value) + 1;
  const Apply* function = node->op->as<Apply>();
  const Algebra algebra = function != nullptr ? info_of(function->fn).algebra : Algebra::plain;
  if (!terms_.terms_of(value).empty()) {
    Sum sum;
    for (const Term& term : terms_.terms_of(value)) add_to(sum, term.weight, addends_for(term.value));
    derivative_[value] = {true, collected(std::move(sum))};
  } else if (algebra == Algebra::product) {
    derivative_[value] = {true, product_rule(*node, order)};
  } else if (algebra == Algebra::quotient) {
    derivative_[value] = {true, quotient_rule(node, order)};
  } else {
    Vars dx;
    for (const Var& operand : node->operands) dx.push_back(total_for(operand));
    const Vars dy = std::ranges::any_of(dx, is_set) ? plain_rop(node, dx) : Vars();
    for (std::size_t i = 0; i < node->types.size(); ++i) {
      const bool has_tangent = i < dy.size() && is_set(dy[i]);
      derivative_[output_of(node, i)] = {true,
                                         has_tangent ? terms_.read(conformed(dy[i], node->types[i]), order) : Sum()};
    }
  }
}

Sum Series::product_rule(const Node& node, int order) {
  Sum sum;
  for (const std::size_t i : {0U, 1U})
    if (moves(node.operands[i]))
      sum.push_back(terms_.product(node.op, factor_for(node.operands[i]), {1, node.operands[1 - i]}, order));
  return collected(std::move(sum));
}

// (a' - b' y) / b, with a' spelled out so that its terms meet the new one.
Sum Series::quotient_rule(const NodePtr& node, int order) {
  const Var &a = node->operands[0], &b = node->operands[1];
  Sum numerator = derivative_[a].terms;
  if (moves(b)) add_to(numerator, -1, terms_.read(terms_.stand_in_for({factor_for(b)}) * output_of(node), order));
  if (numerator.empty()) return {};
  return {{1, terms_.node(*node, {terms_.total(collected(std::move(numerator))), b}, order)}};
}

// One node gives all the orders of the caller's own loop or branch. One that an R-op made may take that op's result, so
// its operands' derivatives wait for its own, and it goes an order at a time.
void Series::visit_body(const NodePtr& node) {
  const Nesting nesting;
  std::shared_ptr<BodySeries> series = unfinished_[*node];
  Vars values = series ? series->highest() : outputs_of(node);
  if (!series && std::ranges::none_of(node->operands, [&](const Var& operand) { return moves(operand); })) {
    for (const Var& value : values) take_tangent(value);
    return;
  }
  const int orders = !series && is_given(values[0]) ? order_ : 0;
  if (!series) series = std::make_shared<BodySeries>(node, orders);
  const BodySeries::Made made = series->extend(*this, std::max(orders, 1));
  for (const Vars& derivatives : made.orders) {
    for (std::size_t i = 0; i < values.size(); ++i)
      if (is_set(values[i])) follow({values[i], derivatives[i], made.masks[i]});
    values = derivatives;
  }
  for (const Var& value : values)
    if (is_set(value)) unfinished_[*node_of(value)] = series;
}

}  // namespace tenon::series
