#include "formats/onnx/export/writer.hpp"

#include "formats/onnx/elements.hpp"
#include "formats/onnx/export/extents.hpp"
#include "formats/onnx/export/onnx_op.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::onnx::exporting {
namespace {

// The first with Gelu, and the format's version that came with it.
constexpr std::int64_t opset = 20, ir_version = 9;
// A larger constant is written once, in the main graph.
constexpr std::int64_t most_elements_repeated = 64;
// Protocol Buffers reads 100 levels of messages, and each level of bodies takes three.
constexpr int deepest_body = 31;

using NameList = std::vector<std::string>;

// The axes of extent 1 that `longer` has and `shorter` lacks, if they differ in nothing else.
std::optional<Extents> added_axes(const Shape& shorter, const Shape& longer) {
  Extents added;
  std::size_t matched = 0;
  for (std::size_t axis = 0; axis < longer.size(); ++axis) {
    if (matched < shorter.size() && shorter[matched] == longer[axis]) {
      ++matched;
    } else if (longer[axis] == 1) {
      added.push_back(static_cast<std::int64_t>(axis));
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter.size() && !added.empty() ? std::optional(added) : std::nullopt;
}

// What all the graphs of a model share.
struct ModelParts {
  FunctionRef<StoredTensor(const Tensor&)> store;
  Names names = {};
  Scope main{names, "main"};
  ExtentWriter extents{main};
  std::unordered_map<const Constant*, std::string> large_constants = {};

  Port port(std::string name, const Var& value) {
    return {std::move(name), Port::Kind::tensor, element_of(value.dtype()), extents.stated(value.shape())};
  }
};

class GraphWriter {
 public:
  GraphWriter(ModelParts& model, Scope& scope, int depth = 0) : model_(model), scope_(scope), depth_(depth) {}

  void bind(const Var& parameter, const std::string& name) { names_[parameter] = name; }
  void add_input(const Var& parameter, const std::string& name) {
    bind(parameter, name);
    scope_.graph.inputs.push_back(model_.port(name, parameter));
  }

  // A result's node writes straight to its output where it can.
  void write(const Vars& results, const NameList& outputs) {
    for (std::size_t i = results.size(); i-- > 0;) wanted_[results[i]] = outputs[i];
    for (const NodePtr& node : topological_order(results)) {
      const Site site(node->origin);
      if (!node->op->is<Input>()) names_.set(*node, written(node));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::string& name = names_[results[i]];
      if (name != outputs[i]) scope_.graph.operations.push_back({"Identity", {name}, {outputs[i]}, {}, outputs[i]});
      scope_.graph.outputs.push_back(model_.port(outputs[i], results[i]));
    }
  }

 private:
  NameList written(const NodePtr& node) {
    const Op& op = *node->op;
    if (const auto* uniform = op.as<Full>()) return {number(*uniform)};
    if (const auto* known = op.as<Constant>()) return {constant(*known)};
    if (const auto* list = op.as<ExtentList>()) return {integers(list->extents)};
    const auto* native = op.as<OnnxOp>();
    Operation operation = native != nullptr ? operation_of(*native, node->operands) : view_of(*node);
    operation.outputs = wanted_[VarSpan(outputs_of(node))];
    return scope_.add(std::move(operation));
  }

  std::string number(const Full& uniform) {
    if (is_known(uniform.value)) return scope_.constant(uniform.element());
    Scope& main = model_.main;
    std::string extent = main.add("Squeeze", {model_.extents.one(std::get<Dim>(uniform.value))});
    if (uniform.dtype == i64) return extent;
    return main.add("Cast", {extent}, {{"to", static_cast<std::int64_t>(element_of(uniform.dtype))}});
  }

  std::string constant(const Constant& known) {
    if (known.value.size() <= most_elements_repeated) return scope_.constant(known.value);
    std::string& name = model_.large_constants[&known];
    if (name.empty()) name = model_.main.add("Constant", {}, {{"value", model_.store(known.value)}});
    return name;
  }

  std::string integers(const Shape& list) {
    return is_known(list) ? scope_.integers(extents_of(list)) : model_.extents.list(list);
  }

  // A Broadcast or a Reshape, in the form that needs the least arithmetic on shapes.
  Operation view_of(const Node& node) {
    const std::string& x = names_[node.operands[0]];
    const Shape& from = node.operands[0].shape();
    Shape to = node.types[0].shape;
    if (const auto axes = added_axes(from, to)) return {"Unsqueeze", {x, scope_.integers(*axes)}};
    if (node.op->is<Broadcast>()) return {"Expand", {x, integers(to)}};
    if (const auto axes = added_axes(to, from)) return {"Squeeze", {x, scope_.integers(*axes)}};
    const auto is_named = [](const Dim& extent) { return !extent.known(); };
    if (std::ranges::count_if(to, is_named) == 1 && product_of(to) != 0 && product_of(to) == product_of(from))
      *std::ranges::find_if(to, is_named) = -1;
    // Without this, an extent of 0 would mean the operand's.
    const bool may_hold_zero = !is_known(to) || product_of(to) == 0;
    return {"Reshape", {x, integers(to)}, {}, may_hold_zero ? Attributes{{"allowzero", 1}} : Attributes{}};
  }

  Operation operation_of(const OnnxOp& op, VarSpan operands) {
    const NameList names = names_[operands];
    const std::size_t inputs = names.size() - op.captured;
    Operation operation{op.op, part_of(names, 0, inputs), {}, op.attributes, op.remark};
    for (const auto& [attribute, body] : op.bodies)
      operation.attributes[attribute] = subgraph_of(body, attribute, part_of(names, inputs));
    return operation;
  }

  std::shared_ptr<const Subgraph> subgraph_of(const Body& body, const std::string& kind, const NameList& captured) {
    if (depth_ == deepest_body) fail<LimitError>("loops and branches nest over ONNX's limit of {} deep", deepest_body);
    Scope scope(model_.names, model_.names.numbered(kind));
    GraphWriter writer(model_, scope, depth_ + 1);
    const std::size_t inputs = body.parameters.size() - captured.size();
    for (std::size_t i = 0; i < inputs; ++i)
      writer.add_input(body.parameters[i], model_.names.numbered(scope.graph.name + "_in"));
    for (std::size_t i = 0; i < captured.size(); ++i) writer.bind(body.parameters[inputs + i], captured[i]);
    NameList outputs(body.results.size());
    for (std::string& output : outputs) output = model_.names.numbered(scope.graph.name + "_out");
    writer.write(body.results, outputs);
    return std::make_shared<const Subgraph>(std::move(scope.graph));
  }

  ModelParts& model_;
  Scope& scope_;
  int depth_;
  ValueMap<std::string> names_, wanted_;
};

// Users' names come first, so that none is lost to a name that is made up.
Interface with_unique_names(Interface interface, Names& names) {
  const std::array lists{std::pair(&interface.input_names, "input"), std::pair(&interface.output_names, "output"),
                         std::pair(&interface.weight_names, "weight")};
  for (const auto& [list, stem] : lists)
    for (std::string& name : *list)
      if (!name.empty()) name = names.claim(name);
  for (const auto& [list, stem] : lists)
    for (std::size_t i = 0; i < list->size(); ++i)
      if ((*list)[i].empty()) (*list)[i] = names.claim(fmt::format("{}_{}", stem, i));
  return interface;
}

}  // namespace

Model model_of(const Body& lowered, const Interface& interface, FunctionRef<StoredTensor(const Tensor&)> store) {
  ModelParts model{store};
  GraphWriter writer(model, model.main);
  const auto [inputs, weight_names, outputs, weights] = with_unique_names(interface, model.names);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    writer.add_input(lowered.parameters[i], inputs[i]);
    model.extents.add_input(inputs[i], lowered.parameters[i].shape());
  }
  ValueMap<int> users = SortedGraph(lowered.results).count_users();
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const Var& parameter = lowered.parameters[inputs.size() + i];
    if (users[parameter] == 0) continue;
    writer.bind(parameter, weight_names[i]);
    model.main.graph.initialisers.emplace_back(store(weights[i])).name = weight_names[i];
  }
  writer.write(lowered.results, outputs);
  return {ir_version, Opsets{{"", opset}}, std::move(model.main.graph)};
}

}  // namespace tenon::onnx::exporting
