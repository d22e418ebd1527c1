#include "learning/nn/first_values.hpp"

#include "graph/leaves.hpp"
#include "graph/text.hpp"
#include "graph/traverse.hpp"
#include "ops/default_floats.hpp"
#include "ops/draws.hpp"
#include "runtime/compiled.hpp"

namespace tenon::nn {
namespace {

// A function keeps its workspace for as long as the store lives. Larger values take as long to draw as to compile.
constexpr double most_elements = 1 << 16;
constexpr std::size_t most_functions_kept = 64;

// Whether it is small, and holds no data or code that its text would not show.
bool is_worth_keeping(const NodePtr& node) {
  if (const auto* leaf = node->op->as<Shared>()) return leaf->variable->generator;
  return !node->op->traits().opaque && !node->op->is<Input, Constant>() &&
         element_count(node->types[0].shape) <= most_elements;
}

}  // namespace

Tensor FirstValues::of(const Var& initial) {
  if (const auto* given = made_by<Constant>(initial)) return given->value;
  const Vars value = with_defaults_widened({initial});
  const Nodes nodes = topological_order(value);
  if (!std::ranges::all_of(nodes, is_worth_keeping)) return eval(initial);

  Formula formula;
  Vars draw_numbers;
  Tensors arguments;
  for (const NodePtr& node : nodes) {
    if (const auto* leaf = node->op->as<Shared>()) formula.second.push_back(leaf->variable.get());
    const Full* number = is_draw_key(output_of(node)) ? made_by<Full>(node->operands[1]) : nullptr;
    if (number == nullptr) continue;
    draw_numbers.push_back(node->operands[1]);
    arguments.push_back(number->element());
  }
  const Vars inputs = placeholders_for(draw_numbers), outputs = substitute(value, draw_numbers, inputs);
  formula.first = to_text(Body{inputs, outputs});
  if (const auto known = compiled_.find(formula); known != compiled_.end()) return known->second(arguments)[0];

  // Not through `compile`, which would pass for compiling a Mode's updates.
  Function function;
  Access::compiled(function) = std::make_shared<Compiled>(inputs, outputs, CompileOptions());
  const Tensors results = function(arguments);
  if (compiled_.size() == most_functions_kept) compiled_.clear();
  compiled_.emplace(std::move(formula), function);
  return results[0];
}

}  // namespace tenon::nn
