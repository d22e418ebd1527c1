// The public handles on users' ops.
#include <tenon/primitive.hpp>

#include "graph/emit.hpp"
#include "ops/primitives/custom/user_op.hpp"

namespace tenon {
namespace {

MultiPrimitiveRules with_lists(PrimitiveRules given) {
  // One copy serves all, since a kernel may keep state.
  const auto one = std::make_shared<const PrimitiveRules>(std::move(given));
  MultiPrimitiveRules rules{[one](const Vars& x) { return Types{one->infer(x)}; },
                            [one](const Tensors& x, const Tensors& y) { one->kernel(x, y[0]); }};
  if (one->rop) rules.rop = [one](const Vars& x, const Vars& y, const Vars& dx) { return Vars{one->rop(x, y[0], dx)}; };
  if (one->transpose)
    rules.transpose = [one](const Vars& x, std::size_t operand, const Vars& cotangents) {
      return one->transpose(x, operand, cotangents[0]);
    };
  if (one->adjoint)
    rules.adjoint = [one](const Tensors& x, const Tensors& y, const Tensors& of_y, const Tensors& of_x) {
      one->adjoint(x, y[0], of_y[0], of_x);
    };
  return rules;
}

std::string checked_name(std::string name) {
  if (name.empty()) throw GraphError("a primitive needs a name");
  return name;
}

Vars applied(const Primitive& primitive, const Vars& operands) {
  if (!Access::rules(primitive)) fail<GraphError>("the Primitive is empty: it was moved from");
  return outputs_of(make_node(make_op(UserOp{primitive.name(), Access::rules(primitive)}), hardened(operands)));
}

}  // namespace

Primitive::Primitive(std::string name, PrimitiveRules rules) : name_(checked_name(std::move(name))) {
  if (!rules.infer || !rules.kernel || !(rules.rop || rules.adjoint))
    throw GraphError(
        fmt::format("the primitive \"{}\" needs all of infer, kernel and a derivative: rop or adjoint", name_));
  rules_ = std::make_shared<const MultiPrimitiveRules>(with_lists(std::move(rules)));
}

Var Primitive::operator()(const Vars& operands, Location where) const {
  const Site site("primitive", where, operands);
  const Vars results = applied(*this, operands);
  if (results.size() > 1) fail<GraphError>("\"{}\" has {} results; call it as a MultiPrimitive", name_, results.size());
  return results[0];
}

MultiPrimitive::MultiPrimitive(std::string name, MultiPrimitiveRules rules) {
  primitive_.name_ = checked_name(std::move(name));
  if (!rules.infer || !rules.kernel)
    throw GraphError(fmt::format("the primitive \"{}\" needs both infer and kernel", primitive_.name_));
  primitive_.rules_ = std::make_shared<const MultiPrimitiveRules>(std::move(rules));
}

Vars MultiPrimitive::operator()(const Vars& operands, Location where) const {
  const Site site("primitive", where, operands);
  return applied(primitive_, operands);
}

}  // namespace tenon
