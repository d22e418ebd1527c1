// Finding groups of nodes that can become one, without making a cycle.
#pragma once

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

Vars rebuild_clusters(const SortedGraph& graph, const Clustering& clustering);

}  // namespace tenon
