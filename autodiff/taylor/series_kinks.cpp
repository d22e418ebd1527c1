// The fourth and later orders at the kink of y = |x|, or of a norm.
//
// There y's own derivatives are taken to be 0, and each op gains a term for its curvature in y (autodiff/kinks.hpp).
// That makes a smooth formula right to the third order, and a square of y at every order. But cos(y) would lack the
// y^4 / 24 of its series. So y's derivatives have one more term, the doubt, which shows what is not known:
//
//     order     1   2   3   4                                 5
//     doubt     0   0   0   NaN where y = 0 and x' is not 0   also where y = 0 and x'' is not 0
//
// It is 0 where x stands still, as on the diagonal of a matrix of distances. Squares of y are kept from seeing it.
#include <cmath>

#include "autodiff/taylor/closing_rules.hpp"
#include "autodiff/taylor/series.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"

namespace tenon::series {
namespace {

constexpr int first_doubtful_order = 4;
constexpr int most_factors = 8;  // Forward mode follows a kink further than this.

// Whether it is a * b, or sums such products, for its first operand a and this one.
Var other_factor_of(const NodePtr& node) {
  const Op& op = *node->op;
  const Contract* product = op.as<Contract>();
  if (is_function(op, Fn::multiply) || (product != nullptr && product->left == product->right))
    return node->operands[1];
  const bool is_square =
      is_function(op, Fn::square) || (is_function(op, Fn::pow) && literal_exponent(output_of(node)) == 2);
  return is_square ? node->operands[0] : Var();
}

}  // namespace

void Series::visit_near_kinks(const NodePtr& node) {
  if ((order_ != 0 && order_ < first_doubtful_order) || node->operands.empty()) return;
  const Op& op = *node->op;
  const Var value = output_of(node);
  Vars moving;
  for (const Var& operand : node->operands)
    if (moves(operand)) moving.push_back(operand);
  if (moving.empty()) return;

  may_hide_doubt_ |= op.kink_role(*node) == KinkRole::corner;
  const Multiple first = multiples_[moving[0]];
  if (op.kink_role(*node) == KinkRole::kink) {
    multiples_[value] = {value, 0};
  } else if (const Var other = other_factor_of(node); is_set(other) && moves(other) && moves(node->operands[0])) {
    const Var second = multiples_[other].base;
    if (is_set(first.base) && is_set(second) && are_equivalent(first.base, second)) hide_doubt(value, moving);
  } else if (is_set(first.base) && moving.size() == 1 && first.factors < most_factors) {
    const bool scales = is_function(op, Fn::multiply) || is_function(op, Fn::negative) ||
                        (is_function(op, Fn::divide) && moves(node->operands[0]));
    if (scales) multiples_[value] = {first.base, first.factors + 1};
    if (op.traits().view || op.is<Gather>())
      if (op.kink_role(*node) == KinkRole::moves) multiples_[value] = {value, first.factors};
  }
}

// At the kink, the factors and their tangents become plain zeros. The term for the curvature reads neither.
void Series::hide_doubt(const Var& square, const Vars& factors) {
  may_hide_doubt_ = true;
  Vars from, to;
  for (const Var& factor : factors)
    for (const Var& part : {factor, linearisation_.tangent_of(factor)}) {
      from.push_back(part);
      to.push_back(where(gate(factor == 0), 0, part));
    }
  Var& tangent = linearisation_.tangent_of(square);
  tangent = substitute({tangent}, from, to)[0];
}

Var Series::first_doubt(const Var& kink) {
  Var doubt = zeros_of(type_of(kink));
  terms_.adopt(doubt, terms_.order_of(kink) + 1);
  doubts_[doubt] = {kink, operands_of(kink)[0], 1};
  return doubt;
}

void Series::visit_doubt(const Var& doubt) {
  Doubt next = doubts_[doubt];
  Var derivative = zeros_of(type_of(doubt));
  if (++next.order >= first_doubtful_order) {
    next.motion = derivatives_of({next.motion})[0];
    if (!is_set(next.motion)) return static_cast<void>(derivative_[doubt] = {true, {{1, doubt}}});
    const Var has_moved = op_of(next.kink).total_of(as_dtype(next.motion != 0, doubt.dtype())) > 0;
    derivative = where((next.kink == 0) & has_moved, NAN, doubt);
  }
  doubts_[derivative] = next;
  follow({doubt, derivative, {}});
}

// The terms for the curvature are other than 0 only where later orders are NaN anyway. So they end, which nearly halves
// the graph of a formula of a norm.
void Series::note_curvature_terms(const Var& value) {
  if (!is_curvature_term_[value] &&
      (made_by<Vanishing>(value) == nullptr || terms_.order_of(value) == 0 || !made_by<Vanishing>(value)->closes))
    return;
  for (const Term& term : Sum(derivative_[value].terms)) {
    is_curvature_term_[term.value] = true;
    if (!may_hide_doubt_ && terms_.order_of(term.value) >= first_doubtful_order && !is_known(term.value))
      derivative_[term.value] = {true};
  }
}

}  // namespace tenon::series
