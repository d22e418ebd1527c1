#include "core/array.hpp"
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/linalg/spectral.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// Folding runs the slow reference code, and its results stay in memory with the plan.
constexpr std::int64_t most_elements_folded = 1024;

bool is_uniform(const Var& value) { return made_by<Full>(value) != nullptr; }
bool is_small(const Var& value) {
  return is_known(value.shape()) && element_count(value.shape()) <= most_elements_folded;
}

// Work on a size must wait for the call, but need be done only once.
Var as_scalar_work(const Var& value) {
  const auto is_named = [](const Var& x) {
    return !is_number(x) && !has_sizes(std::get<Dim>(made_by<Full>(x)->value));
  };
  if (value.rank() == 0 || std::ranges::any_of(operands_of(value), is_named)) return {};
  Vars scalars;
  for (const Var& operand : operands_of(value))
    scalars.push_back(full(made_by<Full>(operand)->value, {operand.dtype(), {}}));
  return expanded(same_op(value, scalars), value.shape());
}

// Views and elementwise ops keep a Full a Full, whatever its size.
Var fold_uniform(const Var& value, Lens) {
  const Node& node = *node_of(value);
  if (node.op->traits().view && is_uniform(node.operands[0]))
    return full(made_by<Full>(node.operands[0])->value, type_of(value));
  if (!node.op->traits().elementwise || !std::ranges::all_of(node.operands, is_uniform)) return {};
  if (!std::ranges::all_of(node.operands, is_number)) return as_scalar_work(value);
  Tensors elements;
  for (const Var& operand : node.operands) elements.push_back(made_by<Full>(operand)->element());
  const Tensor result = allocate_tensor({}, value.dtype());
  node.op->reference(elements, {result});
  return full(scalar_of(result), type_of(value));
}

// Or a view of one.
bool is_small_constant(Var x) {
  while (is_small(x) && op_of(x).traits().view && operands_of(x).size() == 1) x = Var(operands_of(x)[0]);
  return (is_number(x) || made_by<Constant>(x) != nullptr) && is_small(x);
}

Var fold_constant(const Var& value, Lens) {
  if (const auto* known = made_by<Constant>(value))
    return known->value.size() == 1 ? full(scalar_of(known->value), type_of(value)) : Var();
  const Traits& traits = op_of(value).traits();
  if (traits.opaque || traits.view || is_uniform(value) ||
      !std::ranges::all_of(operands_of(value), is_small_constant) ||
      !std::ranges::all_of(outputs_of(node_of(value)), is_small))
    return {};
  try {
    return emit(Constant{evaluate({{}, {value}}, {})[0]});
  } catch (const Error&) {
    return {};  // It may be in a branch that never runs. If it does run, it fails then.
  }
}

Var first_operand(const Var& value, Lens) { return operands_of(value)[0]; }

}  // namespace

const Rewrites& folding_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"drop-stop-gradient", Accuracy::exact, "stop_gradient", first_operand, "stop_gradient(x) -> x"},
      {"drop-custom-rop", Accuracy::exact, "custom_rop", first_operand, "custom_rop(y, ...) -> y"},
      {"drop-gate", Accuracy::exact, "gate", first_operand, "gate(x) -> x"},
      {"drop-before-vanishing", Accuracy::exact, "before_vanishing", first_operand, "before_vanishing(x) -> x"},
      // The C library rounds otherwise than the kernels do.
      {"fold-uniform", Accuracy::rounding, "", fold_uniform, "a view or an elementwise op of numbers is a number"},
      {"fold-constant", Accuracy::rounding, "", fold_constant,
       "an op on constants of up to 1,024 elements is a constant"},
  };
  return rules;
}

const Rewrites& vanishing_rules() {
  // -0 is the zero that changes no sum.
  const auto zeros = [](const Var& term, Lens) { return full(-0.0, type_of(term)); };
  const auto product = [](const Var& value, Lens) {
    return made_by<SpectralDerivative>(value) != nullptr ? SpectralDerivative::lowered(operands_of(value)) : Var();
  };
  static const NeverDestroyed<Rewrites> rules{
      {"drop-vanishing", Accuracy::rounding, "vanishing", zeros, "a term that only later derivatives need is zero"},
      {"lower-spectral-derivative", Accuracy::exact, "", product,
       "in its eigenvectors' basis, the derivative of a function of a symmetric matrix is an elementwise product"}};
  return rules;
}

}  // namespace tenon
