// A Trainer's steps and evaluations.
#include <cmath>

#include "learning/train/batches.hpp"
#include "learning/trainer/agreement.hpp"
#include "learning/trainer/run.hpp"
#include "learning/trainer/shadows.hpp"

namespace tenon::train {

Trainer::Run& Trainer::run() const {
  if (!run_) fail<GraphError>("the Trainer is empty: it was moved from");
  return *run_;
}

History Trainer::history() const { return run().ledger.history(); }
Function Trainer::function() const { return run().step->function(); }
bool Trainer::is_finished() const { return run().is_finished(); }
void Trainer::request_stop() const { run().is_stop_requested = true; }

std::optional<std::int64_t> Trainer::best_epoch() const {
  const std::optional<EarlyStopping>& early_stopping = run().early_stopping;
  return early_stopping ? early_stopping->best_epoch() : std::nullopt;
}

Tensors Trainer::arguments() const {
  return run().step->arguments(run().ledger.steps(), run().batches.at(run().next_batches().first));
}

// ---- Steps ----

Metrics Trainer::step() {
  const TrapsOff traps_off;
  if (run().is_validation_due()) run().end_epoch();
  Metrics metrics = run().take_step();
  if (run().ledger.is_between_epochs()) run().end_epoch();
  return metrics;
}

TrainingRun::Span TrainingRun::next_batches() const {
  const std::int64_t epoch = ledger.steps() / steps_per_epoch;
  const std::int64_t within = ledger.steps() % steps_per_epoch * options.accumulate;
  return {epoch * batches.per_epoch() + within, std::min(options.accumulate, batches.per_epoch() - within)};
}

std::int64_t TrainingRun::examples_in(Span span) const {
  std::int64_t examples = 0;
  for (std::int64_t part = 0; part < span.count; ++part) examples += batches.size_at(span.first + part);
  return examples;
}

Tensors TrainingRun::fetch(const Batches& examples, std::int64_t number) {
  is_fetching = true;
  Tensors batch = examples.at(number);
  is_fetching = false;
  return batch;
}

Metrics TrainingRun::take_step() {
  std::vector<double> values;
  or_end_all(options.ranks, [&] {
    if (!ranks_are_alike) follow_leader();
    open_log();
    const Span span = next_batches();
    values =
        step->take(ledger.steps(), span.count, [&](std::int64_t part) { return fetch(batches, span.first + part); });
    ledger.add_step(values, examples_in(span));
    if (log) log->add_step(ledger, values);
  });
  // Every rank has the same loss, so all of them throw, and can go on together from a checkpoint.
  if (!std::isfinite(values[0]))
    fail<NumericError>(
        "Trainer: the loss of step {} is {}; try a lower learning rate, or check_finite to find the op{}",
        ledger.steps(), values[0],
        pooling->loss_has_own_count() ? ". It is also NaN if all of a step's labels are ignored" : "");
  return ledger.named(values);
}

// As it is when the validation data could not be loaded at the first try.
bool TrainingRun::is_validation_due() const {
  return validation_batches && ledger.epochs() > 0 && ledger.is_between_epochs() &&
         ledger.history().validation.back().empty();
}

void TrainingRun::end_epoch() {
  or_end_all(options.ranks, [&] {
    open_log();
    if (validation_batches) ledger.add_validation(means_over(*validation_batches, validation));
    if (early_stopping && early_stopping->add(ledger.history().validation.back()))
      copy_values(best, averages.empty() ? weights : averages);
    if (log) log->add_epoch(ledger);
  });
}

void TrainingRun::open_log() {
  if (log || options.log.empty() || !is_leader()) return;
  const std::int64_t ended_epochs = ledger.epochs() - (is_validation_due() ? 1 : 0);
  log.emplace(options.log, ledger.names(), validation_batches.has_value(), ledger.steps(), ended_epochs);
}

// ---- Evaluation ----

Metrics Trainer::evaluate(const Tensors& data) const {
  count_examples(data, "the data to evaluate");
  return run().evaluate(Batches(data, run().in_order()));
}

Metrics Trainer::evaluate_on(const datasets::Dataset& data) const {
  return run().evaluate(Batches(data, run().in_order()));
}

Metrics TrainingRun::evaluate(const Batches& examples) {
  const TrapsOff traps_off;
  require_like_inputs(examples.inputs(), "the data to evaluate");
  return means_over(examples, ledger.steps() > 0 ? evaluation_of_averages : evaluation);
}

Metrics TrainingRun::means_over(const Batches& examples, const Function& function) {
  std::vector<double> sums;
  for (std::int64_t batch = 0; batch < examples.per_epoch(); ++batch) add_to(sums, function(fetch(examples, batch)));
  return ledger.named(pooling->results(sums));
}

}  // namespace tenon::train
