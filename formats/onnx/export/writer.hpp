// Writes a lowered body as the records of a model.
#pragma once

#include "core/function_ref.hpp"
#include "formats/onnx/model.hpp"
#include "graph/op.hpp"

namespace tenon::onnx::exporting {

// What the body's values are to a reader. Its parameters are the inputs, and then the weights.
struct Interface {
  std::vector<std::string> input_names, weight_names, output_names;  // Any may be empty.
  Tensors weights;
};

// `store` is given each weight and each large constant.
Model model_of(const Body& lowered, const Interface& interface, FunctionRef<StoredTensor(const Tensor&)> store);

}  // namespace tenon::onnx::exporting
