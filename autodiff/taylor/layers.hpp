// A loop or a branch that does the work of another several times over: on its values, say, and on their derivatives.
#pragma once

#include "graph/traverse.hpp"

namespace tenon::series {

// One such share of the work. Each list lines up with that of the plain node, and is empty at what the layer lacks.
// But a carry, or one side of a branch, may lack a result that it needs. That is then zero.
struct Layer {
  Vars operands;  // One for each parameter, so without a loop's number of steps.
  std::vector<Body> bodies;
};

// The plain node. Its outputs line up with its bodies' results.
class BodyNode {
 public:
  explicit BodyNode(NodePtr node);

  const Layer& plain() const { return plain_; }
  Layer empty_layer() const;
  // Gives each body of the layer a parameter for this operand.
  void add_parameter(Layer& layer, std::size_t position, const Var& operand) const;

  bool is_loop() const { return is_set(steps_); }
  const Var& steps() const { return steps_; }
  // The result that gives the next value of a parameter, if that is a carry.
  std::optional<std::size_t> next_of(std::size_t parameter) const;
  bool is_carry_result(std::size_t result) const { return result > 0 && result <= carries_; }
  bool is_sequence(std::size_t parameter) const { return parameter >= carries_ && parameter < carries_ + sequences_; }
  bool is_stacked(std::size_t result) const { return is_loop() && result > carries_; }

  // The outputs of each layer. The first has a loop's condition, or a branch's predicate.
  std::vector<Vars> emit(const std::vector<Layer>& layers, const Var& steps) const;

 private:
  std::vector<Vars> emit_loop(const std::vector<Layer>& layers, const Var& steps) const;

  NodePtr node_;
  Layer plain_;
  Var steps_;
  std::size_t carries_ = 0, sequences_ = 0;
};

}  // namespace tenon::series
