#include "ops/primitives/custom.hpp"

#include "core/array.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/separate.hpp"
#include "ops/tracing.hpp"

namespace tenon {
namespace {

Vars tangents_or_zeros(const Vars& x, const Vars& dx) {
  Vars tangents;
  for (std::size_t i = 0; i < x.size(); ++i) tangents.push_back(or_zeros(dx[i], type_of(x[i])));
  return tangents;
}

// Element i of the cotangent is what the i-th basis vector contributes.
Var transpose_by_probing(const UserOp& op, Vars x, std::size_t operand, const Var& cotangent) {
  const Type type = type_of(x[operand]);
  const Dim count = product_of(type.shape);
  LoopParts loop(count, false, full(count, {i64, {}}));
  const Var basis = reshaped(as_dtype(arange(count) == loop.add_sequence(arange(count)), type.dtype), type.shape);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = i == operand ? basis : loop.add_captured(x[i]);
  loop.outputs = {as_dtype(sum(emit(op, x) * loop.add_captured(cotangent)), type.dtype)};
  return reshaped(loop.emit().stacked[0], type.shape);
}

}  // namespace

void CustomRop::reference(const Tensors& x, const Tensor& y) { copy_elements(y, x[0]); }

Var CustomRop::jvp(const Jvp& given) const {
  const std::size_t operands = given.x.size(), first_captured = 1 + static_cast<std::size_t>(inputs);
  const Vars dx = part_of(given.dx, 1, first_captured - 1);
  Var dy;
  if (std::ranges::any_of(dx, is_set)) dy = separated({rule.results[0]}, part_of(rule.parameters, operands))[0];

  Vars from = rule.parameters, moving(operands);
  Vars to = joined(with_item(given.x, 0, given.y[0]), tangents_or_zeros(part_of(given.x, 1, dx.size()), dx));
  for (std::size_t i = first_captured; i < operands; ++i) {
    if (!is_set(given.dx[i])) continue;
    from.push_back(moving[i] = placeholder(type_of(given.x[i])));
    to.push_back(given.dx[i]);
  }
  dy = sum_of(dy, given.transforms.jvp({rule.results[1]}, part_of(rule.parameters, 0, operands), moving)[0]);
  return is_set(dy) ? substitute({dy}, from, to)[0] : dy;
}

Var CustomRop::batch(const Batching& given) const {
  Vars x = given.x, parameters;
  x[0] = with_lanes(x[0], given.batched[0], given.lanes);
  for (const Var& like : joined(x, part_of(x, 1, static_cast<std::size_t>(inputs))))
    parameters.push_back(placeholder(type_of(like)));
  Vars results = given.transforms.batch(rule.results, rule.parameters, parameters, given.lanes);
  for (Var& result : results) result = with_lanes(result, result.rank() == x[0].rank(), given.lanes);
  return emit(CustomRop{{parameters, results}, inputs}, x);
}

void CustomRop::check(const Form& form) const {
  const Vars& x = form.x;
  form.require(inputs >= 0 && inputs < std::ssize(x), "a value and its inputs");
  const Vars tangents = part_of(x, 1, static_cast<std::size_t>(inputs));
  form.require(
      types_of(rule.parameters) == types_of(joined(x, tangents)) && types_of(rule.results) == Types(2, type_of(x[0])),
      "a rule that takes its operands and their tangents, and gives a tangent and the value");
}

Type UserOp::infer(const Vars& x) const { return rules->infer(x); }

void UserOp::reference(const Tensors& x, const Tensor& y) const {
  Tensors dense;
  for (const Tensor& operand : x) dense.push_back(as_dense(operand));
  const Site site = Site::callback();
  rules->kernel(dense, y);
}

Var UserOp::jvp(const Jvp& given) const {
  Vars tangents, moving;
  for (std::size_t i = 0; i < given.x.size(); ++i) {
    const Type& type = type_of(given.x[i]);
    tangents.push_back(is_set(given.dx[i]) ? moving.emplace_back(placeholder(type)) : zeros_of(type));
  }
  const Trace trace;
  const Var dy = rules->rop(given.x, given.y[0], tangents);
  require_type(dy, type_of(given.y[0]), fmt::format("the R-op of \"{}\"", label));
  const Vars outer = trace.captured_by({dy}, tangents);
  return substitute(separated({dy}, moving, outer), joined(tangents, outer),
                    joined(tangents_or_zeros(given.x, given.dx), outer))[0];
}

Vars UserOp::transpose(const Transposing& given) const {
  // With several tangents it is linear in them together, so each has its own term.
  Vars x = given.x, cotangents(x.size());
  for (std::size_t i = 0; i < x.size(); ++i)
    if (given.linear[i]) x[i] = zeros_of(type_of(x[i]));
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (!given.linear[i]) continue;
    const Var& cotangent = given.cotangents[0];
    cotangents[i] = rules->transpose ? rules->transpose(x, i, cotangent) : transpose_by_probing(*this, x, i, cotangent);
    require_type(cotangents[i], type_of(x[i]), fmt::format("the transpose of \"{}\"", label));
  }
  return cotangents;
}

// The kernel knows nothing of lanes, so it runs once for each.
Var UserOp::batch(const Batching& given) const {
  LoopParts loop(given.lanes, false, full(given.lanes, {i64, {}}));
  Vars x = given.x;
  for (std::size_t i = 0; i < x.size(); ++i)
    x[i] = given.batched[i] ? loop.add_sequence(x[i]) : loop.add_captured(x[i]);
  loop.outputs = {emit(*this, x)};
  return loop.emit().stacked[0];
}

Primitive::Primitive(std::string name, PrimitiveRules rules)
    : name_(std::move(name)), rules_(std::make_shared<const PrimitiveRules>(std::move(rules))) {
  if (name_.empty()) throw GraphError("a primitive needs a name");
  if (!rules_->infer || !rules_->kernel || !rules_->rop)
    throw GraphError(fmt::format("the primitive \"{}\" needs all of infer, kernel and rop", name_));
}

Var Primitive::operator()(const Vars& operands, Location where) const {
  const Site site("primitive", where, operands);
  if (!rules_) fail<GraphError>("the Primitive is empty: it was moved from");
  return emit(UserOp{name_, rules_}, hardened(operands));
}

}  // namespace tenon
