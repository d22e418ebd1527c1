#include "formats/onnx/export/lowering.hpp"

#include "formats/onnx/export/rules/rules.hpp"
#include "graph/names.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/custom/custom_rop.hpp"
#include "ops/primitives/custom/without_rules.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/transfer.hpp"

namespace tenon::onnx::exporting {
namespace {

using OpRule = Vars (*)(const Op& op, const Given& given);

template <class T>
Vars by_own_rule(const Op& op, const Given& given) {
  return Vars{lower(*op.as<T>(), given)};
}

template <class... Ts>
OpRule own_rule_among(const Op& op) {
  OpRule rule = nullptr;
  ((rule = op.is<Ts>() ? by_own_rule<Ts> : rule), ...);
  return rule;
}

Vars by_definition(const Op& op, const Given& given) { return inlined(op, given.x); }
Vars by_dropping_rules(const Op& op, const Given& given) { return without_rules(op, given.x); }
Vars first_operand(const Op&, const Given& given) { return {given.x[0]}; }
Vars all_zeros(const Op&, const Given& given) { return {zeros_of(type_of(given.y))}; }
Vars spread_number(const Op& op, const Given& given) {
  return {expanded(full(op.as<Full>()->value, {given.y.dtype(), {}}), given.y.shape())};
}

// Null if there is none.
OpRule rule_for(const Op& op) {
  if (op.is<Full>()) return spread_number;
  if (only_holds_rules(op)) return by_dropping_rules;
  if (op.is<StopGradient, Copy, Gate, CustomRop, Transfer>()) return first_operand;
  if (const auto* marker = op.as<Vanishing>()) return marker->closes ? all_zeros : first_operand;
  const OpRule own =
      own_rule_among<Apply, Where, Cast, Transpose, Window, Embed, Concatenate, Iota, CheckIndex, Gather, Scatter,
                     ScatterExtremes, Reduce, ArgReduce, Softmax, Cumulative, Recurrence, ArgSort, Norm, Contract,
                     MatMul, GroupedMatMul, Convolve, WindowArgmax, Loop, Branch, CheckSteps, CheckSolver, Solve,
                     Cholesky, CholeskyDerivative, Lu, LogAbsDet, Eigh, Resolvent, SpectralDerivative, Qr, Svd,
                     SingularValues, GramResolvent, LeastSquares, LayerNormalisation>(op);
  return own == nullptr && op.definition() != nullptr ? by_definition : own;
}

bool needs_no_rule(const Op& op) { return op.is<OnnxOp, ExtentList, Input, Constant, Broadcast, Reshape>(); }
bool is_final(const Node& node) {
  return needs_no_rule(*node.op) || (node.op->is<Full>() && node.types[0].shape.empty());
}

Vars by_rule(const NodePtr& node, Lowering& lowering) {
  const Vars x = to_vars(node->operands);
  const Var y = output_of(node);
  const OpRule rule = rule_for(*node->op);
  if (rule == nullptr)
    fail<GraphError>("the primitive {} cannot be saved as ONNX, which has no op for it", in_quotes(node->op->name()));
  // Readers' kernels differ most where there is nothing to compute.
  if (node->types.size() == 1 && !node->op->is<Full>() && product_of(y.shape()) == 0) return {zeros_of(type_of(y))};
  const Var layer = as_layer(y, lowering);
  return is_set(layer) ? Vars{layer} : rule(*node->op, {x, y, lowering});
}

// ---- Views, once their operands are lowered ----

bool only_adds_leading_axes(const Shape& from, const Shape& to) {
  return to.size() >= from.size() && to == joined(Shape(to.size() - from.size(), 1), from);
}

Var joined_reshape(const Var& operand, const Shape& shape) {
  const Var source = under_reshape(operand), narrow = under_broadcast(source);
  if (only_adds_leading_axes(source.shape(), shape) || narrow.rank() == 0) return expanded(narrow, shape);
  return reshaped(source, shape);
}

// The op works on what its operands are broadcasts of, and its result is expanded only if another op needs that.
Var broadcast_afterwards(OnnxOp op, Vars operands) {
  const Shape whole = std::exchange(op.types[0].shape, {});
  for (Var& operand : operands) {
    operand = under_broadcast(operand);
    op.types[0].shape = broadcast_shapes(op.types[0].shape, operand.shape());
  }
  return expanded(onnx_op(std::move(op), std::move(operands))[0], whole);
}

Vars on_lowered_operands(const NodePtr& node, Vars operands) {
  const Shape& shape = node->types[0].shape;
  if (node->op->is<Reshape>()) return {joined_reshape(operands[0], shape)};
  if (node->op->is<Broadcast>()) return {expanded(under_broadcast(operands[0]), shape)};
  const auto* op = node->op->as<OnnxOp>();
  if (op != nullptr && op->broadcasts) return {broadcast_afterwards(*op, std::move(operands))};
  return remake_if_changed(node, std::move(operands));
}

}  // namespace

Lowering::Lowering(const Vars& results, const Vars& finite_parameters) {
  count_users(results, 0);
  infinite_.fill(finite_parameters, false);
}

void Lowering::count_users(const Vars& results, std::uint64_t older_than_all) {
  const auto is_old = [&](const Var& value) { return id_of(value) <= older_than_all; };
  const auto count = [&](VarSpan values) {
    for (const Var& value : values) users_[value] += is_old(value) ? 0 : 1;
  };
  count(results);
  for (const NodePtr& node : topological_order(results, is_old)) count(node->operands);
}

const Vars& Lowering::replacement_of(const NodePtr& node) {
  Vars& replacement = replacements_[*node];
  if (!replacement.empty()) return replacement;
  const Site site(node->origin, node->operands);
  const std::uint64_t before = latest_id();
  replacement = by_rule(node, *this);
  // Where extents clamp or divide, a rule may give the same ones in another form.
  for (std::size_t i = 0; i < replacement.size(); ++i) replacement[i] = reshaped(replacement[i], node->types[i].shape);
  count_users(replacement, before);
  return replacement;
}

Vars Lowering::lowered(const Vars& results) {
  ValueMap<Var> done;
  Vars pending(results.rbegin(), results.rend());
  while (!pending.empty()) {
    const NodePtr node = node_of(pending.back());
    if (is_set(done[*node])) {
      pending.pop_back();
      continue;
    }
    const VarSpan needed = is_final(*node) ? node->operands : VarSpan(replacement_of(node));
    const std::size_t waiting = pending.size();
    std::copy_if(needed.rbegin(), needed.rend(), std::back_inserter(pending),
                 [&](const Var& value) { return !is_set(done[value]); });
    if (pending.size() > waiting) continue;
    const Site site(node->origin);
    done.set(*node, is_final(*node) ? on_lowered_operands(node, done[needed]) : done[needed]);
  }
  return done[results];
}

Body lowered(const Body& body, const Vars& finite_parameters) {
  return {body.parameters, Lowering(body.results, finite_parameters).lowered(body.results)};
}

bool can_lower(const Op& op) { return needs_no_rule(op) || rule_for(op) != nullptr; }

}  // namespace tenon::onnx::exporting
