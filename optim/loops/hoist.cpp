// Work that needs no carry leaves a loop, where one large kernel does what many small ones did.
#include "core/never_destroyed.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"
#include "ops/products.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// A loop may be there to save memory, so no value is stacked beyond this.
constexpr std::int64_t most_stacked_elements = std::int64_t{1} << 24;
constexpr double largest_constant_in_a_body = 16;

// Work that can fail must not leave a loop that may not reach it.
bool runs_every_step(const LoopParts& loop) { return loop.runs_all_rows() && is_nonnegative(loop.length - 1); }

// In the largest call.
double bytes_in(const Type& type, const Dim& copies = 1) {
  auto bytes = static_cast<double>(size_of(type.dtype)) * static_cast<double>(most_of(copies));
  for (const Dim& extent : type.shape) bytes *= static_cast<double>(most_of(extent));
  return bytes;
}

bool can_stack(const Var& value, const LoopParts& loop, const RewriteContext& context) {
  return elements_in(value) <= most_stacked_elements / estimate(loop.length) &&
         context.may_hold(bytes_in(type_of(value), loop.length));
}

// Moves out what depends on captured values alone and, with `items`, the contractions of items too.
bool hoist(LoopParts& loop, bool items, const RewriteContext& context) {
  const bool may_move_failures = runs_every_step(loop);
  struct Facts {
    bool stays = false, is_worth_moving = false;
  };
  ValueMap<Facts> facts;
  facts.fill(parameters_of(items ? loop.carries : joined(loop.carries, loop.sequences)), {.stays = true});
  for (const NodePtr& node : topological_order(loop.results())) {
    // A kernel can index a table that it is given, where it would have to write out one of its own at each step.
    if (!items && node->op->is<Constant>())
      facts[*node].is_worth_moving = element_count(node->types[0].shape) > largest_constant_in_a_body;
    if (node->operands.empty()) continue;
    const Traits& traits = node->op->traits();
    Facts own{.stays = (traits.can_fail && !may_move_failures) ||
                       (items && (traits.opaque || !(traits.view || can_stack(output_of(node), loop, context)))),
              .is_worth_moving = items ? node->op->is<Contract>() : !traits.view};
    for (const Facts& operand : facts[node->operands])
      own = {own.stays || operand.stays, own.is_worth_moving || operand.is_worth_moving};
    facts.fill(outputs_of(node), own);
  }

  Vars moved, stand_ins;
  ValueMap<bool> listed;
  double room_in_body = 0;
  topological_order(loop.results(), [&](const Var& value) {
    if (facts[value].stays || op_of(value).traits().view || is_best_left_unformed(value)) return false;
    if (!facts[value].is_worth_moving || listed[value]) return true;
    // The body needed room for each value too, but only for one at a time.
    const double bytes = bytes_in(type_of(value), items ? loop.length : 1), of_one = bytes_in(type_of(value));
    if (!context.takes(bytes - std::max(of_one - room_in_body, 0.0))) {
      decline_for(items ? "hoist-projections" : "hoist-invariants", "the plan has no more memory to spare");
      return false;
    }
    room_in_body = std::max(room_in_body, of_one);
    listed[value] = true;
    moved.push_back(value);
    return true;
  });
  const LoopParts::Links outer = joined(loop.sequences, loop.captured);
  const Vars computed = context.transforms.batch(moved, parameters_of(outer), operands_of(outer), loop.length);
  for (std::size_t i = 0; i < moved.size(); ++i)
    stand_ins.push_back(computed[i].rank() > moved[i].rank() ? loop.add_sequence(computed[i])
                                                             : loop.add_captured(computed[i]));
  loop.set_results(substitute(loop.results(), moved, stand_ins));
  return !moved.empty();
}

// Carries that only add up contractions or scatters, as weight gradients do, become one of those over all steps.
class Sinking {
 public:
  Sinking(LoopParts& loop, const RewriteContext& context)
      : loop_(loop), context_(context), users_(SortedGraph(loop.results()).count_users()) {
    outer_sequence_.set(parameters_of(loop.sequences), operands_of(loop.sequences));
    outer_captured_.set(parameters_of(loop.captured), operands_of(loop.captured));
    for (std::size_t i = 0; i < loop.carries.size(); ++i)
      if (const Var total = sunk(loop.carries[i]); is_set(total)) {
        sunk_carries_.push_back(i);
        totals_.push_back(total);
      }
  }

