#include "ops/primitives/residuals.hpp"

#include "graph/traverse.hpp"
#include "ops/parts.hpp"
#include "ops/primitives/branch.hpp"

namespace tenon {
namespace {

double elements_in_all(const Vars& values) {
  double total = 0;
  for (const Var& value : values) total += element_count(value.shape());
  return total;
}

// A stack with a row for every step that a loop might take. Stacked again, it would cost the bound at each outer step.
bool is_cheaper_to_run_again(const Var& value, ValueMap<bool>& needs_carry) {
  constexpr std::int64_t most_idle_rows = 64;
  const Loop* op = made_by<Loop>(value);
  if (op == nullptr || estimate(op->length) <= most_idle_rows) return false;
  const LoopParts loop(*op, to_vars(operands_of(value)));
  if (!loop.stops_early() && made_by<Full>(loop.steps) != nullptr) return false;
  const Vars stacks = loop.sorted_out(outputs_of(node_of(value))).stacked;
  Vars kept_instead = operands_of(joined(loop.carries, loop.captured));
  std::erase_if(kept_instead, [&](const Var& operand) { return !needs_carry[operand]; });
  return std::ranges::any_of(stacks, [&](const Var& stack) { return stack.is(value); }) &&
         elements_in_all(kept_instead) < elements_in_all(stacks);
}

// ---- Reads inside a transposed body ----

// The parameters of a body, by what their operands are.
struct Roles {
  Vars linear, overwritten;
};

// A body's results, and the small values through which they read the overwritten parameters.
struct Reads {
  Vars results, reads;
};

// None if the results also need some such parameter whole.
std::optional<Reads> reads_in(const Vars& body_results, const Roles& roles) {
  ValueMap<bool> is_buffer = dependents(body_results, roles.overwritten);
  Reads found{with_reads_apart(body_results, roles.linear, [&](const Var& value) { return is_buffer[value]; }), {}};
  ValueMap<bool> is_linear = dependents(found.results, roles.linear), is_listed;

  // The overwritten parameter that a value comes from, through large values only.
  ValueMap<Var> source;
  source.set(roles.overwritten, roles.overwritten);
  for (const NodePtr& node : topological_order(found.results))
    for (const Var& operand : node->operands)
      if (is_large(operand) && is_set(source[operand])) source.fill(outputs_of(node), Var(source[operand]));

  const Nodes rest = topological_order(found.results, [&](const Var& value) {
    if (is_linear[value] || !is_set(source[value]) || !is_small_share(value, source[value])) return false;
    if (!std::exchange(is_listed[value], true)) found.reads.push_back(value);
    return true;
  });
  const auto is_overwritten = [&](const NodePtr& node) { return node->operands.empty() && is_set(source[*node]); };
  return std::ranges::any_of(rest, is_overwritten) ? std::nullopt : std::optional(found);
}

template <class List>
List those_flagged(const List& items, const std::vector<bool>& flags) {
  List kept;
  for (std::size_t i = 0; i < items.size(); ++i)
    if (flags[i]) kept.push_back(items[i]);
  return kept;
}

// What is known of each operand of a node.
struct OperandFlags {
  std::vector<bool> linear, overwritten;
};

// Each of these gives the node's outputs, or nothing if it is best left as it is.

Vars branch_with_reads_apart(const Branch& branch, const Vars& operands, const OperandFlags& flags) {
  std::vector<bool> known = flags.linear, still_needed = flags.overwritten;
  known.flip();
  still_needed.flip();
  std::vector<Reads> sides;
  for (const Body& body : branch.bodies) {
    const std::optional<Reads> found = reads_in(body.results, {those_flagged(body.parameters, flags.linear),
                                                               those_flagged(body.parameters, flags.overwritten)});
    if (!found) return {};
    sides.push_back(*found);
  }

  // The reader gives the reads of both sides, with zeros for those of the side that did not run.
  Branch reader, user;
  for (std::size_t side = 0; side < sides.size(); ++side) {
    const Vars& parameters = branch.bodies[side].parameters;
    Body reading{those_flagged(parameters, known), {}};
    Body using_reads{those_flagged(parameters, still_needed), {}};
    for (std::size_t owner = 0; owner < sides.size(); ++owner) {
      const Vars &reads = sides[owner].reads, stand_ins = placeholders_for(reads);
      for (const Var& read : reads) reading.results.push_back(owner == side ? read : zeros_of(type_of(read)));
      using_reads.parameters = joined(using_reads.parameters, stand_ins);
      if (owner == side) using_reads.results = substitute(sides[side].results, reads, stand_ins);
    }
    reader.bodies.push_back(reading);
    user.bodies.push_back(using_reads);
  }
  const Vars reads = reader.bodies[0].results.empty() ? Vars() : emit_all(reader, those_flagged(operands, known));
  return emit_all(user, joined(those_flagged(operands, still_needed), reads));
}

Vars loop_with_reads_apart(const Loop& op, const Vars& operands, const OperandFlags& flags) {
  LoopParts user(op, operands), reader(op.length, op.reverse, operands[0]);
  Roles roles{parameters_of(user.carries), {}};
  for (const auto group : {&LoopParts::sequences, &LoopParts::captured})
    for (const LoopParts::Link& link : user.*group) {
      if (flags.linear[link.position]) roles.linear.push_back(link.parameter);
      if (!flags.linear[link.position]) (reader.*group).push_back(link);
    }
  for (const LoopParts::Link& link : user.captured)
    if (flags.overwritten[link.position]) roles.overwritten.push_back(link.parameter);
  if (roles.overwritten.empty() || user.stops_early() || flags.linear[0]) return {};

  const std::optional<Reads> found = reads_in(user.results(), roles);
  if (!found || element_count({op.length}) * elements_in_all(found->reads) >= elements_in_all(roles.overwritten))
    return {};
  reader.outputs = found->reads;
  Vars stand_ins;
  for (const Var& stack : reader.emit().stacked) stand_ins.push_back(user.add_sequence(stack));
  user.set_results(substitute(found->results, found->reads, stand_ins));
  const LoopParts::Outputs made = user.emit();
  return joined(joined(Vars{made.steps}, made.carries), made.stacked);
}

}  // namespace

Vars residuals_of(const LoopParts& backward, const Vars& forward_results, const Vars& forward_carries) {
  const Vars results = backward.results();
  ValueMap<bool> is_backward = dependents(results, parameters_of(backward.links()));
  ValueMap<bool> needs_carry = dependents(results, forward_carries), is_forward, is_at_hand, is_repeated;
  for (const NodePtr& node : topological_order(forward_results)) is_forward[*node] = true;

  Vars residuals;
  const Nodes computed_anyway = topological_order(results, [&](const Var& value) {
    if (is_backward[value] || !needs_carry[value]) return false;
    const Traits& traits = op_of(value).traits();
    const bool is_slope = traits.elementwise && !is_forward[value];
    const bool is_wide_view = traits.view && !is_small_share(value, operands_of(value)[0]);
    if (is_wide_view || is_slope || is_cheaper_to_run_again(value, needs_carry)) return false;
    if (!std::exchange(is_at_hand[value], true)) residuals.push_back(value);
    return true;
  });
  for (const NodePtr& node : computed_anyway) is_at_hand.fill(outputs_of(node), true);

  for (const NodePtr& node : topological_order(residuals)) {
    const Traits& traits = node->op->traits();
    const bool is_cheap = node->operands.empty() ? !needs_carry[*node] : traits.view || traits.cheap;
    if (is_cheap && std::ranges::all_of(node->operands, [&](const Var& operand) { return is_at_hand[operand]; }))
      is_repeated[*node] = is_at_hand[*node] = true;
  }
  std::erase_if(residuals, [&](const Var& value) { return is_repeated[value]; });
  return residuals;
}

Vars with_reads_apart(const Vars& results, const Vars& seeds, FunctionRef<bool(const Var&)> is_overwritten) {
  const auto runs_a_body = [](const NodePtr& node) { return node->op->is<Loop, Branch>(); };
  if (std::ranges::none_of(nodes_since(seeds, results), runs_a_body)) return results;
  ValueMap<bool> is_linear = dependents(results, seeds);
  return rebuild_dependents(results, seeds, seeds, [&](const NodePtr& node, Vars operands) {
    const Branch* branch = node->op->as<Branch>();
    const Loop* loop = node->op->as<Loop>();
    // `recompute` is there to read its operands again.
    if (!is_linear[*node] || (loop == nullptr && (branch == nullptr || branch->bodies.size() == 1)))
      return remake_if_changed(node, std::move(operands));
    OperandFlags flags{is_linear[node->operands], {}};
    for (const Var& operand : node->operands)
      flags.overwritten.push_back(!is_linear[operand] && is_large(operand) && is_overwritten(operand));
    if (std::ranges::count(flags.overwritten, true) == 0) return remake_if_changed(node, std::move(operands));
    const Site site(node->origin);
    const Vars outputs = loop != nullptr ? loop_with_reads_apart(*loop, operands, flags)
                                         : branch_with_reads_apart(*branch, operands, flags);
    return outputs.empty() ? remake_if_changed(node, std::move(operands)) : outputs;
  });
}

}  // namespace tenon
