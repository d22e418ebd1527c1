#include "formats/onnx/export/scope.hpp"

#include <fmt/format.h>

#include "formats/onnx/elements.hpp"

namespace tenon::onnx::exporting {
namespace {

// Text that only equal operations share. Nothing for one with a body or a large tensor, which are not compared.
std::optional<std::string> key_of(const Operation& operation) {
  constexpr std::size_t most_bytes_compared = 8192;
  std::string key = fmt::format("{} {} {}", operation.op, operation.outputs.size(), operation.name);
  for (const std::string& input : operation.inputs) key += '\0' + input;
  for (const auto& [name, value] : operation.attributes) {
    key += '\0' + name + '=';
    if (const auto* integer = std::get_if<std::int64_t>(&value)) {
      key += std::to_string(*integer);
    } else if (const auto* real = std::get_if<float>(&value)) {
      key += fmt::format("{}", *real);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      key += *text;
    } else if (const auto* list = std::get_if<Extents>(&value)) {
      key += fmt::format("{}", fmt::join(*list, ","));
    } else {
      const auto* tensor = std::get_if<StoredTensor>(&value);
      if (tensor == nullptr || !tensor->external.empty() || tensor->bytes.size() > most_bytes_compared) return {};
      key += fmt::format("{}[{}]", name_of(tensor->element), fmt::join(tensor->shape, ",")) + tensor->bytes;
    }
  }
  return key;
}

}  // namespace

std::vector<std::string> Scope::add(Operation operation) {
  const std::optional<std::string> key = key_of(operation);
  if (const auto known = key ? outputs_by_key_.find(*key) : outputs_by_key_.end(); known != outputs_by_key_.end())
    return known->second;
  for (std::string& output : operation.outputs)
    if (output.empty()) output = names_.numbered(operation.op);
  operation.name = operation.name.empty() ? operation.outputs[0] : names_.claim(operation.name);
  if (key) outputs_by_key_[*key] = operation.outputs;
  return graph.operations.emplace_back(std::move(operation)).outputs;
}

std::string Scope::add(std::string op, std::vector<std::string> inputs, Attributes attributes) {
  return add(Operation{std::move(op), std::move(inputs), {""}, std::move(attributes)})[0];
}

std::string Scope::constant(const Tensor& value) { return add("Constant", {}, {{"value", stored(value)}}); }
std::string Scope::integers(const Extents& values) { return constant(Tensor::from(values, {std::ssize(values)})); }

}  // namespace tenon::onnx::exporting
