// Finding groups of nodes that can become one, without making a cycle.
#pragma once

#include <algorithm>

#include "graph/traverse.hpp"

namespace tenon {

struct Cluster {
  Nodes members;      // Operands first.
  const Node* guest;  // A member that joined by `invites`, or null.
  Vars inputs;        // The guest's operands come first. Numbers are left out: they go inside.
  Vars escaping;      // The members' values that are used outside.

  // The members over `parameters`, which stand for the inputs. `remake` is given each member and each number.
  Body body_over(const Vars& parameters, Remake remake) const;
};

struct Clustering {
  // Whether a node and its operand belong together.
  FunctionRef<bool(const Node& user, const Node& operand)> fuses;
  // Whether a cluster takes in a node that only it uses, as its one guest.
  FunctionRef<bool(const Node& member, const Node& candidate)> invites;
  // New values for `escaping`, from new values for the inputs; or none, to leave the members apart.
  FunctionRef<Vars(const Cluster&, const Vars& operands)> make;
  // Work normally waits for its first user. If eager, it joins the cluster that feeds it whenever it can.
  bool eager = false;
};

Vars rebuild_clusters(const Vars& outputs, const Clustering& clustering);

// Whether the graph has such a node, outside its bodies.
template <class T>
bool uses(const Vars& outputs) {
  return std::ranges::any_of(topological_order(outputs),
                             [](const NodePtr& node) { return node->op->as<T>() != nullptr; });
}

// How often each value is an operand or an output.
ValueMap<int> count_users(const Vars& outputs);

}  // namespace tenon
