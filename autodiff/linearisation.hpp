// One walk of forward mode. `push_forward` takes it all at once, and Taylor mode a node at a time.
#pragma once

#include "autodiff/expansions.hpp"
#include "autodiff/kinks.hpp"

namespace tenon {

class Linearisation {
 public:
  using RuleFor = Vars (*)(const Op& op, const Jvp& given);
  static Vars own_rule(const Op& op, const Jvp& given) { return op.jvp(given); }

  // `order` has every node on the way from a `wrt` to the outputs.
  Linearisation(const Vars& wrt, const Vars& tangents, Nodes order, RuleFor rule = own_rule);

  Vars tangents_of(const Vars& outputs);

  // Gives the node's outputs their tangents, from those that its operands have.
  void visit(const NodePtr& node);
  // What later visits will use.
  Var& tangent_of(const Var& value) { return tangent_[value]; }

 private:
  void visit_composite(const NodePtr& node);
  bool moves(const Node& node);
  void propagate(const Node& node, const Vars& y);
  void propagate_stably(const Var& value, Var stable, std::uint64_t newest);
  Var stabilised(Var value);

  Nodes order_;
  RuleFor rule_;
  ValueMap<Var> tangent_, stable_form_;
  ValueMap<bool> is_wrt_, is_visited_;
  std::optional<Expansions> expansions_;  // Made at the first composite.
  Kinks kinks_;
};

}  // namespace tenon
