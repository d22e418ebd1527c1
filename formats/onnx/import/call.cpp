#include "formats/onnx/import/call.hpp"

#include "core/strides.hpp"
#include "formats/errors.hpp"
#include "formats/onnx/elements.hpp"
#include "formats/onnx/import/importer.hpp"

namespace tenon::onnx {

Call::Call(Importer& owner, const Scope& around, const Operation& node, Values inputs)
    : importer(owner), scope(around), operation(node), opset(around.opset), inputs_(std::move(inputs)) {}

bool Call::has(std::size_t input) const {
  return input < inputs_.size() && !std::holds_alternative<std::monostate>(inputs_[input]);
}

const Value& Call::value(std::size_t input) const {
  if (input >= inputs_.size()) refuse("it lacks input {}", input);
  return inputs_[input];
}

const Var& Call::operator[](std::size_t input) const {
  if (!has(input)) refuse("it lacks input {}", input);
  const auto* tensor = std::get_if<Var>(&inputs_[input]);
  if (tensor == nullptr) refuse("its input {} is not a tensor", io::excerpt(operation.inputs[input]));
  return *tensor;
}

const Var& Call::of_rank(std::size_t input, int rank) const {
  const Var& tensor = (*this)[input];
  if (tensor.rank() != rank)
    refuse("its input {} must have rank {}, but is {}", io::excerpt(operation.inputs[input]), rank,
           str(type_of(tensor)));
  return tensor;
}

Vars Call::tensors(std::size_t first) const {
  Vars all;
  for (std::size_t input = first; input < inputs_.size(); ++input) all.push_back((*this)[input]);
  return all;
}

const Sequence& Call::sequence(std::size_t input) const {
  const auto* found = std::get_if<Sequence>(&value(input));
  if (found == nullptr) refuse("its input {} is not a sequence", io::excerpt(operation.inputs[input]));
  return *found;
}

void Call::refuse_as_data(std::size_t input) const {
  refuse("its input {} decides a shape, but is not known before a call", io::excerpt(operation.inputs[input]));
}

Shape Call::extents(std::size_t input) const {
  const std::optional<Shape> known = folded_shape((*this)[input]);
  if (!known) refuse_as_data(input);
  return *known;
}

Dim Call::extent(std::size_t input) const {
  const Shape known = extents(input);
  if (known.size() != 1) refuse("its input {} is not one number", io::excerpt(operation.inputs[input]));
  return known[0];
}

Extents Call::integers(std::size_t input) const {
  const Shape known = extents(input);
  if (!is_known(known)) refuse_as_data(input);
  return extents_of(known);
}

std::int64_t Call::integer(std::size_t input) const {
  const std::optional<std::int64_t> known = extent(input).known();
  if (!known) refuse_as_data(input);
  return *known;
}

std::vector<double> Call::reals(std::size_t input) const {
  const std::optional<Tensor> known = importer.shapes.tensor((*this)[input]);
  if (!known) refuse_as_data(input);
  return known->to_vector<double>();
}

std::optional<Shape> Call::extents_from(std::string_view name, std::size_t input) const {
  if (has(input)) return extents(input);
  if (has(name)) return Shape(integers(name));
  return std::nullopt;
}

std::optional<AxisList> Call::axes_from(std::string_view name, std::size_t input) const {
  if (!has(input) && !has(name)) return std::nullopt;
  AxisList axes;
  for (const std::int64_t number : has(input) ? integers(input) : integers(name)) axes.push_back(as_axis(number));
  return axes;
}

std::optional<Shape> Call::folded_shape(const Var& value) const {
  const std::optional<Shape> known = importer.shapes.extents(value);
  return known ? importer.resolved.applied_to(*known) : known;
}

std::optional<Shape> Call::folded(const Var& value) const {
  const std::optional<Shape> known = importer.constants.extents(value);
  return known ? importer.resolved.applied_to(*known) : known;
}

std::optional<bool> Call::folded_truth(const Var& value) const {
  const std::optional<Tensor> known = importer.constants.tensor(value);
  if (!known || known->size() != 1) return std::nullopt;
  return known->item<bool>();
}

const Attribute* Call::find(std::string_view name) const { return scope.attribute_of(operation, name); }

template <class T>
const T& Call::attribute(std::string_view name) const {
  const Attribute* found = find(name);
  if (found == nullptr) refuse("it lacks the attribute \"{}\"", name);
  if (!std::holds_alternative<T>(*found)) refuse("its attribute \"{}\" is of the wrong type", name);
  return std::get<T>(*found);
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : attribute<std::int64_t>(name);
}

std::int64_t Call::count(std::string_view name, std::optional<std::int64_t> fallback) const {
  const std::int64_t number = integer(name, fallback);
  if (number < 1 || !std::in_range<int>(number)) refuse("its attribute \"{}\" cannot be {}", name, number);
  return number;
}

double Call::real(std::string_view name, std::optional<float> fallback) const {
  return fallback && !has(name) ? *fallback : attribute<float>(name);
}

std::string Call::text(std::string_view name, const std::optional<std::string>& fallback) const {
  return fallback && !has(name) ? *fallback : attribute<std::string>(name);
}

Extents Call::integers(std::string_view name, const std::optional<Extents>& fallback) const {
  return fallback && !has(name) ? *fallback : attribute<Extents>(name);
}

std::vector<float> Call::reals(std::string_view name, const std::optional<std::vector<float>>& fallback) const {
  return fallback && !has(name) ? *fallback : attribute<std::vector<float>>(name);
}

std::vector<std::string> Call::texts(std::string_view name, const std::vector<std::string>& fallback) const {
  return has(name) ? attribute<std::vector<std::string>>(name) : fallback;
}

Tensor Call::tensor(std::string_view name) const { return tensor_of(attribute<StoredTensor>(name), importer.path); }

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && !has(name)) return *fallback;
  const std::optional<DType> known = dtype_of(element_numbered(integer(name)));
  if (!known) refuse("Tenon has no {}", name_of(element_numbered(integer(name))));
  return *known;
}

const Subgraph& Call::subgraph(std::string_view name) const {
  return *attribute<std::shared_ptr<const Subgraph>>(name);
}

int Call::axis(int rank, std::optional<std::int64_t> fallback) const {
  return static_cast<int>(checked_axis(as_axis(integer("axis", fallback)), static_cast<std::size_t>(rank)));
}

int as_axis(std::int64_t number) {
  constexpr auto most = static_cast<std::int64_t>(max_rank);
  if (number < -most || number > most) refuse("there is no axis {}", number);
  return static_cast<int>(number);
}

Var scalar(const Scalar& value, DType dtype) { return full(value, {dtype, {}}, Typing::strong); }

// A lone number becomes what the optimiser's patterns look for.
Var constant_of(const Tensor& tensor) {
  if (tensor.size() != 1) return constant(tensor);
  return full(scalar_of(tensor.clone()), {tensor.dtype(), tensor.shape()}, Typing::strong);
}

}  // namespace tenon::onnx
