#include "learning/trainer/traced_rule.hpp"

#include <tenon/autodiff.hpp>

#include "graph/traverse.hpp"
#include "ops/build.hpp"

namespace tenon::train {
namespace {

// It equals `value`, and has these gradients.
Var stand_in_for(const Var& value, const Vars& weights, const Vars& gradients) {
  const auto slope = [count = weights.size()](const Vars& x, const Var& y, const Vars& tangents) {
    Var along;
    for (std::size_t i = 0; i < count; ++i) along = sum_of(along, as_dtype(sum(x[count + i] * tangents[i]), y.dtype()));
    return or_zeros(along, type_of(y));
  };
  return custom_rop([](const Vars& x) { return x.back(); }, slope, joined(joined(weights, gradients), {value}));
}

}  // namespace

TracedRule::TracedRule(const Forward& forward, Learn learn)
    : loss_(placeholder({as_float(forward.results[0]).dtype(), {}}, "loss")) {
  Vars candidates = variables_in({forward.results[0]});
  std::erase_if(candidates, [](const Var& variable) { return !is_float(variable.dtype()); });
  // Once the marks are replaced, only a second derivative of the loss leaves this in the updates.
  const Var curvature = placeholder({f32, {}});
  Vars marks;
  for (const Var& weight : candidates) marks.push_back(cast(curvature, weight.dtype()) * weight);

  const Var stand_in = stand_in_for(loss_, candidates, marks);
  for (const Update& update : learn(stand_in, {})) {
    targets_.push_back(update.target);
    next_values_.push_back(update.value);
  }
  const Vars placeholders = placeholders_for(marks);
  next_values_ = substitute(next_values_, joined(marks, {stand_in}), joined(placeholders, {loss_}));

  ValueMap<bool> needs_more = dependents(next_values_, joined(forward.inputs, {curvature}));
  for (std::size_t i = 0; i < targets_.size(); ++i)
    if (needs_more[next_values_[i]])
      fail<GraphError>(
          "with `accumulate`, a rule may use only the loss and its gradients, but the update of {} uses a second "
          "derivative or a value from inside the objective",
          describe(targets_[i]));

  ValueMap<bool> is_used;
  for (const NodePtr& node : topological_order(next_values_)) is_used[*node] = true;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (!is_used[placeholders[i]]) continue;
    weights_.push_back(candidates[i]);
    gradients_.push_back(placeholders[i]);
  }
}

Updates TracedRule::applied_to(const Var& loss, const Vars& gradients) const {
  const Vars values =
      substitute(next_values_, joined(gradients_, {loss_}), joined(gradients, {as_dtype(loss, loss_.dtype())}));
  Updates updates;
  for (std::size_t i = 0; i < targets_.size(); ++i) updates.push_back({targets_[i], values[i]});
  return updates;
}

}  // namespace tenon::train
