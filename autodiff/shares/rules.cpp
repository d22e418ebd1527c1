// The choice of a rule, the short rules, and the rule for ops that have none.
#include "autodiff/shares/rules.hpp"

#include "autodiff/batch_axes.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::shares {
namespace {

Vars operands_and_results(const NodePtr& node) { return joined(to_vars(node->operands), outputs_of(node)); }

// The batch as a number, as in a mean, is the whole batch's size.
Var full_on_share(const NodePtr& node, Scope& scope) {
  const Full& uniform = *node->op->as<Full>();
  if (is_known(uniform.value) || !scope.batch.is_in(std::get<Dim>(uniform.value))) return output_of(node);
  return conformed(scope.number(std::get<Dim>(uniform.value)), node->types[0],
                   node->is_f32_by_default ? Typing::by_default : Typing::strong);
}

Var reshape_on_share(const NodePtr& node, Scope& scope) {
  const Var x = node->operands[0], y = output_of(node);
  if (made_by<Full>(x) == nullptr && scope.layouts.passes_after_reshape(x, y) != scope.layout(y).passes)
    refuse("it puts the elements of different examples in one row");
  if (!scope.layout(x).is_split() || !scope.layout(y).is_split()) refuse_mixing();
  return as_local_work(*node, scope);
}

// Along the split axis, each part is some more passes over the batch. Or else one part is followed by padding.
Var concatenate_on_share(const NodePtr& node, Scope& scope) {
  const auto is_split = [&](const Var& part) { return scope.layout(part).is_split(); };
  const auto is_padding = [&](const Var& part) { return !is_split(part) && made_by<Full>(part) != nullptr; };
  const auto is_whole_passes = [&](const Var& part) { return is_split(part) && !scope.layout(part).is_padded(); };
  const VarSpan parts = node->operands, rest = parts.subspan(1);
  if (node->op->as<Concatenate>()->axis == scope.layout(output_of(node)).axis &&
      !(is_whole_passes(parts[0]) &&
        (std::ranges::all_of(rest, is_whole_passes) || std::ranges::all_of(rest, is_padding))))
    refuse_mixing();
  require_alike(scope, operands_and_results(node));
  return as_local_work(*node, scope);
}

// Either the examples are still apart in the result, or it is a sum over them.
Var product_on_share(const NodePtr& node, Scope& scope) {
  require_alike(scope, operands_and_results(node));
  const Var own = as_local_work(*node, scope);
  return scope.layout(output_of(node)).is_split() ? own : scope.total(own);
}

Var contract_on_share(const NodePtr& node, Scope& scope) {
  const Contract& op = *node->op->as<Contract>();
  const Layout &left = scope.layout(node->operands[0]), &right = scope.layout(node->operands[1]);
  if (left.is_split() && right.is_split() && at(op.left, left.axis) != at(op.right, right.axis)) refuse_mixing();
  return product_on_share(node, scope);
}

// The examples are the images. Or they are groups of channels, as when each has a filter's gradient of its own.
Var convolve_on_share(const NodePtr& node, Scope& scope) {
  const Convolve& op = *node->op->as<Convolve>();
  const Vars tied = op.all_three(to_vars(node->operands), output_of(node));
  const bool are_groups = scope.batch.is_in(op.groups);
  const AxisList axes = are_groups ? AxisList{1, 0, 1} : AxisList{0, shared_axis, 0};
  for (std::size_t i = 0; i < tied.size(); ++i) {
    const Layout& layout = scope.layout(tied[i]);
    if (layout.axis != axes[i] || (are_groups && layout.passes.value_or(1) != 1)) refuse_mixing();
  }
  if (!are_groups) return product_on_share(node, scope);
  if (!scope.batch.multiple_in(op.groups)) refuse_mixing();
  return as_local_work(*node, scope);
}

// The axes of its only operand along which an op combines elements, or none.
AxisList combined_axes(const Op& op) {
  if (const auto* norm = op.as<Norm>()) return norm->axes;
  if (const auto* running = op.as<Cumulative>()) return {running->axis};
  if (const auto* sorting = op.as<ArgSort>()) return {sorting->axis};
  return op.reduced_axes();
}

bool keeps_examples_apart(const NodePtr& node, Scope& scope) {
  const Op& op = *node->op;
  const int axis = scope.layout(output_of(node)).axis;
  if (axis == shared_axis || (scope.batch.is_in(op) && !op.is<Broadcast>())) return false;
  AxisList split_axes;
  for (const Var& operand : node->operands) split_axes.push_back(scope.layout(operand).axis);
  if (node->types.size() == 1 && op.operand_axes(*node, axis) == split_axes) return true;
  const auto is_split_there = [&](const Var& value) { return scope.layout(value).axis == axis; };
  return std::ranges::all_of(operands_and_results(node), is_split_there) &&
         (!combined_axes(op).empty() || axis < count_batch_axes(*node));
}

}  // namespace

Var as_local_work(const Node& node, Scope& scope) {
  return output_of(remake_node(node, scope.entering(node.operands)));
}

void require_alike(Scope& scope, const Vars& values) {
  const Layout* first = nullptr;
  for (const Var& value : values) {
    const Layout& layout = scope.layout(value);
    if (!layout.passes) continue;
    if (first == nullptr) first = &layout;
    if (differ_in_runs(*first, layout)) refuse("its operands have the examples in different orders");
  }
}

Vars on_share(const NodePtr& node, Scope& scope) {
  const Op& op = *node->op;
  if (op.is<Full>()) return {full_on_share(node, scope)};
  if (op.is<Iota>()) return {whole_positions(scope.layout(output_of(node)), scope)};
  if (op.is<Concatenate>()) return {concatenate_on_share(node, scope)};
  if (!node->operands.empty() && contains(combined_axes(op), scope.layout(node->operands[0]).axis))
    return {combined_across_ranks(*node, scope)};

  // Only those know what to do with padding.
  const Vars values = operands_and_results(node);
  if (std::ranges::any_of(values, [&](const Var& value) { return scope.layout(value).is_padded(); })) refuse_mixing();
  if (op.is<Input>()) return outputs_of(node);
  if (op.is<Reshape>()) return {reshape_on_share(node, scope)};
  if (op.is<Contract>()) return {contract_on_share(node, scope)};
  if (op.is<Convolve>()) return {convolve_on_share(node, scope)};
  if (op.is<CheckIndex>() && scope.batch.is_in(op)) return {check_index_on_share(*node, scope)};
  if (op.is<Gather>()) return {gather_on_share(node, scope)};
  if (op.is<Scatter, ScatterExtremes>()) return {scatter_on_share(node, scope)};
  if (op.is<Window, Embed>()) return {region_on_share(node, scope)};
  if (holds_bodies(node)) return bodies_on_share(node, scope);
  if (op.traits().is_users) refuse("a primitive may mix the examples; apply it to one at a time, with vmap");
  if (!keeps_examples_apart(node, scope)) refuse_mixing();
  require_alike(scope, values);
  return outputs_of(node_of(as_local_work(*node, scope)));
}

}  // namespace tenon::shares
