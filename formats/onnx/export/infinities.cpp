// Which values may be infinite on purpose. ONNX's Softmax and Gelu give NaN at infinities where Tenon's give numbers,
// and only such operands are worth the nodes that mend that.
#include <cmath>

#include "core/non_finite.hpp"
#include "formats/onnx/export/rules/rules.hpp"
#include "graph/traverse.hpp"

namespace tenon::onnx::exporting {
namespace {

enum class Infinite : std::uint8_t { never, if_an_operand_is, maybe };

Infinite of_function(Fn fn, VarSpan x) {
  const auto is_kept_from_zero = [](const Var& value) {
    return made_by<Full>(value) != nullptr
               ? uniform_value(value) != 0
               : is_function(op_of(value), Fn::add) && uniform_value(operands_of(value)[1]).value_or(0) > 0;
  };
  switch (fn) {
    case Fn::divide:
    case Fn::rsqrt: return is_kept_from_zero(x.back()) ? Infinite::if_an_operand_is : Infinite::maybe;
    case Fn::sign:
    case Fn::sin:
    case Fn::cos:
    case Fn::tanh:
    case Fn::erf:
    case Fn::ndtr:
    case Fn::sigmoid: return Infinite::never;
    case Fn::floor_divide:
    case Fn::pow:
    case Fn::log:
    case Fn::log1p:
    case Fn::log2:
    case Fn::atanh:
    case Fn::erfinv:
    case Fn::ndtri:
    case Fn::lgamma:
    case Fn::polygamma: return Infinite::maybe;
    default: return Infinite::if_an_operand_is;
  }
}

Infinite of_node(const Node& node) {
  const Op& op = *node.op;
  if (const auto* function = op.as<Apply>()) return of_function(function->fn, node.operands);
  if (const auto* known = op.as<Constant>())
    return non_finite_in(known->value).infinity ? Infinite::maybe : Infinite::never;
  if (const auto* uniform = op.as<Full>()) {
    const double* number = std::get_if<double>(&uniform->value);
    return number != nullptr && std::isinf(*number) ? Infinite::maybe : Infinite::never;
  }
  if (op.is<Contract, MatMul, Convolve, LayerNormalisation>()) return Infinite::never;
  const Traits& traits = op.traits();
  return traits.view || traits.elementwise || traits.keeps_infinities ? Infinite::if_an_operand_is : Infinite::maybe;
}

}  // namespace

bool Lowering::may_be_infinite(const Var& value) {
  const auto is_settled = [&](const Var& other) {
    std::optional<bool>& infinite = infinite_[other];
    if (infinite) return true;
    const Infinite own = is_float(other.dtype()) ? of_node(*node_of(other)) : Infinite::never;
    if (own != Infinite::if_an_operand_is) infinite = own == Infinite::maybe;
    return infinite.has_value();
  };
  for (const NodePtr& node : topological_order({value}, is_settled))
    infinite_[*node] = std::ranges::any_of(node->operands, [&](const Var& x) { return infinite_[x] == true; });
  return infinite_[value] == true;
}

}  // namespace tenon::onnx::exporting
