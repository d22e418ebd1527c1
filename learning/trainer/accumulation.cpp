// A step of many batches. One function adds each batch's gradients to running totals, and another applies the rule.
#include <tenon/autodiff.hpp>

#include "graph/traverse.hpp"
#include "learning/trainer/step.hpp"
#include "learning/trainer/traced_rule.hpp"
#include "ops/distributed/collectives.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon::train {
namespace {

// A mean as two numbers, each of which adds up over batches.
struct Ratio {
  Var total, count;
};

Var under_casts_and_views(Var value) {
  while (made_by<Cast>(value) != nullptr || node_of(value)->op->traits().view) value = operands_of(value)[0];
  return value;
}

bool is_sum(const Var& value) {
  const auto* reduction = made_by<Reduce>(under_casts_and_views(value));
  return reduction != nullptr && reduction->combine == Combine::sum;
}

// A result is a mean over examples, unless it divides by a count of its own, such as that of the labels that are not
// ignored.
Ratio as_ratio(const Var& result, const Vars& inputs, const Vars& weights) {
  if (const Var quotient = under_casts_and_views(result); is_function(*node_of(quotient)->op, Fn::divide)) {
    const Var total = operands_of(quotient)[0], count = operands_of(quotient)[1];
    if (is_sum(total) && is_sum(count) && dependents({count}, inputs)[count] && !dependents({count}, weights)[count])
      return {reshaped(total, {}), reshaped(count, {})};
  }
  const Var mean = as_float(result), examples = cast(inputs[0].dim(0), mean.dtype());
  return {mean * examples, examples};
}

// With a total and a count in place of each result.
Forward in_ratios(const Forward& forward, const Vars& weights) {
  Vars results;
  for (const Var& result : forward.results) {
    const auto [total, count] = as_ratio(result, forward.inputs, weights);
    results.insert(results.end(), {total, count});
  }
  return {forward.inputs, results, forward.updates};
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
  const TracedRule rule(forward, learn);
  const Forward whole = over_shares(in_ratios(forward, rule.weights()), options.ranks);
  const Var is_first = placeholder({boolean, {}}, "is_first");
  const Var loss = placeholder({f64, {}}, "loss"), count = placeholder({f64, {}}, "count");

  CompileOptions compiling = options.compile;
  compiling.updates = whole.updates;
  ValueMap<bool> is_total;
  Vars mean_gradients;
  for (const Var& gradient : grad(whole.results[0], rule.weights(), Disconnected::zero)) {
    const Var total = shared(Tensor::zeros(extents_of(gradient.shape()), gradient.dtype()), "gradient.total");
    is_total[total] = true;
    // The ranks need add theirs up only once a step.
    const auto* exchange = made_by<Collective>(gradient);
    const bool is_own = exchange != nullptr && exchange->is_total;
    compiling.updates.push_back({total, where(is_first, 0, total) + (is_own ? operands_of(gradient)[0] : gradient)});
    mean_gradients.push_back((is_own ? total_over(total, options.ranks) : total) / cast(count, total.dtype()));
  }
  adding_ = compile(joined(whole.inputs, {is_first}), whole.results, compiling);
  compiling.updates = combine({rule.applied_to(loss, mean_gradients), options.compile.updates});
  applying_ = compile({clock, loss, count}, {}, compiling);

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
