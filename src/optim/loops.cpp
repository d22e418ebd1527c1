// Work that needs no carry leaves a loop, where one large kernel does what many small ones did.
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/loop.hpp"
#include "optim/clusters.hpp"
#include "optim/passes.hpp"
#include "optim/products.hpp"

namespace tenon {
namespace {

// A loop may be there to save memory, so no value is stacked beyond this.
constexpr std::int64_t most_stacked_elements = std::int64_t{1} << 24;

// Work that can fail must not leave a loop that may not reach it.
bool runs_every_step(const LoopParts& loop) {
  return !loop.stops_early() && loop.length != 0 && uniform_value(loop.steps) == extent_of(loop.length);
}

bool can_stack(const Var& value, const LoopParts& loop) {
  return extent_of(product_of(value.shape())) <= most_stacked_elements / extent_of(loop.length);
}

// Moves out what depends on captured values alone and, with `items`, the contractions of items too.
bool hoist(LoopParts& loop, bool items, const Transforms& transforms) {
  struct Facts {
    bool stays = false, is_worth_moving = false;
  };
  ValueMap<Facts> facts;
  facts.fill(parameters_of(items ? loop.carries : joined(loop.carries, loop.sequences)), {.stays = true});
  for (const NodePtr& node : topological_order(loop.results())) {
    if (node->operands.empty()) continue;
    const Traits& traits = node->op->traits();
    Facts own{.stays = items && (traits.opaque || !(traits.view || can_stack(output_of(node), loop))),
              .is_worth_moving = items ? node->op->as<Contract>() != nullptr : !traits.view};
    for (const Facts& operand : facts[node->operands])
      own = {own.stays || operand.stays, own.is_worth_moving || operand.is_worth_moving};
    facts.fill(outputs_of(node), own);
  }

  Vars moved, stand_ins;
  ValueMap<bool> listed;
  topological_order(loop.results(), [&](const Var& value) {
    if (facts[value].stays || op_of(value).traits().view) return false;
    if (facts[value].is_worth_moving && !std::exchange(listed[value], true)) moved.push_back(value);
    return true;
  });
  const LoopParts::Links outer = joined(loop.sequences, loop.captured);
  const Vars computed = transforms.batch(moved, parameters_of(outer), operands_of(outer), loop.length);
  for (std::size_t i = 0; i < moved.size(); ++i)
    stand_ins.push_back(computed[i].rank() > moved[i].rank() ? loop.add_sequence(computed[i])
                                                             : loop.add_captured(computed[i]));
  loop.set_results(substitute(loop.results(), moved, stand_ins));
  return !moved.empty();
}

// Carries that only add up contractions, as weight gradients do, become one contraction over all steps.
class Sinking {
 public:
  explicit Sinking(LoopParts& loop) : loop_(loop), users_(count_users(loop.results())) {
    for (std::size_t i = 0; i < loop.carries.size(); ++i) try_carry(i);
  }

  bool changes_loop() const { return !terms_.empty(); }

  void add_totals(LoopParts::Outputs& made) const {
    const auto over_steps = [&](const Labelled& x) {
      const auto item =
          std::ranges::find_if(loop_.sequences, [&](const auto& link) { return link.parameter.is(x.value); });
      const auto output = std::ranges::find_if(loop_.outputs, [&](const Var& other) { return other.is(x.value); });
      const Var& rows =
          item != loop_.sequences.end() ? item->operand : *(made.stacked.begin() + (output - loop_.outputs.begin()));
      return Labelled{rows, joined(Labels{-1}, x.labels)};
    };
    for (const auto& term : terms_) made.carries[term.first] = loop_.carries[term.first].operand;
    for (const auto& [carry, product] : terms_) {
      const Var total = contracted(over_steps(product.left), over_steps(product.right), product.result);
      made.carries[carry] = uniform_value(made.carries[carry]) == 0 ? total : made.carries[carry] + total;
    }
  }

 private:
  void try_carry(std::size_t i) {
    LoopParts::Link& carry = loop_.carries[i];
    if (users_[carry.parameter] != 1) return;
    std::vector<Product> products;
    bool has_carry = false;
    for (Vars open{carry.next}; !open.empty();) {
      const Var term = open.back();
      open.pop_back();
      const bool is_contraction =
          made_by<Contract>(before_transposes({term, axis_range(0, term.rank())}).value) != nullptr;
      const std::optional<Product> product = is_contraction ? as_product(term) : std::nullopt;
      if (users_[term] != 1) return;
      if (term.is(carry.parameter)) {
        has_carry = true;
      } else if (is_function(op_of(term), Fn::add)) {
        open = joined(open, operands_of(term));
      } else if (product && can_stack(product->left.value, loop_) && can_stack(product->right.value, loop_)) {
        products.push_back(*product);
      } else {
        return;
      }
    }
    if (!has_carry || products.empty()) return;
    carry.next = carry.parameter;
    for (const Product& product : products) {
      terms_.emplace_back(i, product);
      for (const Var& value : {product.left.value, product.right.value})
        if (std::ranges::none_of(loop_.outputs, [&](const Var& other) { return other.is(value); }))
          loop_.outputs.push_back(value);
    }
  }

  LoopParts& loop_;
  ValueMap<int> users_;
  std::vector<std::pair<std::size_t, Product>> terms_;
};

}  // namespace

Vars move_work_out_of_loops(const Vars& outputs, const RewriteContext& context) {
  return rebuild(outputs, {}, {}, [&](const NodePtr& node, Vars operands) {
    Vars unchanged = remake_if_changed(node, operands);
    const Loop* op = node->op->as<Loop>();
    if (op == nullptr) return unchanged;
    const Site site(node->origin);
    LoopParts loop(*op, operands);
    if (!runs_every_step(loop)) return unchanged;

    std::vector<std::string_view> fired;
    if (context.allows("hoist-invariants") && hoist(loop, false, context.transforms))
      fired.emplace_back("hoist-invariants");
    if (context.allows("hoist-projections") && hoist(loop, true, context.transforms))
      fired.emplace_back("hoist-projections");
    const std::optional<Sinking> sinking = context.allows("sink-totals") ? std::optional<Sinking>(loop) : std::nullopt;
    if (sinking && sinking->changes_loop()) fired.emplace_back("sink-totals");
    if (fired.empty()) return unchanged;

    LoopParts::Outputs made = loop.emit();
    if (sinking) sinking->add_totals(made);
    Vars changed = part_of(joined(joined(Vars{made.steps}, made.carries), made.stacked), 0, unchanged.size());
    for (const std::string_view rule : fired) context.report(rule, unchanged.back(), changed.back());
    return changed;
  });
}

}  // namespace tenon
