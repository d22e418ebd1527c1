#include "formats/onnx/import/importer.hpp"

#include "formats/errors.hpp"
#include "formats/onnx/elements.hpp"
#include "formats/onnx/import/translations.hpp"
#include "graph/names.hpp"

namespace tenon::onnx {
namespace {

constexpr int deepest_nesting = 48;
// Functions that call functions, and loops that are unrolled, let a short file stand for any number of nodes.
constexpr std::int64_t spare_work = 200'000, work_per_node = 32;

// Not an Error, so that it ends the import where an Error would only refuse a node.
struct TooMuchWork : std::exception {};

bool is_unavailable(const Value& value) { return std::holds_alternative<Unavailable>(value); }

void define(Scope& scope, const std::string& name, Value value) {
  if (auto* var = std::get_if<Var>(&value); var != nullptr && var->name().empty()) *var = var->named(name);
  if (!name.empty() && !scope.values.emplace(name, std::move(value)).second)
    refuse("the name {} is given twice", io::excerpt(name));
}

}  // namespace

const Value* Scope::find(const std::string& name) const {
  const auto found = values.find(name);
  if (found != values.end()) return &found->second;
  return outer != nullptr ? outer->find(name) : nullptr;
}

const Attribute* Scope::attribute_of(const Operation& operation, std::string_view name) const {
  const auto own = operation.attributes.find(name);
  if (own == operation.attributes.end()) return nullptr;
  const auto* reference = std::get_if<CallersAttribute>(&own->second);
  if (reference == nullptr || callers_attributes == nullptr) return &own->second;
  const auto given = callers_attributes->find(reference->name);
  return given != callers_attributes->end() ? &given->second : nullptr;
}

Importer::Importer(const Model& model, std::filesystem::path model_path, const OnnxOptions& given)
    : path(std::move(model_path)),
      options(given),
      file_(interned(path.filename().string())),
      work_per_walk_(spare_work + work_per_node * std::ssize(model.graph.operations)) {
  for (const LocalFunction& function : model.functions)
    if (!functions_.emplace(std::pair(function.domain, function.body.name), &function).second)
      refuse("it defines the function {} twice", io::excerpt(function.body.name));
}

void Importer::start_walk() {
  refusals.clear();
  resolved = {};
  checked_functions_.clear();
  work_left_ = work_per_walk_;
}

const Value& Importer::initial_value(const StoredTensor& initialiser) {
  if (const auto found = initial_values_.find(&initialiser); found != initial_values_.end()) return found->second;
  Value value = Unavailable{fmt::format("is {}, which Tenon lacks", name_of(initialiser.element))};
  if (dtype_of(initialiser.element)) {
    io::about("the initialiser " + io::excerpt(initialiser.name), [&] {
      const Site site(Origin{"initialiser", {file_, 0}});
      const Tensor tensor = tensor_of(initialiser, path);
      value = is_float(tensor.dtype()) ? shared(tensor, initialiser.name) : constant_of(tensor);
    });
  }
  return initial_values_[&initialiser] = value;
}

Values Importer::outputs_of(const Subgraph& graph, Scope scope) {
  if (scope.depth > deepest_nesting) refuse("bodies and functions are nested over {} deep", deepest_nesting);
  const std::unordered_map<std::string, Value> given = scope.values;
  for (const StoredTensor& initialiser : graph.initialisers)
    if (!given.contains(initialiser.name)) define(scope, initialiser.name, initial_value(initialiser));
  for (const std::string& name : graph.sparse_initialisers) define(scope, name, Unavailable{"is a sparse tensor"});
  try {
    for (int number = 1; const Operation& operation : graph.operations) import(operation, number++, scope);
  } catch (const TooMuchWork&) {
    if (scope.depth > 0) throw;
    io::fail<LimitError>("its functions and loops expand to over {} more nodes than it lists", spare_work);
  }

  Values outputs;
  for (const Port& port : graph.outputs) {
    const Value* value = scope.find(port.name);
    if (value == nullptr) refuse("nothing makes the output {}", io::excerpt(port.name));
    if (const auto* lacking = std::get_if<Unavailable>(value); lacking != nullptr && !lacking->cause.empty())
      refusals.push_back(fmt::format("the output {} {}", io::excerpt(port.name), lacking->cause));
    outputs.push_back(*value);
  }
  return outputs;
}

Values Importer::call_body(const Subgraph& body, Scope scope, const Values& arguments) {
  if (body.inputs.size() != arguments.size())
    refuse("its body has {} inputs, but is given {}", body.inputs.size(), arguments.size());
  if (--work_left_ < 0) throw TooMuchWork();
  for (std::size_t i = 0; i < arguments.size(); ++i) define(scope, body.inputs[i].name, arguments[i]);
  Values outputs = outputs_of(body, std::move(scope));
  if (std::ranges::any_of(outputs, is_unavailable)) throw AlreadyRefused();
  return outputs;
}

void Importer::import(const Operation& operation, int number, Scope& scope) {
  if (--work_left_ < 0) throw TooMuchWork();
  try {
    const Values results = results_resolving_names(operation, number, scope);
    for (std::size_t i = 0; i < operation.outputs.size(); ++i) {
      if (operation.outputs[i].empty()) continue;
      if (i >= results.size()) refuse("Tenon cannot give its output {}", io::excerpt(operation.outputs[i]));
      define(scope, operation.outputs[i], results[i]);
    }
    return;
  } catch (const Error& error) {
    // Tenon's ops put the node's op before their messages, and list its operands after.
    std::string_view cause = error.what();
    if (cause.starts_with(operation.op + ": ")) cause.remove_prefix(operation.op.size() + 2);
    note(operation, number, cause.substr(0, cause.find('\n')));
  } catch (const AlreadyRefused&) {
    check_bodies(operation, scope);
  }
  for (const std::string& output : operation.outputs) scope.values.emplace(output, Unavailable{});
}

// A body's own inputs would keep the old names, so only the outermost node is tried again.
Values Importer::results_resolving_names(const Operation& operation, int number, const Scope& scope) {
  if (scope.depth > 0) return results_of(operation, number, scope);
  while (true) {
    try {
      return results_of(operation, number, scope);
    } catch (const NameResolved& found) {
      if (!resolved.add(found)) throw AlreadyRefused();
    }
  }
}

Values Importer::results_of(const Operation& operation, int number, const Scope& scope) {
  bool can_translate = is_acceptable(operation, number, scope);
  Values inputs;
  for (const std::string& name : operation.inputs) {
    const Value* value = scope.find(name);
    if (value == nullptr && !name.empty()) refuse("no earlier node makes its input {}", io::excerpt(name));
    inputs.push_back(name.empty() ? Value() : resolved.stand_in_for(*value));
    if (const auto* lacking = std::get_if<Unavailable>(&inputs.back())) {
      if (!lacking->cause.empty())
        note(operation, number, fmt::format("its input {} {}", io::excerpt(name), lacking->cause));
      can_translate = false;
    }
  }
  if (!can_translate) throw AlreadyRefused();
  if (const LocalFunction* function = function_for(operation))
    return call_function(*function, operation, scope, std::move(inputs));

  // Tenon's nodes then say where they come from: the op, the file, and the node's number in place of a line.
  const Site site(Origin{interned(operation.op), {file_, number}});
  const Call call(*this, scope, operation, std::move(inputs));
  const auto& translate = all_translations().at(operation.op).translate;
  return translate.index() == 0 ? Values{std::get<0>(translate)(call)} : std::get<1>(translate)(call);
}

Values Importer::call_function(const LocalFunction& function, const Operation& operation, const Scope& scope,
                               Values inputs) {
  Attributes attributes = function.defaults;
  for (const auto& entry : operation.attributes)
    if (const Attribute* given = scope.attribute_of(operation, entry.first)) attributes[entry.first] = *given;
  if (inputs.size() < function.body.inputs.size()) inputs.resize(function.body.inputs.size());
  const auto own_opset = function.opsets.find("");
  const std::int64_t opset = own_opset != function.opsets.end() ? own_opset->second : scope.opset;
  return call_body(function.body, Scope{opset, nullptr, &attributes, scope.depth + 1}, inputs);
}

const LocalFunction* Importer::function_for(const Operation& operation) const {
  const auto found = functions_.find({operation.domain, operation.op});
  return found != functions_.end() ? found->second : nullptr;
}

bool Importer::is_acceptable(const Operation& operation, int number, const Scope& scope) {
  if (function_for(operation) != nullptr) return true;
  const std::size_t refused_before = refusals.size();
  const auto translation = all_translations().find(operation.op);
  if (!operation.domain.empty()) {
    note(operation, number, "Tenon has no ops of the domain " + io::excerpt(operation.domain));
  } else if (translation == all_translations().end()) {
    note(operation, number, "Tenon lacks this op");
  } else {
    for (const auto& entry : operation.attributes) {
      const Attribute* value = scope.attribute_of(operation, entry.first);
      if (value == nullptr) continue;
      if (const auto objection = objection_to(translation->second, entry.first, *value))
        note(operation, number, *objection);
    }
  }
  return refusals.size() == refused_before;
}

void Importer::check_bodies(const Operation& operation, const Scope& scope) {
  std::vector<const Subgraph*> bodies;
  for (const auto& entry : operation.attributes)
    if (const auto* body = std::get_if<std::shared_ptr<const Subgraph>>(&entry.second)) bodies.push_back(body->get());
  const LocalFunction* function = function_for(operation);
  if (function != nullptr && checked_functions_.insert(function).second) bodies.push_back(&function->body);
  for (const Subgraph* body : bodies) {
    for (int number = 1; const Operation& inner : body->operations) {
      is_acceptable(inner, number++, scope);
      if (scope.depth < deepest_nesting) check_bodies(inner, scope.inner());
    }
  }
}

void Importer::note(const Operation& operation, int number, std::string_view cause) {
  const std::string name = operation.name.empty() ? std::to_string(number) : io::excerpt(operation.name);
  const bool is_anonymous = operation.name.empty() && !operation.outputs.empty();
  refusals.push_back(fmt::format("node {} ({}{}): {}", name, word_or_quoted(operation.op),
                                 is_anonymous ? ", making " + io::excerpt(operation.outputs[0]) : "", cause));
}

}  // namespace tenon::onnx
