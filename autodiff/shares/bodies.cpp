// Loops, branches and derivative rules. Each body is rewritten in a scope of its own.
//
// A collective in a loop runs at every step. So a weight is marked outside, and its gradient is summed once. If a loop
// or a branch only works on its own examples, it is split work as a whole, and nothing in it is marked.
#include "autodiff/shares/rules.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/custom/custom_rop.hpp"
#include "ops/primitives/custom/linear_solve.hpp"
#include "ops/primitives/custom/transposed.hpp"
#include "ops/primitives/loop.hpp"

namespace tenon::shares {
namespace {

// How a node's bodies line up with the values around it.
struct Interface {
  Vars parameters, results;     // For each of a body's, an outer value that has the examples in the same order.
  std::size_t first_fixed;      // The parameters from here on are always those very values.
  std::size_t last_parameters;  // So many stay after any that are borrowed.
  std::size_t last_operands;
};

Interface interface_of(const NodePtr& node, Scope& scope) {
  const Vars x = to_vars(node->operands), y = outputs_of(node);
  const auto passed_on = [&](std::size_t first, std::size_t count) {
    for (std::size_t i = first; i < first + count; ++i) require_alike(scope, {x[i], y[i]});
    return joined(part_of(y, first, count), part_of(x, first + count));
  };
  constexpr std::size_t none = std::numeric_limits<std::size_t>::max();
  if (const auto* loop = node->op->as<Loop>()) {
    const auto carries = static_cast<std::size_t>(loop->carries);
    return {passed_on(1, carries), y, carries + static_cast<std::size_t>(loop->sequences), 0, 0};
  }
  if (node->op->is<Branch>()) return {x, y, 0, 0, 0};
  if (node->op->is<LinearSolve>()) return {passed_on(0, 1), y, none, 0, 0};
  if (const auto* custom = node->op->as<CustomRop>()) {
    const Vars inputs = custom->inputs_among(x);
    return {joined(passed_on(0, y.size()), inputs), joined(y, y), none, inputs.size(), 0};
  }
  if (const auto* reverse = node->op->as<Transposed>()) {
    const std::size_t known = reverse->known_count(x);
    return {joined(part_of(x, 0, known), y), part_of(x, known), none, y.size(), x.size() - known};
  }
  refuse_mixing();
}

Vars with_inserted(Vars values, const Vars& more, std::size_t before_last) {
  values.insert(values.end() - static_cast<std::ptrdiff_t>(before_last), more.begin(), more.end());
  return values;
}

struct Rewritten {
  OpPtr op;
  Vars borrowed;
  bool exchanges = false;
};

Rewritten rewritten_bodies(const Node& node, const Interface& around, bool is_local, Scope& scope) {
  Borrowed borrowed{scope};
  bool exchanges = false;
  const OpPtr open = with_bodies(node.op, [&](const Body& body) {
    Scope inner(borrowed, is_local);
    const Vars results = prepared(scope.batch, body.results);
    for (std::size_t i = 0; i < body.parameters.size(); ++i) {
      inner.layouts.expect(body.parameters[i], scope.layout(around.parameters[i]));
      if (i >= around.first_fixed) inner.stands_for(body.parameters[i], around.parameters[i]);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Site site(node_of(results[i])->origin, operands_of(results[i]));
      inner.layouts.expect(results[i], scope.layout(around.results[i]));
    }
    const Vars shares = inner.rewritten(results);
    for (std::size_t i = 0; i < results.size(); ++i)
      if (differ_in_runs(inner.layout(results[i]), scope.layout(around.results[i])))
        refuse("its body changes the order of the examples");
    exchanges = exchanges || inner.exchanges();
    return Body{body.parameters, shares};
  });
  const OpPtr closed = with_bodies(open, [&](const Body& body) {
    return Body{with_inserted(body.parameters, borrowed.parameters, around.last_parameters), body.results};
  });
  return {closed, borrowed.operands, exchanges};
}

// Ranks take different numbers of steps, so the steps must be independent.
Vars loop_over_examples(const NodePtr& node, const Interface& around, Scope& scope) {
  const LoopParts loop(*node->op->as<Loop>(), to_vars(node->operands));
  if (!loop.carries.empty() || !loop.runs_all_rows()) refuse("each step depends on the examples before it");
  for (const Var& value : operands_of(loop.captured))
    if (scope.layout(value).is_split()) refuse_mixing();
  require_alike(scope, joined(operands_of(loop.sequences), outputs_of(node)));
  const Rewritten made = rewritten_bodies(*node, around, true, scope);
  if (made.exchanges) refuse_mixing();
  const Vars operands = joined(Vars{loop.steps}, scope.entering(node->operands.subspan(1)));
  return with_item(outputs_of(make_node(made.op, joined(operands, made.borrowed), Typing::strong)), 0,
                   scope.number(loop.length));
}

}  // namespace

Vars bodies_on_share(const NodePtr& node, Scope& scope) {
  const Interface around = interface_of(node, scope);
  if (const auto* loop = node->op->as<Loop>(); loop != nullptr && scope.batch.is_in(loop->length))
    return loop_over_examples(node, around, scope);

  const auto is_replicated_float = [&](const Var& y) { return is_float(y.dtype()) && !scope.layout(y).is_split(); };
  bool is_local =
      scope.is_local() || (node->op->is<Loop, Branch>() && std::ranges::none_of(outputs_of(node), is_replicated_float));
  Rewritten made = rewritten_bodies(*node, around, is_local, scope);
  if (made.exchanges && is_local && !scope.is_local()) made = rewritten_bodies(*node, around, is_local = false, scope);
  if (made.exchanges) scope.note_exchange();
  Vars operands;
  for (const Var& operand : node->operands)
    operands.push_back(is_local ? scope.entering(operand) : scope.share_of(operand));
  operands = with_inserted(operands, made.borrowed, around.last_operands);
  if (made.exchanges && made.op->is<Loop>()) return with_totals_after(*made.op->as<Loop>(), operands, scope);
  return outputs_of(make_node(made.op, operands, Typing::strong));
}

}  // namespace tenon::shares
