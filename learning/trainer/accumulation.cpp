// A step of many batches. One function adds each batch's gradients to running totals, and another applies the rule.
//
// The loss is a sum of terms, each a total over a count (see pooling.hpp). If it has one term, the gradients of its
// totals are added up, and scaled at the end. Several terms each need their own scale before their gradients are mixed,
// so a third function first goes over the step's batches for the counts alone.
#include <tenon/autodiff.hpp>

#include "graph/traverse.hpp"
#include "learning/trainer/pooling.hpp"
#include "learning/trainer/step.hpp"
#include "learning/trainer/traced_rule.hpp"
#include "ops/distributed/collectives.hpp"

namespace tenon::train {
namespace {

class ManyBatches final : public Step {
 public:
  ManyBatches(const Forward& forward, const TracedRule& rule, const Var& clock, const TrainerOptions& options);

  std::vector<double> take(std::int64_t step, std::int64_t parts, Fetch fetch) const override;
  Vars state() const override { return state_; }
  Function function() const override { return adding_; }
  Tensors arguments(std::int64_t, const Tensors& batch) const override {
    return arguments_for(batch, true, std::vector<double>(pooling_.terms_in_loss(), 1));
  }

 private:
  static Tensors arguments_for(const Tensors& batch, bool is_first, const std::vector<double>& scales) {
    return joined(batch, {Tensor::scalar<bool>(is_first), Tensor::from(scales, {std::ssize(scales)})});
  }
  // A term in which nothing counts has no gradient, as in one batch.
  double scale_of(std::size_t term, double count) const {
    const double divisor = pooling_.divisor(term, count);
    return divisor == 0 ? 0 : 1 / divisor;
  }

  Pooling pooling_;
  std::optional<Function> counting_;  // Gives the count of each of the loss's terms, if it has several.
  Function adding_;                   // Takes a scale for each of those terms, and gives all the summands.
  Function applying_;                 // Takes the step's number, its loss and a scale for the gradients.
  Vars state_;
  Vars changed_by_batches_;
};

ManyBatches::ManyBatches(const Forward& forward, const TracedRule& rule, const Var& clock,
                         const TrainerOptions& options)
    : pooling_(forward.results, forward.inputs, rule.weights()) {
  const Forward whole = over_shares({forward.inputs, pooling_.summands(), forward.updates}, options.ranks);
  const Var is_first = placeholder({boolean, {}}, "is_first");
  const Var scales = placeholder({f64, {pooling_.terms_in_loss()}}, "scales");
  const Var loss = placeholder({f64, {}}, "loss"), scale = placeholder({f64, {}}, "scale");

  Var scaled_loss;
  Vars counts;
  for (std::size_t term = 0; term < pooling_.terms_in_loss(); ++term) {
    scaled_loss = sum_of(scaled_loss, scales[static_cast<std::int64_t>(term)] * whole.results[2 * term]);
    counts.push_back(whole.results[2 * term + 1]);
  }
  CompileOptions compiling = options.compile;
  compiling.updates.clear();
  if (counts.size() > 1) counting_ = compile(whole.inputs, counts, compiling);

  compiling.updates = whole.updates;
  ValueMap<bool> is_total;
  Vars mean_gradients;
  for (const Var& gradient : grad(scaled_loss, rule.weights(), Disconnected::zero)) {
    const Var total = shared(Tensor::zeros(extents_of(gradient.shape()), gradient.dtype()), "gradient.total");
    is_total[total] = true;
    // The ranks need add theirs up only once a step.
    const auto* exchange = made_by<Collective>(gradient);
    const bool is_own = exchange != nullptr && exchange->is_total;
    compiling.updates.push_back({total, where(is_first, 0, total) + (is_own ? operands_of(gradient)[0] : gradient)});
    mean_gradients.push_back((is_own ? total_over(total, options.ranks) : total) * cast(scale, total.dtype()));
  }
  adding_ = compile(joined(whole.inputs, {is_first, scales}), whole.results, compiling);
  compiling.updates = combine({rule.applied_to(loss, mean_gradients), options.compile.updates});
  applying_ = compile({clock, loss, scale}, {}, compiling);

  state_ = joined(adding_.state(), applying_.state());
  std::erase_if(state_, [&](const Var& variable) { return is_total[variable]; });
  for (const Update& update : whole.updates) changed_by_batches_.push_back(update.target);
  for (const Var& variable : adding_.state())
    if (variable_of(variable).generator) changed_by_batches_.push_back(variable);
}

std::vector<double> ManyBatches::take(std::int64_t step, std::int64_t parts, Fetch fetch) const {
  const Tensors before = snapshot_of(changed_by_batches_);
  try {
    std::vector<Tensors> counted;
    std::vector<double> scales{1};
    if (counting_) {
      std::vector<double> counts;
      for (std::int64_t part = 0; part < parts; ++part) add_to(counts, (*counting_)(counted.emplace_back(fetch(part))));
      set_together(changed_by_batches_, before);  // A count may be of random draws, which must now come again.
      scales.clear();
      for (const double count : counts) scales.push_back(scale_of(scales.size(), count));
    }
    std::vector<double> sums;
    for (std::int64_t part = 0; part < parts; ++part) {
      const Tensors batch = counting_ ? std::move(counted[static_cast<std::size_t>(part)]) : fetch(part);
      add_to(sums, adding_(arguments_for(batch, part == 0, scales)));
    }
    std::vector<double> results = pooling_.results(sums);
    applying_(step, results[0], counting_ ? 1.0 : scale_of(0, sums[1]));
    return results;
  } catch (...) {
    set_together(changed_by_batches_, before);
    throw;
  }
}

}  // namespace

std::unique_ptr<Step> step_of_many_batches(const Forward& forward, const Var& clock, Learn learn,
                                           const TrainerOptions& options) {
  return std::make_unique<ManyBatches>(forward, TracedRule(forward, learn), clock, options);
}

}  // namespace tenon::train
