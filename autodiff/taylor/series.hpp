// Taylor mode: the derivatives of every order along a curve.
//
// k nested R-ops take about 2^k steps, since each differentiates the whole of the graph before it. Here the same R-ops
// are applied, but each value is differentiated once, equal values are one node, and like terms are collected
// (terms.hpp). The usual recurrences then appear without being written down. For y = sin(x), with c = cos(x):
//
//     y'   = x' c                             c'  = -x' s          s = sin(x), whose own derivative is y'
//     y''  = x'' c + x' c'                    c'' = -x'' s - x' y'
//     y''' = x''' c + 2 x'' c' + x' c''
//
// Order n has n terms, so all up to k have about k^2 / 2. This needs nothing from an op but its R-op.
//
// The caller's values, the slopes that R-ops make of them, and first derivatives all go through forward mode proper,
// with its stable forms, kinks and guards. A guard is a `where`, so it holds for all the later orders.
#pragma once

#include "autodiff/guards.hpp"
#include "autodiff/linearisation.hpp"
#include "autodiff/taylor/terms.hpp"

namespace tenon::series {

class BodySeries;

// The outputs' derivatives of each order, from the first. `curves` is laid out likewise, with an entry for each `wrt`,
// and may end early. An empty Var is zero.
std::vector<Vars> derivatives_along(const Vars& outputs, const Vars& wrt, const std::vector<Vars>& curves, int order);

class Series {
 public:
  // A value that moves, and its derivative, which nothing else may use. Where `mask` is false, that is zero by
  // construction, and so are all later ones.
  struct Motion {
    Var value, derivative, mask;
  };

  // `order` is the highest that will be asked of the outputs, or 0 if that is not yet known. If it is known, `follow`
  // must have given the curve to that order before anything is asked.
  Series(const Vars& outputs, const std::vector<Motion>& wrt, int order);

  // Gives a derivative that was given before a derivative of its own.
  void follow(const Motion& motion);
  // An empty Var is zero, here and in the results.
  Vars derivatives_of(const Vars& values);
  // Where the derivative of a value that has been differentiated may be other than zero.
  Var mask_of(const Var& value);

 private:
  struct Derivative {
    bool is_known = false;
    Sum terms = {};
    Term factor = {};  // The same, once it has been asked for as one.
  };

  // A value that is a kink, or one whose elements were moved, times factors that stand still.
  struct Multiple {
    Var base;
    int factors = 0;
  };
  // The term of a kink's derivative of this order that is NaN where that is not known.
  struct Doubt {
    Var kink;
    Var motion;  // The highest derivative of the kink's operand that it has looked at.
    int order = 0;
  };

  Vars stand_ins_for(const std::vector<Motion>& motions);
  Var stand_in_for(const Motion& motion, int order);
  bool is_known(const Var& value);
  bool moves(const Var& value) { return !derivative_[value].terms.empty(); }
  const Term& factor_for(const Var& value);
  Var total_for(const Var& value);
  Sum addends_for(const Var& value);

  void visit(const NodePtr& node);
  void take_tangent(const Var& value);
  void visit_derivative(const NodePtr& node);
  Sum product_rule(const Node& node, int order);
  Sum quotient_rule(const NodePtr& node, int order);
  void visit_body(const NodePtr& node);
  void visit_formulas(const NodePtr& node, const Vars& formulas);
  bool is_given(const Var& value) { return terms_.is_callers(value) || is_in_formula_[value]; }

  // In series_kinks.cpp.
  void visit_near_kinks(const NodePtr& node);
  void hide_doubt(const Var& square, const Vars& factors);
  Var first_doubt(const Var& kink);
  void visit_doubt(const Var& doubt);
  void note_curvature_terms(const Var& value);

  int order_;
  std::uint64_t oldest_;  // No earlier value moves.
  Terms terms_;
  Guards guards_{Direction::forward};
  Linearisation linearisation_;
  ValueMap<Derivative> derivative_;
  ValueMap<std::shared_ptr<BodySeries>> unfinished_;  // Of each loop or branch that this has made.
  ValueMap<bool> is_in_formula_;                      // Of the values that `visit_formulas` has spelled out.
  ValueMap<Multiple> multiples_;
  ValueMap<Doubt> doubts_;
  ValueMap<bool> is_curvature_term_;
  bool may_hide_doubt_ = false;  // Whether any op so far may stop a doubt, but pass the curvature on.
};

}  // namespace tenon::series
