#include "graph/text.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "core/array.hpp"
#include "graph/leaves.hpp"
#include "graph/names.hpp"
#include "graph/traverse.hpp"

namespace tenon {
namespace {

constexpr std::int64_t most_elements_inline = 16;
constexpr int expression_depth = 4;

using Words = std::vector<std::string>;
// Gives what stands for a tensor that is too large for its line.
using Shelve = FunctionRef<std::string(const Tensor&)>;

std::string joined(const auto& items, const auto& show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

std::string text_of(bool flag) { return flag ? "true" : "false"; }
std::string text_of(int number) { return std::to_string(number); }
std::string text_of(double number) { return fmt::format("{}", number); }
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
  return with_type(tensor.dtype(), [&]<class T>(T) {
    return "[" + joined(tensor.data<T>(), [](T value) { return fmt::format("{}", +value); }) + "]";
  });
}

std::string value_attribute(const Tensor& tensor, Shelve shelve) {
  return "value=" + (tensor.size() > most_elements_inline ? shelve(tensor) : text_of(tensor));
}

// The result's type already says "dtype" and "shape", and what is off, zero in `factors`, or empty says nothing.
Words attributes_of(const Op& op, Shelve shelve) {
  if (const Full* uniform = op.as<Full>()) return {text_of(uniform->value, uniform->dtype)};
  if (const auto* known = op.as<Constant>()) return {value_attribute(known->value, shelve)};
  if (const auto* state = op.as<Shared>(); state != nullptr && state->variable->generator) return {"generator=true"};
  Words attributes;
  for (const auto& [name, value] : op.fields()) {
    const std::string text = std::visit([](const auto* member) { return text_of(*member); }, value);
    const bool is_default = text.empty() || text == "[]" || (text == "false" && std::holds_alternative<bool*>(value)) ||
                            (name == "factors" && text == "0");
    if (name != "dtype" && name != "shape" && !is_default) attributes.push_back(fmt::format("{}={}", name, text));
  }
  return attributes;
}

std::string title_of(const Op& op) { return op.traits().is_users ? in_quotes(op.name()) : std::string(op.name()); }

std::string text_of(const Origin& origin) {
  if (origin.function == nullptr || origin.where.file == nullptr) return {};
  return fmt::format(" from {}{} at {}:{}", origin.derivative ? "derivative of " : "", in_quotes(origin.function),
                     in_quotes(origin.where.file), origin.where.line);
}

// A graph that is read back makes its variables in the order of their lines, and equal names get their suffixes in that
// order too. So if a walk has met two of one name out of turn, all the variables move up front, by seniority.
void keep_seniority(Nodes& nodes) {
  const auto is_variable = [](const NodePtr& node) { return node->op->is<Shared>(); };
  const auto seniority_of = [](const NodePtr& node) { return variable_of(output_of(node)).seniority; };
  std::map<std::string, Nodes> namesakes;
  for (const NodePtr& node : nodes)
    if (is_variable(node)) namesakes[output_of(node).name()].push_back(node);
  const auto is_in_turn = [&](const auto& group) { return std::ranges::is_sorted(group.second, {}, seniority_of); };
  if (std::ranges::all_of(namesakes, is_in_turn)) return;
  std::ranges::sort(nodes.begin(), std::ranges::stable_partition(nodes, is_variable).begin(), {}, seniority_of);
}

ValueMap<Tensor> values_of_variables(const Nodes& nodes) {
  Vars variables;
  for (const NodePtr& node : nodes)
    if (node->op->is<Shared>()) variables.push_back(output_of(node));
  ValueMap<Tensor> values;
  values.set(variables, snapshot_of(variables));
  return values;
}

class Printer {
 public:
  explicit Printer(const TextOptions& options) : options_(options) {}

  Listing print(const Graph& graph) {
    print_graph(graph, 0);
    return std::move(listing_);
  }

 private:
  struct Definition {
    std::string name;
    std::size_t line = 0;
  };
  using Scope = ValueMap<Definition>;

