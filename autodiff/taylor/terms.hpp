// The graph that Taylor mode builds, in a form in which equal values are one node and like terms are collected.
//
// The caller's own nodes are never merged or looked into, since a later derivative may be taken with respect to any.
#pragma once

#include <map>
#include <unordered_set>

#include "graph/traverse.hpp"

namespace tenon::series {

struct Term {
  double weight;
  Var value;
};
// Terms of one type, added up. With none it is zero.
using Sum = std::vector<Term>;

class Terms {
 public:
  bool is_callers(const Var& value) const { return id_of(value) <= newest_of_caller_; }
  // How many times the caller's graph was differentiated to reach this value. It is 0 for a slope, as cos(x) is.
  // It may be counted too high, but is never below that of an operand: forward mode sees only the first two orders.
  int order_of(const Var& value) { return facts_[value].order; }
  // Takes a value that was made elsewhere as it is.
  void adopt(const Var& value, int order);

  // A placeholder, on which an R-op can be built before `read` puts the sum in its place.
  Var stand_in_for(Sum sum);
  // The nodes of a graph that are not yet in this form, operands first.
  Nodes unread_nodes(const Var& value);
  // A graph in this form. Its nodes that hold a derivative are of this order.
  Sum read(const Var& value, int order);

  // `op` is commutative, and linear in each operand.
  Term product(const OpPtr& op, const Term& a, const Term& b, int order);
  Var node(const Node& like, Vars operands, int order);
  // The sum as one value.
  Var total(const Sum& sum);
  // The same, but a lone term keeps a sign or a factor of 2 apart, so that products with it come out alike.
  Term as_factor(const Sum& sum);

  // The terms of a value that `total` made, and otherwise none.
  const Sum& terms_of(const Var& value) { return terms_[value]; }
  // Whether it is one of the nodes by which `total` reached such a value.
  bool is_subtotal(const Var& value) { return facts_[value].is_subtotal; }

 private:
  struct Facts {
    int order = 0;
    bool is_adopted = false, is_subtotal = false;
  };
  struct Alike {
    std::size_t operator()(const NodePtr& node) const;
    bool operator()(const NodePtr& a, const NodePtr& b) const;
  };

  bool is_in_form(const Var& value) { return is_callers(value) || facts_[value].is_adopted; }
  bool is_own_negative(const Var& value) const;
  Sum sum_for(const Var& value) { return is_in_form(value) ? Sum{{1, value}} : read_[value]; }
  void read_node(const NodePtr& node, int order);
  NodePtr shared(NodePtr node, int order);
  Var subtotal(const Var& value, int order);
  Var added_up(Sum sum);

  std::uint64_t newest_of_caller_ = latest_id();
  ValueMap<Facts> facts_;
  ValueMap<Sum> read_, terms_;
  std::unordered_set<NodePtr, Alike, Alike> nodes_;
  std::map<std::vector<std::pair<std::uint64_t, double>>, Var> totals_;  // By the id and weight of each term.
};

// Adds `weight` times the terms, without collecting them.
void add_to(Sum& sum, double weight, const Sum& terms);
// With each value once. One whose weights cancel stays, since it may be infinite.
Sum collected(Sum sum);

}  // namespace tenon::series
