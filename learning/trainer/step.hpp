// The compiled work of one training step.
#pragma once

#include <tenon/trainer.hpp>

#include "core/function_ref.hpp"

namespace tenon::train {

// What the objective gives in training.
struct Forward {
  Vars inputs;
  Vars results;     // The loss, and then the metrics.
  Updates updates;  // Those that layers ask for.
};

// Builds the step's updates from its loss. `beside` are those of the layers' that the same call will make.
using Learn = FunctionRef<Updates(const Var& loss, const Updates& beside)>;

class Step {
 public:
  // Gives a step's batch by its number within the step.
  using Fetch = FunctionRef<Tensors(std::int64_t part)>;

  Step() = default;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  // Gives the loss and the metrics. If it throws, no variable in `state` has changed.
  virtual std::vector<double> take(std::int64_t step, std::int64_t parts, Fetch fetch) const = 0;
  // What a checkpoint must hold.
  virtual Vars state() const = 0;
  // The function that takes a batch, and its arguments for a step's first.
  virtual Function function() const = 0;
  virtual Tensors arguments(std::int64_t step, const Tensors& batch) const = 0;
};

// `clock` is the input that `learn` takes the step's number from.
std::unique_ptr<Step> step_of_one_batch(const Forward& forward, const Var& clock, Learn learn,
                                        const TrainerOptions& options);
std::unique_ptr<Step> step_of_many_batches(const Forward& forward, const Var& clock, Learn learn,
                                           const TrainerOptions& options);

// The same values on every rank, from its share of the batch.
Forward over_shares(const Forward& forward, const distributed::Group& ranks);
// The shared variables that the values are made from.
Vars variables_in(const Vars& values);

}  // namespace tenon::train
