// The walk over a model's nodes. It translates each, and notes those that it must refuse.
#pragma once

#include <tenon/onnx.hpp>

#include <unordered_map>

#include "formats/onnx/import/folding.hpp"
#include "formats/onnx/import/resolved_names.hpp"
#include "formats/onnx/import/values.hpp"
#include "formats/onnx/model.hpp"

namespace tenon::onnx {

// The names that a graph can use: its own, and those of the graphs around it.
struct Scope {
  std::int64_t opset;
  const Scope* outer = nullptr;
  const Attributes* callers_attributes = nullptr;  // Inside a function.
  int depth = 0;
  std::unordered_map<std::string, Value> values = {};

  Scope inner() const { return {opset, this, callers_attributes, depth + 1}; }
  const Value* find(const std::string& name) const;
  // Null if the node has none such, or refers to one that the function's caller left out.
  const Attribute* attribute_of(const Operation& operation, std::string_view name) const;
};

// Thrown by a translation whose subgraph has refused a node, to give up with nothing more to say.
struct AlreadyRefused : std::exception {};

class Importer {
 public:
  Importer(const Model& model, std::filesystem::path model_path, const OnnxOptions& given);

  // Forgets all that the last walk over the model found, except its initialisers.
  void start_walk();
  // The graph's outputs. A name that `scope` already has overrides an initialiser.
  Values outputs_of(const Subgraph& graph, Scope scope);
  // The same for a body, given its inputs in order. It throws AlreadyRefused if any output is unavailable.
  Values call_body(const Subgraph& body, Scope scope, const Values& arguments);

  const std::filesystem::path path;
  const OnnxOptions& options;
  Folder shapes{Folder::Weights::as_they_are}, constants{Folder::Weights::unknown};
  // A line for each thing that is refused.
  std::vector<std::string> refusals;
  // If it has any, the model must be walked again.
  ResolvedNames resolved;

 private:
  const Value& initial_value(const StoredTensor& initialiser);
  void import(const Operation& operation, int number, Scope& scope);
  Values results_resolving_names(const Operation& operation, int number, const Scope& scope);
  Values results_of(const Operation& operation, int number, const Scope& scope);
  Values call_function(const LocalFunction& function, const Operation& operation, const Scope& scope, Values inputs);
  const LocalFunction* function_for(const Operation& operation) const;
  // These check what can be checked of a node without its inputs.
  bool is_acceptable(const Operation& operation, int number, const Scope& scope);
  void check_bodies(const Operation& operation, const Scope& scope);
  void note(const Operation& operation, int number, std::string_view cause);

  const char* file_;
  std::map<std::pair<std::string, std::string>, const LocalFunction*> functions_;
  // Kept, since a loop's body may be imported more than once, and so may the model.
  std::unordered_map<const StoredTensor*, Value> initial_values_;
  std::set<const LocalFunction*> checked_functions_;
  std::int64_t work_per_walk_, work_left_ = 0;
};

}  // namespace tenon::onnx
