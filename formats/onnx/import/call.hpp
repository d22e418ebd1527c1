// One node of a model, as the function that translates it sees it. Whatever is missing or of the wrong kind is
// refused here, so a translation asks for what it needs and checks nothing.
#pragma once

#include "formats/onnx/import/agreement.hpp"
#include "formats/onnx/import/values.hpp"
#include "formats/onnx/model.hpp"

namespace tenon::onnx {

class Importer;
struct Scope;

class Call {
 public:
  Call(Importer& owner, const Scope& around, const Operation& node, Values inputs);

  // ---- Inputs and outputs ----

  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return operation.outputs.size(); }
  bool has(std::size_t input) const;
  bool wants(std::size_t output) const { return output < output_count() && !operation.outputs[output].empty(); }
  const Value& value(std::size_t input) const;
  // An input that is a tensor.
  const Var& operator[](std::size_t input) const;
  // The same, which must have this rank.
  const Var& of_rank(std::size_t input, int rank) const;
  Vars tensors(std::size_t first = 0) const;
  const Sequence& sequence(std::size_t input) const;

  // ---- Inputs that decide a shape, and so must not depend on data ----

  Shape extents(std::size_t input) const;
  Dim extent(std::size_t input) const;
  Extents integers(std::size_t input) const;
  std::int64_t integer(std::size_t input) const;
  std::vector<double> reals(std::size_t input) const;
  // Later opsets made inputs of many attributes. This takes either, and gives nothing if neither is there.
  std::optional<Shape> extents_from(std::string_view name, std::size_t input) const;
  std::optional<AxisList> axes_from(std::string_view name, std::size_t input) const;
  // For translations that have another way if nothing is known. Only the first reads shared variables.
  std::optional<Shape> folded_shape(const Var& value) const;
  std::optional<Shape> folded(const Var& value) const;
  std::optional<bool> folded_truth(const Var& value) const;

  // ---- Attributes ----

  bool has(std::string_view name) const { return find(name) != nullptr; }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  // A count of something, which is at least 1.
  std::int64_t count(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  double real(std::string_view name, std::optional<float> fallback = {}) const;
  std::string text(std::string_view name, const std::optional<std::string>& fallback = {}) const;
  Extents integers(std::string_view name, const std::optional<Extents>& fallback = {}) const;
  std::vector<float> reals(std::string_view name, const std::optional<std::vector<float>>& fallback = {}) const;
  std::vector<std::string> texts(std::string_view name, const std::vector<std::string>& fallback) const;
  Tensor tensor(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  const Subgraph& subgraph(std::string_view name) const;
  // The attribute "axis", counted from the front.
  int axis(int rank, std::optional<std::int64_t> fallback = {}) const;

  Importer& importer;
  const Scope& scope;
  const Operation& operation;
  const std::int64_t opset;

 private:
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& attribute(std::string_view name) const;
  [[noreturn]] void refuse_as_data(std::size_t input) const;

  Values inputs_;
};

// A number from a file as an axis, which is not yet checked against any rank.
int as_axis(std::int64_t number);
// With a strong dtype, as all of ONNX's values have.
Var scalar(const Scalar& value, DType dtype);
Var constant_of(const Tensor& tensor);

}  // namespace tenon::onnx
