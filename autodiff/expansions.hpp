// The definitions of composites, spelled out for forward mode.
//
// A derivative of y = attention(q, k, v) needs the softmax inside it. So it spells out a copy of the definition beside
// y, which keeps its name; the optimiser later inlines y and merges the two. A second derivative meets both y and that
// copy. If it made another copy, reverse mode would send cotangents back through each separately, which no pass can
// undo. So it takes up the first copy again.
//
// A copy is known by the numbers in it, which are the definition's own nodes. A user's formula cannot hold those, so
// however alike it is, it never comes to stand for a composite.
#pragma once

#include "graph/traverse.hpp"

namespace tenon {

class Expansions {
 public:
  // Earlier copies are looked for among these nodes.
  explicit Expansions(const Nodes& nodes);

  // The outputs of a composite, as its definition computes them from its operands.
  Vars of(const Node& composite);

 private:
  ValueMap<Nodes> users_;
};

}  // namespace tenon
