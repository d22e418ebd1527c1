// A way into `evaluate`, for tools that look at or change each value.
#pragma once

#include "graph/traverse.hpp"

namespace tenon {

// While one lives, `evaluate` on its thread goes through it, in the bodies of loops and branches too.
class Evaluator {
 public:
  Evaluator();
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  virtual ~Evaluator();

  virtual void enter(const Body&, Tensors& /*arguments*/) {}
  virtual Tensors run(const Node& node, const Tensors& operands) { return reference_results(node, operands); }
  virtual void leave(const Body&) {}

  static Tensors reference_results(const Node& node, const Tensors& operands);

 private:
  Evaluator* outer_;
};

}  // namespace tenon
