// Finding groups of nodes that can become one, without making a cycle.
#pragma once

#include "graph/traverse.hpp"

namespace tenon {

struct Cluster {
  Nodes members;         // Operands first.
  const Node* producer;  // The member that the others are the epilogue of, such as a matmul; or null.
  Vars inputs;           // The producer's operands come first. Numbers are left out: they go inside.
  Vars escaping;         // The members' values that are used outside.

  // The members over `parameters`, which stand for the inputs. `remake` is given each member and each number.
  Body body_over(const Vars& parameters, Remake remake) const;
};

struct Clustering {
  // Whether a node and its operand belong together.
  FunctionRef<bool(const Node& user, const Node& operand)> fuses;
  // Whether a cluster takes in a node that only it uses, and becomes its epilogue. A cluster takes one at most.
  FunctionRef<bool(const Node& member, const Node& candidate)> is_epilogue_of;
  // New values for `escaping`, from new values for the inputs; or none, to leave the members apart.
  FunctionRef<Vars(const Cluster&, const Vars& operands)> make;
  // Work normally waits for its first user. If eager, it joins the cluster that feeds it whenever it can.
  bool eager = false;
};

Vars rebuild_clusters(const SortedGraph& graph, const Clustering& clustering);

}  // namespace tenon
