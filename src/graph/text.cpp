#include "graph/text.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/array.hpp"
#include "graph/leaves.hpp"
#include "graph/traverse.hpp"

namespace tenon {
namespace {

constexpr std::int64_t most_elements_shown = 16;
constexpr int expression_depth = 3;

// Anything but an identifier goes in quotes, so that a name cannot pass for syntax.
std::string quoted(const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  if (std::ranges::all_of(name, plain) && std::isalpha(static_cast<unsigned char>(name[0])) != 0) return name;
  std::string text = "\"";
  for (const char c : name) {
    const bool control = static_cast<unsigned char>(c) < 0x20;
    if (c == '"' || c == '\\') text += '\\';
    text += control ? fmt::format("\\x{:02x}", int{c}) : std::string(1, c);
  }
  return text + '"';
}

std::string joined(const auto& items, const auto& show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

std::string text_of(bool flag) { return flag ? "true" : "false"; }
std::string text_of(int number) { return std::to_string(number); }
std::string text_of(DType dtype) { return std::string(name_of(dtype)); }
std::string text_of(const std::vector<int>& numbers) { return str(Extents(numbers.begin(), numbers.end())); }
std::string text_of(const Extents& extents) { return str(extents); }
std::string text_of(const Dim& dim) { return str(dim); }
std::string text_of(const Shape& shape) { return str(shape); }
std::string text_of(const Body&) { return {}; }

std::string text_of(const Scalar& scalar, DType dtype = f64) {
  const double* real = std::get_if<double>(&scalar);
  if (real == nullptr) return str(std::get<Dim>(scalar));
  return dtype == f32 ? fmt::format("{}", static_cast<float>(*real)) : fmt::format("{}", *real);
}

std::string text_of(const Tensor& tensor) {
  const Tensor shown = tensor.reshape({tensor.size()}).slice(0, 0, most_elements_shown);
  const std::string elements = with_type(tensor.dtype(), [&]<class T>(T) {
    return joined(shown.data<T>(), [](T value) { return fmt::format("{}", +value); });
  });
  return "[" + elements + (tensor.size() > most_elements_shown ? ", ...]" : "]");
}

// The result's type already says "dtype" and "shape", and a flag that is off says nothing.
std::vector<std::string> attributes_of(const Op& op) {
  if (const Full* uniform = op.as<Full>()) return {text_of(uniform->value, uniform->dtype)};
  std::vector<std::string> attributes;
  for (const auto& [name, value] : op.fields()) {
    const std::string text = std::visit([](const auto* member) { return text_of(*member); }, value);
    if (name != "dtype" && name != "shape" && !text.empty() && text != "false")
      attributes.push_back(fmt::format("{}={}", name, text));
  }
  return attributes;
}

class Printer {
 public:
  std::string print(const Body& body) {
    print_body(body, "");
    return std::move(text_);
  }

 private:
  void print_body(const Body& body, const std::string& indent) {
    Nodes nodes;
    ValueMap<bool> is_parameter;
    is_parameter.fill(body.parameters, true);
    for (const Var& parameter : body.parameters) nodes.push_back(node_of(parameter));
    for (NodePtr& node : topological_order(body.results, [&](const Var& var) { return is_parameter[var]; }))
      nodes.push_back(std::move(node));

    // Names live on handles, so they are found where values are used.
    ValueMap<std::string> names;
    const auto note_names = [&](const Vars& handles) {
      for (const Var& handle : handles)
        if (names[handle].empty()) names[handle] = handle.name();
    };
    note_names(body.parameters);
    for (const NodePtr& node : nodes) note_names(node->operands);
    note_names(body.results);

    const auto name_of_value = [&](const Var& var) { return names[var]; };
    for (const NodePtr& node : nodes) {
      const Vars outputs = outputs_of(node);
      for (const Var& output : outputs) names[output] = unique_name(names[output]);
      std::vector<std::string> items = names[node->operands];
      std::ranges::move(attributes_of(*node->op), std::back_inserter(items));
      text_ += fmt::format("{}{} = {}({}) : {}\n", indent, joined(outputs, name_of_value),
                           quoted(std::string(node->op->name())), joined(items, std::identity()),
                           joined(node->types, [](const Type& type) { return str(type); }));
      for (const Body* inner : bodies_of(*node->op)) print_body(*inner, indent + "    ");
    }
    text_ += fmt::format("{}return {}\n", indent, joined(body.results, name_of_value));
  }

  std::string unique_name(const std::string& wanted) {
    if (wanted.empty()) return fmt::format("%{}", next_number_++);
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}.{}", wanted, ++repeats_[wanted]);
    return quoted(name);
  }

  std::string text_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> repeats_;
  int next_number_ = 0;
};

std::string expression(const Var& value, int depth) {
  if (!value.name().empty()) return quoted(value.name());
  std::vector<std::string> items, attributes = attributes_of(op_of(value));
  if (made_by<Full>(value) != nullptr) return attributes[0];
  if (depth == 0) return "...";
  for (const Var& operand : operands_of(value)) items.push_back(expression(operand, depth - 1));
  std::ranges::move(attributes, std::back_inserter(items));
  return fmt::format("{}({})", value.op_name(), joined(items, std::identity()));
}

}  // namespace

std::string to_text(const Body& body) { return Printer().print(body); }
std::string to_text(const Vars& outputs) { return to_text(Body{{}, outputs}); }
std::string to_expression(const Var& value) { return expression(value, expression_depth); }

}  // namespace tenon
