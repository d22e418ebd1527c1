#include "learning/nn/first_values.hpp"

#include "core/array.hpp"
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
constexpr std::size_t most_formulas_kept = 64;

// Whether it would give the same later, with no error that the caller should see now, and holds no data or code that
// its text would not show.
bool can_wait(const NodePtr& node) {
  if (const auto* leaf = node->op->as<Shared>()) return leaf->variable->generator;
  const Type& type = node->types[0];
  return !node->op->traits().opaque && !node->op->traits().can_fail && !node->op->is<Constant>() &&
         std::ranges::all_of(type.shape, [](const Dim& extent) { return extent.known().has_value(); }) &&
         (!node->op->is<Full>() || is_number(output_of(node)));
}

bool fits_in_memory(const Var& value) {
  return element_count(value.shape()) * static_cast<double>(size_of(value.dtype())) <=
         static_cast<double>(memory_limit());
}

// The generator's state for one call, which is then counted.
Tensor next_state_of(Variable& generator) {
  const VariableLock::Claim claim{&generator, FairMutex::Use::write};
  const VariableLock lock({&claim, 1});
  Tensor state = copy_on(Device::cpu(), generator.value);
  const Tensor next = state.clone();
  ++next.data<std::int64_t>()[1];
  copy_elements(generator.value, next);
  return state;
}

}  // namespace

class FirstValues::Formula {
 public:
  Formula(Body body, bool is_small) : body_(std::move(body)), is_small_(is_small) {}

  Tensor operator()(const Tensors& arguments) {
    const std::scoped_lock lock(mutex_);
    Function function = kept_;
    // Not through `compile`, which would pass for compiling a Mode's updates.
    if (!Access::compiled(function))
      Access::compiled(function) = std::make_shared<Compiled>(body_.parameters, body_.results, CompileOptions());
    if (is_small_) kept_ = function;
    return as_dense(function(arguments)[0]);
  }

 private:
  Body body_;
  bool is_small_;
  std::mutex mutex_;
  Function kept_;
};

std::function<Tensor()> FirstValues::recipe_for(const Var& value) {
  const Nodes nodes = topological_order({value});
  if (!std::ranges::all_of(nodes, can_wait) || !fits_in_memory(value)) return {};
  Vars varying;
  Tensors arguments;
  bool is_small = true;
  for (const NodePtr& node : nodes) {
    is_small = is_small && element_count(node->types[0].shape) <= most_elements;
    if (const auto* leaf = node->op->as<Shared>()) {
      varying.push_back(output_of(node));
      arguments.push_back(next_state_of(*leaf->variable));
    } else if (const Full* number = is_draw_key(output_of(node)) ? made_by<Full>(node->operands[1]) : nullptr) {
      varying.push_back(node->operands[1]);
      arguments.push_back(number->element());
    }
  }
  const Vars inputs = placeholders_for(varying);
  const Body body{inputs, substitute({value}, varying, inputs)};
  if (by_text_.size() == most_formulas_kept) by_text_.clear();
  std::shared_ptr<Formula>& formula = by_text_[to_text(body)];
  if (!formula) formula = std::make_shared<Formula>(body, is_small);
  return [formula, arguments] { return (*formula)(arguments); };
}

Var FirstValues::variable_from(const Var& initial, const std::string& name, bool may_wait) {
  if (const auto* given = made_by<Constant>(initial)) return shared(given->value, name);
  std::function<Tensor()> recipe = recipe_for(with_defaults_widened({initial})[0]);
  if (!recipe || !may_wait) return shared(recipe ? recipe() : eval(initial), name);
  return make_waiting_variable(type_of(initial), name, std::move(recipe));
}

}  // namespace tenon::nn
