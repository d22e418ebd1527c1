// Small models, written as records and loaded from a file.
#pragma once

#include "formats/onnx/elements.hpp"
#include "formats/onnx/protobuf/codec.hpp"
#include "support/check.hpp"
#include "support/folder.hpp"

namespace tenon::onnx {

inline Port port(std::string name, std::vector<StatedExtent> shape, Element element = Element::float32) {
  return {std::move(name), Port::Kind::tensor, element, std::move(shape)};
}

inline StoredTensor ints(std::string name, const Extents& values) {
  return stored(Tensor::from(values, {std::ssize(values)}), std::move(name));
}
inline StoredTensor one_int(std::string name, std::int64_t value) {
  return stored(Tensor::scalar<std::int64_t>(value), std::move(name));
}
inline StoredTensor one_float(std::string name, float value) {
  return stored(Tensor::scalar<float>(value), std::move(name));
}

inline Attribute body(Subgraph graph) { return std::make_shared<const Subgraph>(std::move(graph)); }

// Its one output is "y".
inline Model model_of(std::vector<Port> inputs, std::vector<StoredTensor> initialisers,
                      std::vector<Operation> operations) {
  return {
      8, {{"", 18}}, Subgraph{"model", std::move(inputs), {Port{"y"}}, std::move(initialisers), std::move(operations)}};
}

// 0, 1, 2 and so on.
inline Tensor counting(const Extents& shape) { return eval(reshape(arange(Tensor::zeros(shape).size(), f32), shape)); }

class Loading : public testing::InFolder {
 protected:
  Graph load(const Model& model, const OnnxOptions& options = {}) const {
    return load_onnx(written("model.onnx", encode_model(model).value_or("")), options);
  }
  static testing::Numbers run(const Graph& graph, const Tensors& arguments) {
    return compile(graph.inputs, graph.outputs)(arguments)[0].to_vector<double>();
  }
};

}  // namespace tenon::onnx
