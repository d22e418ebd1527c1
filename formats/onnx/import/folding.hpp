// What is known of small values before any call.
//
// ONNX computes shapes with tensors, where Tenon has extents. So a model's arithmetic on shapes is first built as
// ordinary graph, and when an op needs a shape, that graph is evaluated on Dims. For x of [batch, 12, 32],
//
//     Concat(Gather(Shape(x), [0]), Mul([12], [32]))      folds to      [batch, 384]
#pragma once

#include "formats/onnx/import/exact.hpp"
#include "graph/traverse.hpp"

namespace tenon::onnx {

class Folder {
 public:
  // A shape may be read from a shared variable, as the scales of a Resize are. A branch may not, since training or
  // `set_value` could change its outcome.
  enum class Weights : std::uint8_t { unknown, as_they_are };
  explicit Folder(Weights weights) : weights_(weights) {}

  // If every element is a number.
  std::optional<Tensor> tensor(const Var& value);
  // If every element is a whole number, or an expression in named extents.
  std::optional<Shape> extents(const Var& value);

 private:
  struct Knowledge {
    bool is_examined = false;
    std::optional<Tensor> tensor = {};
    ExactList elements = {};  // Only of a short value.
  };

  const Knowledge& knowledge_of(const Var& value);
  void examine(const NodePtr& node);
  std::optional<Tensors> evaluated(const NodePtr& node);
  ExactList symbolic_elements(const NodePtr& node);
  ExactList rearranged(const NodePtr& node, std::size_t moved_operands);

  Weights weights_;
  ValueMap<Knowledge> known_;
};

}  // namespace tenon::onnx
