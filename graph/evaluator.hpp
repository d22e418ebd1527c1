// The reference evaluator, and a way into it for tools that look at or change each value.
#pragma once

#include "graph/traverse.hpp"

namespace tenon {

// Ops run their bodies on the evaluator that runs them, so a subclass sees inside loops and branches too.
class Evaluator {
 public:
  Evaluator() = default;
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  virtual ~Evaluator() = default;

  Tensors evaluate(const Body& body, Tensors arguments);
  // The same, copied to `y`.
  void evaluate_into(const Tensors& y, const Body& body, const Tensors& arguments);
  Tensors reference_results(const Node& node, const Tensors& operands);

  virtual void enter(const Body&, Tensors& /*arguments*/) {}
  virtual Tensors run(const Node& node, const Tensors& operands) { return reference_results(node, operands); }
  virtual void leave(const Body&) {}
};

}  // namespace tenon