  bool changes_loop() const { return !totals_.empty(); }

  LoopParts::Outputs emit() {
    ValueMap<std::optional<int>> place_of;
    for (int i = 0; i < std::ssize(loop_.outputs); ++i) place_of[at(loop_.outputs, i)] = i;
    AxisList places;
    for (const Var& row : rows_) {
      places.push_back(place_of[row].value_or(static_cast<int>(loop_.outputs.size())));
      if (!place_of[row]) loop_.outputs.push_back(row);
    }
    LoopParts::Outputs made = loop_.emit();
    const Vars totals = substitute(totals_, stand_in_[rows_], picked(made.stacked, places));
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const Var& initial = loop_.carries[sunk_carries_[i]].operand;
      made.carries[sunk_carries_[i]] = uniform_value(initial) == 0 ? totals[i] : initial + totals[i];
    }
    return made;
  }

 private:
  // All that is added to the carry, if nothing else is done with it.
  Var sunk(LoopParts::Link& carry) {
    if (users_[carry.parameter] != 1) return {};
    const std::size_t stacked_before = rows_.size();
    Var total, rest = carry.next;
    budget_ = most_terms;
    // Derivatives add each term on one side or the other of the running total.
    while (!rest.is(carry.parameter) && users_[rest] == 1 && is_function(op_of(rest), Fn::add)) {
      const VarSpan x = operands_of(rest);
      Var term = total_of(x[1]);
      const std::size_t other = is_set(term) ? 0 : 1;
      if (!is_set(term)) term = total_of(x[0]);
      if (!is_set(term)) break;
      total = sum_of(total, term);
      rest = x[other];
    }
    double bytes = 0;
    for (const Var& row : part_of(rows_, stacked_before)) bytes += bytes_in(type_of(row), loop_.length);
    if (is_set(total) && rest.is(carry.parameter) && context_.takes(bytes)) {
      carry.next = carry.parameter;
      return total;
    }
    stand_in_.fill(part_of(rows_, stacked_before), Var());
    rows_.resize(stacked_before);
    return {};
  }

  // A term's sum over all steps, or an empty Var.
  Var total_of(const Var& term) {
    const Op& op = op_of(term);
    const VarSpan x = operands_of(term);
    if (--budget_ < 0 || users_[term] != 1) return {};
    if (const auto* product = op.as<Contract>())
      return over_steps({{x[0], product->left}, {x[1], product->right}, product->result}, false);
    if (const auto* scatter = op.as<Scatter>(); scatter != nullptr && scatter->adds) return scattered_total(term);
    if (const std::optional<Scaling> scaling = as_scaling(term)) {
      const Var scale = from_outside(scaling->scale), inner = is_set(scale) ? total_of(scaling->inner) : Var();
      return is_set(inner) ? Scaling{{}, scale, scaling->divides}.of(inner) : Var();
    }
    if (!op.is<Transpose, Reshape>() && !is_function(op, Fn::add) && !is_function(op, Fn::subtract)) return {};
    Vars totals;
    for (const Var& operand : x)
      if (!is_set(totals.emplace_back(total_of(operand)))) return {};
    return same_op(term, totals);
  }

  Var scattered_total(const Var& term) {
    const VarSpan x = operands_of(term);
    const std::vector<Product> products = as_sum_of_products(x[1]);
    Vars operands{uniform_value(x[0]) == 0 ? x[0] : total_of(x[0]), products.empty() ? stack_of(x[1]) : Var()};
    for (const Product& product : products) {
      const Var each = over_steps(product, true);
      if (!is_set(each)) return {};
      operands[1] = sum_of(operands[1], each);
    }
    for (const Var& positions : part_of(x, 2)) operands.push_back(stack_of(positions));
    return std::ranges::all_of(operands, is_set) ? same_op(term, operands) : Var();
  }

  Var over_steps(const Product& product, bool keeps_steps) {
    const Labelled left = before_transposes(product.left), right = before_transposes(product.right);
    const Var lefts = stack_of(left.value), rights = stack_of(right.value);
    if (!is_set(lefts) || !is_set(rights)) return {};
    return contracted({lefts, joined(Labels{-1}, left.labels)}, {rights, joined(Labels{-1}, right.labels)},
                      joined(keeps_steps ? Labels{-1} : Labels(), product.result));
  }

  // A number or a captured value, as it is outside the loop.
  Var from_outside(const Var& value) { return made_by<Full>(value) != nullptr ? value : outer_captured_[value]; }

  // What stands for the value at every step. Empty if that is too large.
  Var stack_of(const Var& value) {
    if (is_set(outer_sequence_[value])) return outer_sequence_[value];
    if (can_stack(value, loop_, context_) && !is_set(stand_in_[value])) {
      rows_.push_back(value);
      stand_in_[value] = placeholder({value.dtype(), joined(Shape{loop_.length}, value.shape())});
    }
    return stand_in_[value];
  }

  static constexpr int most_terms = 256;

  LoopParts& loop_;
  const RewriteContext& context_;
  ValueMap<int> users_;
  ValueMap<Var> outer_sequence_, outer_captured_;  // The operand behind each such parameter.
  std::vector<std::size_t> sunk_carries_;
  Vars totals_;             // For each of those.
  Vars rows_;               // What the loop must now stack.
  ValueMap<Var> stand_in_;  // What the totals call a row's stack.
  int budget_ = 0;
};

