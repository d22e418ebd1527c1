// Checks a Trainer's options, and compiles its functions.
#include <unordered_map>

#include "graph/traverse.hpp"
#include "learning/train/batches.hpp"
#include "learning/trainer/agreement.hpp"
#include "learning/trainer/run.hpp"
#include "learning/trainer/shadows.hpp"
#include "learning/trainer/signal_watch.hpp"
#include "ops/build.hpp"
#include "ops/tracing.hpp"

namespace tenon::train {
namespace {

// Keeps a Mode's draws apart from those of a Store with the same seed.
constexpr std::uint64_t mode_seed_mask = 0x9E3779B97F4A7C15;

std::vector<std::string> metric_names(const Vars& outputs) {
  if (outputs.empty()) fail<GraphError>("the objective returned no loss");
  std::vector<std::string> names;
  for (const Var& output : outputs) {
    const std::string name = names.empty() ? "loss" : output.name();
    if (name.empty()) fail<GraphError>("metric {} has no name; give it one with `named`", names.size());
    if (std::ranges::count(names, name) > 0) fail<GraphError>("two of the objective's results are called \"{}\"", name);
    if (output.rank() != 0) fail<ShapeError>("\"{}\" must be a scalar, but is {}", name, str(type_of(output)));
    names.push_back(name);
  }
  return names;
}

std::int64_t checked_steps_per_epoch(const Batches& batches, const TrainerOptions& options) {
  if (options.accumulate < 1) fail<Error>("`accumulate` must be at least 1, but is {}", options.accumulate);
  if (const auto most = std::numeric_limits<std::int64_t>::max() / batches.per_epoch();
      options.epochs < 0 || options.epochs > most)
    fail<Error>("the number of epochs must be from 0 to {}, but is {}", most, options.epochs);
  return (batches.per_epoch() - 1) / options.accumulate + 1;
}

void require_sensible(const TrainerOptions& options) {
  if (options.average && !(*options.average >= 0 && *options.average <= 1))
    fail<Error>("`average` must be in [0, 1], but is {}", *options.average);
  if (options.validation_set && !options.validation.empty())
    fail<Error>("give either `validation` or `validation_set`, and not both");
  if (options.early_stopping && !options.validation_set && options.validation.empty())
    fail<Error>("early stopping needs `validation` or `validation_set`");
  if (options.compile.ranks.size() > 1) fail<Error>("give a Trainer its ranks as `ranks`, and not in `compile`");
  SignalWatch::require_catchable(options.stop_signals);
}

// For a rule that trains nothing. After a LoRA has frozen a store, its `parameters` are none.
void require_nothing_frozen(const Var& loss) {
  for (const Var& variable : variables_in({loss}))
    if (variable_of(variable).is_frozen)
      fail<GraphError>("the rule trains no weight, and {} is frozen; with LoRA, train `adapters().parameters()`",
                       describe(variable));
}

// The values with a shadow in place of each weight.
Vars reading_shadows(const Vars& values, const Vars& weights, const Vars& shadows) {
  std::unordered_map<const Variable*, Var> shadow_of;
  for (std::size_t i = 0; i < weights.size(); ++i) shadow_of[&variable_of(weights[i])] = shadows[i];
  const Vars read = variables_in(values);
  Vars instead;
  for (const Var& variable : read) instead.push_back(shadow_of.emplace(&variable_of(variable), variable).first->second);
  return substitute(values, read, instead);
}

BatchOptions batch_options(const TrainerOptions& options) {
  BatchOptions batching{.size = options.batch_size, .shuffle = options.shuffle, .seed = options.seed};
  batching.workers = options.workers.value_or(batching.workers);
  batching.ranks = options.ranks;
  return batching;
}

}  // namespace

Trainer::Trainer(const Objective& objective, const UpdateRule& rule, const Tensors& data, TrainerOptions options,
                 Location where) {
  const Site site("Trainer", where);
  const distributed::Group ranks = options.ranks;
  or_end_all(ranks, [&] {
    const Batches batches(data, batch_options(options));
    run_ = std::make_shared<Run>(objective, rule, batches, std::move(options));
  });
}

Trainer::Trainer(const Objective& objective, const UpdateRule& rule, const datasets::Dataset& data,
                 TrainerOptions options, Location where) {
  const Site site("Trainer", where);
  const distributed::Group ranks = options.ranks;
  or_end_all(ranks, [&] {
    const Batches batches(data, batch_options(options));
    run_ = std::make_shared<Run>(objective, rule, batches, std::move(options));
  });
}

TrainingRun::TrainingRun(const Objective& objective, const UpdateRule& rule, Batches training_batches,
                         TrainerOptions given)
    : options(std::move(given)),
      batches(std::move(training_batches)),
      inputs(batches.inputs()),
      steps_per_epoch(checked_steps_per_epoch(batches, options)) {
  require_sensible(options);
  if (options.validation_set) {
    validation_batches.emplace(*options.validation_set, in_order(options.ranks));
  } else if (!options.validation.empty()) {
    count_examples(options.validation, "the validation data");
    validation_batches.emplace(options.validation, in_order(options.ranks));
  }
  if (validation_batches) require_like_inputs(validation_batches->inputs(), "the validation data");

  const nn::Mode mode = nn::Mode::training(Rng(options.seed ^ mode_seed_mask, "trainer.rng"));
  const Vars trained = call_back(objective, inputs, mode);
  const Vars evaluated = call_back(objective, inputs, nn::Mode::evaluation());
  const std::vector<std::string> names = metric_names(trained);
  if (metric_names(evaluated) != names) fail<GraphError>("the objective must return the same metrics in both modes");
  ledger = Ledger(names, steps_per_epoch);
  if (options.early_stopping) early_stopping.emplace(*options.early_stopping, names);

  const Forward forward{inputs, trained, mode.updates()};
  const Clock clock{input("step", i64, {}), total_steps()};
  const auto learn = [&](const Var& loss, const Updates& beside) {
    Updates learning = call_back(rule, loss, clock);
    for (const Update& update : combine({learning, forward.updates})) learnt.insert(&variable_of(update.target));
    std::set<const Variable*> unseen = learnt;
    for (const Var& variable : variables_in(joined(trained, evaluated)))
      if (unseen.erase(&variable_of(variable)) > 0) weights.push_back(variable);
    if (learning.empty() || weights.empty()) require_nothing_frozen(trained[0]);
    if (!options.average) return learning;
    averages = shadows_of(weights, "average");
    return combine({learning, averaging(averages, weights, combine({learning, beside}), clock.step, *options.average)});
  };
  step = (options.accumulate > 1 ? step_of_many_batches : step_of_one_batch)(forward, clock.step, learn, options);
  if (early_stopping) best = shadows_of(weights, "best");

  CompileOptions without_updates = options.compile;
  without_updates.updates.clear();
  pooling = std::make_unique<const Pooling>(evaluated, inputs, weights);
  const Vars& summands = pooling->summands();
  validation = evaluation_of_averages = evaluation = compile(inputs, summands, without_updates);
  const Vars measured = averages.empty() ? summands : reading_shadows(summands, weights, averages);
  if (!averages.empty()) validation = evaluation_of_averages = compile(inputs, measured, without_updates);
  if (options.ranks.size() > 1 && validation_batches) {
    const Forward whole = over_shares({inputs, measured, {}}, options.ranks);
    validation = compile(whole.inputs, whole.results, without_updates);
  }
}

BatchOptions TrainingRun::in_order(const distributed::Group& ranks) const {
  BatchOptions batching = batch_options(options);
  batching.shuffle = false;
  batching.ranks = ranks;
  return batching;
}

void TrainingRun::require_like_inputs(const Vars& given, std::string_view what) const {
  if (given.size() != inputs.size())
    fail<ShapeError>("{} has {} tensors, but the training data has {}", what, given.size(), inputs.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    // An extent that varies among the training batches may be anything.
    Type wanted = type_of(inputs[i]);
    for (int axis = 0; axis < std::min(inputs[i].rank(), given[i].rank()); ++axis)
      if (!inputs[i].dim(axis).known()) at(wanted.shape, axis) = given[i].dim(axis);
    require_type(given[i], wanted, fmt::format("tensor {} of {}", i, what));
  }
}

}  // namespace tenon::train
