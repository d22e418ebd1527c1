// A step of many batches. One function adds each batch's gradients to running totals, and another applies the rule.
//
// A rule takes a loss and calls `grad` itself. So it is given a stand-in, whose derivative along each weight is a
// placeholder. The placeholders that the rule's updates use tell which gradients to keep, and become their means.
#include <tenon/autodiff.hpp>

#include "graph/traverse.hpp"
#include "learning/trainer/step.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon::train {
namespace {

// A mean as two numbers, each of which adds up over batches.
struct Ratio {
  Var total, count;
};

Var under_casts(Var value) {
  while (made_by<Cast>(value) != nullptr) value = operands_of(value)[0];
  return value;
}

bool is_sum(const Var& value) {
  const auto* reduction = made_by<Reduce>(under_casts(value));
  return reduction != nullptr && reduction->combine == Combine::sum;
}

// A result is a mean over examples, unless it divides by a count of its own, such as that of the labels that are not
// ignored.
Ratio as_ratio(const Var& result, const Vars& inputs, const Vars& weights) {
  if (is_function(*node_of(result)->op, Fn::divide)) {
    const Var total = operands_of(result)[0], count = operands_of(result)[1];
    if (is_sum(total) && is_sum(count) && dependents({count}, inputs)[count] && !dependents({count}, weights)[count])
      return {total, count};
  }
  const Var mean = as_float(result), examples = cast(inputs[0].dim(0), mean.dtype());
  return {mean * examples, examples};
}

// The loss as a rule sees it.
struct StandIn {
  Var value;
  // Each gradient is this times its weight, so only a second derivative of the loss leaves it in the rule's updates.
  Var curvature = placeholder({f32, {}});
  Vars gradients = {};
  Var loss = {};

  StandIn(DType dtype, const Vars& weights) : value(placeholder({dtype, {}}, "loss")) {
    for (const Var& weight : weights) gradients.push_back(cast(curvature, weight.dtype()) * weight);
    const std::size_t count = weights.size();
    const auto slope = [&](const Vars& x, const Var&, const Vars& tangents) {
      Var along;
      for (std::size_t i = 0; i < count; ++i) along = sum_of(along, as_dtype(sum(x[count + i] * tangents[i]), dtype));
      return or_zeros(along, {dtype, {}});
    };
    loss = custom_rop([](const Vars& x) { return x.back(); }, slope, joined(joined(weights, gradients), {value}));
  }
};

Vars values_of(const Updates& updates) {
  Vars values;
  for (const Update& update : updates) values.push_back(update.value);
  return values;
}

class ManyBatches final : public Step {
 public:
  ManyBatches(const Forward& forward, const Var& clock, Learn learn, const TrainerOptions& options);

  std::vector<double> take(std::int64_t step, std::int64_t parts, Fetch fetch) const override;
  Vars state() const override { return state_; }
  Function function() const override { return adding_; }
  Tensors arguments(std::int64_t, const Tensors& batch) const override { return with_flag(batch, true); }

 private:
  static Tensors with_flag(const Tensors& batch, bool is_first) {
    return joined(batch, {Tensor::scalar<bool>(is_first)});
  }

  Function adding_;    // Gives the total and the count of each result.
  Function applying_;  // Takes the step's number, its loss and that loss's count.
  Vars state_;
  Vars changed_by_batches_;
};

ManyBatches::ManyBatches(const Forward& forward, const Var& clock, Learn learn, const TrainerOptions& options) {
  Vars weights = variables_in({forward.results[0]});
  std::erase_if(weights, [](const Var& variable) { return !is_float(variable.dtype()); });
  const StandIn stand_in(as_float(forward.results[0]).dtype(), weights);
  Updates learning = learn(stand_in.loss, {});
  const Vars next_values = substitute(values_of(learning), {stand_in.loss}, {stand_in.value});

  ValueMap<bool> is_used;
  for (const NodePtr& node : topological_order(next_values)) is_used[*node] = true;
  const Var count = placeholder({f64, {}}, "count");
  Vars learnt, totals, used_gradients, mean_gradients;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!is_used[stand_in.gradients[i]]) continue;
    const Var& weight = learnt.emplace_back(weights[i]);
    totals.push_back(shared(Tensor::zeros(extents_of(weight.shape()), weight.dtype()), "total." + weight.name()));
    used_gradients.push_back(stand_in.gradients[i]);
    mean_gradients.push_back(totals.back() / cast(count, weight.dtype()));
  }
  const Var mean_loss = placeholder({f64, {}}, "loss");
  const Vars applied = substitute(next_values, joined(used_gradients, {stand_in.value}),
                                  joined(mean_gradients, {cast(mean_loss, stand_in.value.dtype())}));
  ValueMap<bool> needs_batch = dependents(applied, joined(forward.inputs, {stand_in.curvature}));
  for (std::size_t i = 0; i < learning.size(); ++i) {
    if (needs_batch[applied[i]])
      fail<GraphError>(
          "with `accumulate`, a rule may use only the loss and its gradients, but the update of {} uses a second "
          "derivative or a value from inside the objective",
          describe(learning[i].target));
    learning[i].value = applied[i];
  }
  CompileOptions compiling = options.compile;
  compiling.updates = combine({learning, options.compile.updates});
  applying_ = compile({clock, mean_loss, count}, {}, compiling);

  Forward in_parts{forward.inputs, {}, forward.updates};
  for (const Var& result : forward.results) {
    const Ratio ratio = as_ratio(result, forward.inputs, learnt);
    in_parts.results.insert(in_parts.results.end(), {ratio.total, ratio.count});
  }
  const Forward whole = over_shares(in_parts, options.ranks);
  const Vars gradients = grad(whole.results[0], learnt, Disconnected::zero);
  const Var is_first = placeholder({boolean, {}}, "is_first");
  compiling.updates = whole.updates;
  for (std::size_t i = 0; i < totals.size(); ++i)
    compiling.updates.push_back({totals[i], where(is_first, 0, totals[i]) + gradients[i]});
  adding_ = compile(joined(whole.inputs, {is_first}), whole.results, compiling);

  ValueMap<bool> is_total;
  is_total.fill(totals, true);
  state_ = joined(adding_.state(), applying_.state());
  std::erase_if(state_, [&](const Var& variable) { return is_total[variable]; });
  for (const Update& update : whole.updates) changed_by_batches_.push_back(update.target);
  for (const Var& variable : adding_.state())
    if (variable_of(variable).generator) changed_by_batches_.push_back(variable);
}

std::vector<double> ManyBatches::take(std::int64_t step, std::int64_t parts, Fetch fetch) const {
  const Tensors before = snapshot_of(changed_by_batches_);
  try {
    std::vector<double> sums, means;
    for (std::int64_t part = 0; part < parts; ++part) {
      const std::vector<double> numbers = numbers_in(adding_(with_flag(fetch(part), part == 0)));
      sums.resize(numbers.size());
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += numbers[i];
    }
    for (std::size_t i = 0; i < sums.size(); i += 2) means.push_back(sums[i] / sums[i + 1]);
    applying_(step, means[0], sums[1]);
    return means;
  } catch (...) {
    set_together(changed_by_batches_, before);
    throw;
  }
}

}  // namespace

std::unique_ptr<Step> step_of_many_batches(const Forward& forward, const Var& clock, Learn learn,
                                           const TrainerOptions& options) {
  return std::make_unique<ManyBatches>(forward, clock, learn, options);
}

}  // namespace tenon::train