  void print_graph(const Graph& graph, int depth) {
    const Vars roots = roots_of(graph);
    Nodes nodes = topological_order(roots);
    if (options_.state && depth == 0) {
      keep_seniority(nodes);
      state_ = values_of_variables(nodes);
    }
    std::ranges::stable_partition(nodes, [](const NodePtr& node) { return node->op->is<Input>(); });

    // Names live on handles, so they are found where values are used.
    Scope scope;
    const auto note_names = [&](VarSpan handles) {
      for (const Var& handle : handles)
        if (scope[handle].name.empty()) scope[handle].name = handle.name();
    };
    note_names(graph.inputs);
    for (const NodePtr& node : nodes) note_names(node->operands);
    note_names(roots);

    for (const NodePtr& node : nodes) {
      print_node(node, scope, depth);
      for (const Body* inner : bodies_of(*node->op)) print_graph(graph_of(*inner), depth + 1);
    }
    const auto name_of_value = [&](const Var& value) { return scope[value].name; };
    for (const auto& [target, value] : graph.updates)
      add({fmt::format("update {} = {}", scope[target].name, scope[value].name),
           depth,
           {},
           "update " + scope[target].name},
          Vars{value}, scope);
    add({"return " + joined(graph.outputs, name_of_value), depth, {}, "return"}, graph.outputs, scope);
  }

  void print_node(const NodePtr& node, Scope& scope, int depth) {
    const Vars outputs = outputs_of(node);
    const std::string own_name = outputs.size() == 1 ? scope[*node].name : "";
    for (const Var& output : outputs) scope[output] = {unique_name(scope[output].name), listing_.lines.size()};
    const auto shelve = [&](const Tensor& tensor) {
      listing_.data.push_back(tensor);
      return fmt::format("@{}", listing_.data.size() - 1);
    };
    Words attributes = attributes_of(*node->op, shelve), items;
    if (options_.state && node->op->is<Shared>()) attributes.push_back("value=" + shelve(state_[outputs[0]]));
    for (const Var& operand : node->operands) items.push_back(scope[operand].name);
    items.insert(items.end(), attributes.begin(), attributes.end());

    const std::string types = joined(node->types, [](const Type& type) { return str(type); });
    const auto call = [&](const Words& words) {
      return fmt::format("{}({}) : {}", title_of(*node->op), joined(words, std::identity()), types);
    };
    const std::string names = joined(outputs, [&](const Var& value) { return scope[value].name; });
    add({names + " = " + call(items) + (options_.sources ? text_of(node->origin) : ""), depth, node,
         (own_name.empty() ? "" : word_or_quoted(own_name) + " = ") + call(attributes)},
        node->operands, scope);
  }

  void add(Line line, VarSpan reads, Scope& scope) {
    for (const Var& value : reads) line.reads.push_back(scope[value].line);
    listing_.lines.push_back(std::move(line));
  }

  std::string unique_name(const std::string& wanted) {
    if (wanted.empty()) return fmt::format("%{}", next_number_++);
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}.{}", wanted, ++repeats_[wanted]);
    return word_or_quoted(name);
  }

  TextOptions options_;
  ValueMap<Tensor> state_;
  Listing listing_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> repeats_;
  int next_number_ = 0;
};

std::string expression(const Var& value, int depth) {
  constexpr std::size_t most_operands = 8;
  if (!value.name().empty() && (depth < expression_depth || operands_of(value).empty()))
    return word_or_quoted(value.name());
  const Words attributes = attributes_of(op_of(value), [](const Tensor&) { return "..."; });
  if (made_by<Full>(value) != nullptr) return attributes[0];
  if (depth == 0) return "...";
  Words items;
  for (const Var& operand : operands_of(value))
    if (items.size() <= most_operands)
      items.push_back(items.size() < most_operands ? expression(operand, depth - 1) : "...");
  items.insert(items.end(), attributes.begin(), attributes.end());
  return fmt::format("{}({})", title_of(op_of(value)), joined(items, std::identity()));
}

}  // namespace

Listing listing_of(const Graph& graph, TextOptions options) {
  const TrapsOff traps_off;
  return Printer(options).print(graph);
}

std::string Listing::text() const {
  std::string whole = fmt::format("tenon {}\n", text_version);
  for (const Line& line : lines) whole.append(4 * static_cast<std::size_t>(line.depth), ' ').append(line.text) += '\n';
  return whole;
}

std::string to_text(const Graph& graph, TextOptions options) {
  const TrapsOff traps_off;
  const Listing listing = listing_of(graph, options);
  std::string text = listing.text();
  for (std::size_t i = 0; i < listing.data.size() && (options.constants || options.state); ++i)
    text += fmt::format("@{} = {}\n", i, text_of(listing.data[i]));
  return text;
}

std::string to_text(const Body& body) { return listing_of(graph_of(body)).text(); }
std::string to_text(const Vars& outputs) { return to_text(Graph{{}, outputs}); }
std::string to_expression(const Var& value) { return expression(value, expression_depth); }

}  // namespace tenon
