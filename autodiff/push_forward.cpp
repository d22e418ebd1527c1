// Forward mode.
#include "autodiff/kinks.hpp"
#include "autodiff/transforms.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/views.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// vmap broadcasts the 1 of log(1 + x), and a pattern must still see it.
Var as_literal(const Var& value) {
  Var source = value;
  while (made_by<Broadcast>(source) != nullptr) source = Var(operands_of(source)[0]);
  const Full* number = source.is(value) ? nullptr : made_by<Full>(source);
  return number != nullptr ? full(number->value, type_of(value)) : value;
}

// The slope of a sigmoid, y (1 - y), is quick but cancels in the upper tail. That of the formula as written does not.
Var keeping_tails(const Var& stable) {
  if (is_function(op_of(stable), Fn::sigmoid)) return times_sigmoid(1, operands_of(stable)[0]);
  if (is_function(op_of(stable), Fn::silu)) return times_sigmoid(operands_of(stable)[0], operands_of(stable)[0]);
  return stable;
}

class Linearisation {
 public:
  Linearisation(const Vars& wrt, const Vars& tangents) {
    for (std::size_t i = 0; i < wrt.size(); ++i) {
      is_wrt_[wrt[i]] = true;
      tangent_[wrt[i]] = sum_of(tangent_[wrt[i]], tangents[i]);
    }
  }

  // `order` has every node on the way from a `wrt` to the outputs.
  Vars tangents_of(const Vars& outputs, const Nodes& order) {
    for (const NodePtr& node : order) {
      if (!moves(*node)) continue;
      const Site site(Origin{node->origin.function, node->origin.where, true}, node->operands);
      const std::uint64_t newest = latest_id();
      const Var value = output_of(node), stable = stabilised(value);
      if (stable.is(value)) {
        propagate(*node, outputs_of(node));
      } else {
        propagate_stably(value, stable, newest);
      }
    }
    return tangent_[outputs];
  }

 private:
  bool moves(const Node& node) {
    return std::ranges::any_of(node.types, [](const Type& type) { return is_float(type.dtype); }) &&
           std::ranges::any_of(node.operands, [&](const Var& operand) { return is_set(tangent_[operand]); });
  }

  void propagate(const Node& node, const Vars& y) {
    const Vars dx = tangent_[node.operands];
    Vars dy = node.op->jvp({to_vars(node.operands), y, dx, transforms});
    if (is_set(dy[0])) dy[0] = sum_of(dy[0], kinks_.visit(node, y[0], dx));
    for (std::size_t i = 0; i < y.size(); ++i)
      if (is_set(dy[i])) tangent_[y[i]] = sum_of(tangent_[y[i]], conformed(dy[i], type_of(y[i])));
  }

  // The stable form, whose nodes are those after `newest`, supplies the rule. Where that rule refers to its result, it
  // is given the user's own. Views and gathers never do: they only ask it for their op.
  void propagate_stably(const Var& value, Var stable, std::uint64_t newest) {
    stable_form_[value] = stable;
    stable = keeping_tails(stable);
    const bool uses_result = made_by<Apply>(stable) != nullptr || made_by<Softmax>(stable) != nullptr;
    for (const NodePtr& part : topological_order({stable}, [&](const Var& var) { return id_of(var) <= newest; }))
      if (moves(*part)) propagate(*part, uses_result && part == node_of(stable) ? Vars{value} : outputs_of(part));
    if (uses_result) return;
    tangent_[value] = sum_of(tangent_[value], tangent_[stable]);
    kinks_.share(stable, value);
  }

  // A pattern may not reach across a `wrt` or a stop_gradient: the stable form would have neither.
  Var stabilised(Var value) {
    const auto lens = [&](const Var& operand) {
      if (is_wrt_[operand] || made_by<StopGradient>(operand) != nullptr) return Var();
      if (!is_set(tangent_[operand])) return as_literal(operand);
      return is_set(stable_form_[operand]) ? stable_form_[operand] : operand;
    };
    const Rewrites& rules = stabilising_rules();
    for (auto rule = rules.begin(); rule != rules.end();) {
      const Var better = rule->root == value.op_name() ? rule->apply(value, lens) : Var();
      rule = is_set(better) ? rules.begin() : rule + 1;
      if (is_set(better)) value = better;
    }
    return value;
  }

  ValueMap<Var> tangent_, stable_form_;
  ValueMap<bool> is_wrt_;
  Kinks kinks_;
};

}  // namespace

Vars push_forward(const Vars& outputs, const Vars& wrt, const Vars& tangents) {
  return Linearisation(wrt, tangents).tangents_of(outputs, nodes_since(wrt, outputs));
}

}  // namespace tenon