// The loop's new outputs, and perhaps more; or none if nothing would change.
using LoopRule = FunctionRef<std::optional<LoopParts::Outputs>(LoopParts&)>;

Vars change_loops(const Vars& outputs, const RewriteContext& context, std::string_view rule, LoopRule change) {
  const SortedGraph graph(outputs);
  if (!context.allows(rule) || !graph.uses<Loop>()) return outputs;
  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    Vars unchanged = remake_if_changed(node, operands);
    const Loop* op = node->op->as<Loop>();
    if (op == nullptr || op->length == 0) return unchanged;
    const Site site(node->origin);
    LoopParts loop(*op, operands);
    const std::optional<LoopParts::Outputs> made = change(loop);
    if (!made && !runs_every_step(loop)) decline_for(rule, "the loop may stop early");
    if (!made) return unchanged;
    Vars changed = part_of(joined(joined(Vars{made->steps}, made->carries), made->stacked), 0, unchanged.size());
    return context.accepts(rule, unchanged.back(), changed.back()) ? changed : unchanged;
  });
}

}  // namespace

const Rewrites& hoisting_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("hoist-invariants", Accuracy::exact, "work on captured values alone leaves a loop"),
      described("hoist-projections", Accuracy::rounding, "a contraction of items leaves a loop that runs every step"),
      described("sink-totals", Accuracy::rounding,
                "a carry that only adds up contractions or scatters leaves a loop that runs every step"),
  };
  return rules;
}

double bytes_held_by_loops(const Vars& outputs) {
  double total = 0;
  for (const NodePtr& node : topological_order(outputs)) {
    for (const Body* body : bodies_of(*node->op)) total += bytes_held_by_loops(body->results);
    const Loop* op = node->op->as<Loop>();
    // The rows of a loop that may stop early are mostly never touched.
    if (op == nullptr || !LoopParts(*op, to_vars(node->operands)).runs_all_rows()) continue;
    for (const Var& value : joined(to_vars(node->operands), outputs_of(node)))
      if (const Var stored = under_views(value); made_by<Full>(stored) == nullptr) total += bytes_in(type_of(stored));
  }
  return total;
}

Vars move_work_out_of_loops(const Vars& outputs, const RewriteContext& context) {
  const Vars without_invariants = change_loops(outputs, context, "hoist-invariants", [&](LoopParts& loop) {
    return hoist(loop, false, context) ? std::optional(loop.emit()) : std::nullopt;
  });
  const Vars without_projections = change_loops(without_invariants, context, "hoist-projections", [&](LoopParts& loop) {
    return runs_every_step(loop) && hoist(loop, true, context) ? std::optional(loop.emit()) : std::nullopt;
  });
  return change_loops(without_projections, context, "sink-totals",
                      [&](LoopParts& loop) -> std::optional<LoopParts::Outputs> {
                        if (!runs_every_step(loop)) return std::nullopt;
                        Sinking sinking(loop, context);
                        return sinking.changes_loop() ? std::optional(sinking.emit()) : std::nullopt;
                      });
}

}  // namespace tenon
