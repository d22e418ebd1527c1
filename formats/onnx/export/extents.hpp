// Named extents as values. They are read from the shapes of the model's inputs, and worked out in its main graph.
#pragma once

#include "formats/onnx/export/scope.hpp"
#include "graph/dims.hpp"

namespace tenon::onnx::exporting {

class ExtentWriter {
 public:
  explicit ExtentWriter(Scope& main) : main_(main) {}

  void add_input(const std::string& name, const Shape& shape);

  // Each gives the name of a vector of i64. A GraphError if no input's shape gives an extent.
  std::string one(const Dim& extent);
  std::string list(const Shape& extents);

  // For a port. An expression is stated as its text.
  std::vector<StatedExtent> stated(const Shape& shape);

 private:
  struct Axis {
    std::string input;
    std::int64_t axis;
  };
  // `whole`, which an input has, is slope * name + rest.
  struct Solution {
    Dim whole, slope, rest;
  };

  void solve_for_names();
  std::string computed(const Dim& extent);
  std::string solved(const Dim& name);

  Scope& main_;
  std::map<Dim, Axis, ShapeOrder> axes_;
  std::map<Dim, Solution, ShapeOrder> solutions_;
  std::map<Dim, std::string, ShapeOrder> values_, labels_;
  Names taken_labels_;
};

}  // namespace tenon::onnx::exporting
