// One of ONNX's graphs while it is written: a model's main one, or a body.
#pragma once

#include <tenon/tensor.hpp>

#include "formats/onnx/export/names.hpp"
#include "formats/onnx/model.hpp"

namespace tenon::onnx::exporting {

class Scope {
 public:
  Scope(Names& names, std::string name) : names_(names) { graph.name = std::move(name); }

  // Gives the names of its outputs, and fills in those that are empty. An op that has been added before is not added
  // again, and keeps the names that it had.
  std::vector<std::string> add(Operation operation);
  // The same for one output.
  std::string add(std::string op, std::vector<std::string> inputs, Attributes attributes = {});

  // A small one. It is no initialiser, since those are a model's weights.
  std::string constant(const Tensor& value);
  std::string integers(const Extents& values);

  Subgraph graph;

 private:
  Names& names_;
  std::unordered_map<std::string, std::vector<std::string>> outputs_by_key_;
};

}  // namespace tenon::onnx::exporting
