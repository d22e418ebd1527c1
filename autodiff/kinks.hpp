// Curvature at the kink of abs, or of a norm.
//
// At x = 0 the slope of y = |x| is taken to be 0, so the chain rule finds no curvature in f(y). But y * y is x * x,
// which is smooth. Near the kink f(y) = f(0) + f'(0) y + f''(0) x^2 / 2, so there the tangent of f(y) gains the term
//
//     f''(0) x dx
//
// That is zero itself, and costs a first derivative nothing; but its derivatives are not. Each elementwise op adds
// its own share of f'', so y * y, exp(-square(y / s)), cos(y) and max(x, 0) + log1p(exp(-y)) all come out right.
#pragma once

#include "graph/value_map.hpp"

namespace tenon {

class Kinks {
 public:
  explicit Kinks(const Vars& wrt) { is_wrt_.fill(wrt, true); }

  // To be called for each node that has a tangent, operands first. Returns the term that its tangent gains, if any.
  Var visit(const Node& node, const Var& result, const Vars& tangents);
  // Where a stable form or a definition supplied the derivative of a value.
  void share(const Var& stable, const Var& value) { near_[value] = near_[stable]; }

 private:
  // A value as a function of one kink y, upstream of it. All of these have the value's shape.
  struct Near {
    Var y;
    Var x_dx;          // Half the tangent of y * y.
    Var value, slope;  // At y = 0.
    int distance = 0;  // In ops, views aside.
  };

  bool is_one_kink(const Var& a, const Var& b);
  bool move_together(const Var& a, const Var& b);
  void add_kink(const Node& node, const Var& result, const Var& dx);
  Var visit_elementwise(const Node& node, const Var& result);
  Var visit_norm(const Node& node, const Var& result);
  Var visit_contraction(const Node& node);
  void visit_movement(const Node& node, const Var& result);

  ValueMap<std::vector<Near>> near_;
  ValueMap<bool> is_wrt_;
  bool has_any_ = false;
};

}  // namespace tenon
