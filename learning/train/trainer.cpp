// The training loop. It compiles the step, feeds it batches, and keeps the history, the progress bar and checkpoints.
#include <cmath>
#include <iostream>
#include <set>

#include "learning/train/batches.hpp"
#include "learning/train/checkpoint.hpp"
#include "learning/train/ledger.hpp"
#include "learning/train/progress.hpp"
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

std::vector<double> numbers_in(const Tensors& results) {
  std::vector<double> numbers;
  for (const Tensor& result : results) numbers.push_back(result.item<double>());
  return numbers;
}

void require_examples_for(const Vars& inputs, const Tensors& data, std::string_view what) {
  count_examples(data, what);
  if (data.size() != inputs.size())
    fail<ShapeError>("{} has {} tensors, but the training data has {}", what, data.size(), inputs.size());
  const Vars given = inputs_for(data, "batch");
  for (std::size_t i = 0; i < data.size(); ++i)
    require_type(given[i], type_of(inputs[i]), fmt::format("tensor {} of {}", i, what));
}

}  // namespace

struct Trainer::Run {
  TrainerOptions options;
  std::int64_t examples;
  Batches batches;
  Vars inputs;
  Function training, evaluation;
  Ledger ledger;
  std::set<const Variable*> learnt = {};  // What the rule and the layers update.

  Vars state() const { return joined(training.state(), evaluation.state()); }

  // The others are the user's own records and masks, which may hold anything.
  bool may_be_weight(const Var& variable) const {
    return variable_of(variable).is_weight || learnt.contains(&variable_of(variable));
  }

  // What gives a checkpoint's position and history their meaning.
  std::map<std::string, std::string> settings() const {
    std::string metrics;
    for (const std::string& name : ledger.names()) metrics += (metrics.empty() ? "" : ", ") + name;
    return {{"examples", std::to_string(examples)},
            {"batch_size", std::to_string(options.batch_size)},
            {"shuffle", options.shuffle ? "true" : "false"},
            {"seed", std::to_string(options.seed)},
            {"metrics", metrics}};
  }

  std::int64_t next_batch_size() const {
    return std::min(options.batch_size, examples - ledger.steps() % batches.per_epoch() * options.batch_size);
  }
};

Trainer::Trainer(const Objective& objective, const UpdateRule& rule, const Tensors& data, TrainerOptions options,
                 Location where) {
  const Site site("Trainer", where);
  const Batches batches(data, {.size = options.batch_size, .shuffle = options.shuffle, .seed = options.seed});
  if (const auto most = std::numeric_limits<std::int64_t>::max() / batches.per_epoch();
      options.epochs < 0 || options.epochs > most)
    fail<Error>("the number of epochs must be from 0 to {}, but is {}", most, options.epochs);
  const Vars inputs = inputs_for(data, "batch");
  if (!options.validation.empty()) require_examples_for(inputs, options.validation, "the validation data");

  const nn::Mode mode = nn::Mode::training(Rng(options.seed ^ mode_seed_mask, "trainer.rng"));
  const Vars trained = call_back(objective, inputs, mode);
  const Vars evaluated = call_back(objective, inputs, nn::Mode::evaluation());
  const std::vector<std::string> names = metric_names(trained);
  if (metric_names(evaluated) != names) fail<GraphError>("the objective must return the same metrics in both modes");

  const Clock clock{input("step", i64, {}), options.epochs * batches.per_epoch()};
  CompileOptions for_training = options.compile, for_evaluation = options.compile;
  const Updates learning = combine({call_back(rule, trained[0], clock), mode.updates()});
  for_training.updates = combine({learning, options.compile.updates});
  for_evaluation.updates.clear();
  run_ = std::make_shared<Run>(Run{std::move(options), data[0].shape()[0], batches, inputs,
                                   compile(joined(inputs, {clock.step}), trained, for_training),
                                   compile(inputs, evaluated, for_evaluation), Ledger(names, batches.per_epoch())});
  for (const Update& update : learning) run_->learnt.insert(&variable_of(update.target));
}

Trainer::Run& Trainer::run() const {
  if (!run_) fail<GraphError>("the Trainer is empty: it was moved from");
  return *run_;
}

History Trainer::history() const { return run().ledger.history(); }
Function Trainer::function() const { return run().training; }

Tensors Trainer::arguments() const {
  const std::int64_t step = run().ledger.steps();
  return joined(run().batches.at(step), {Tensor::scalar<std::int64_t>(step)});
}

Metrics Trainer::step() {
  const TrapsOff traps_off;
  Ledger& ledger = run().ledger;
  const std::vector<double> values = numbers_in(run().training(arguments()));
  ledger.add_step(values, run().next_batch_size());
  if (!std::isfinite(values[0]))
    fail<NumericError>("Trainer: the loss of step {} is {}; try a lower learning rate, or check_finite to find the op",
                       ledger.steps(), values[0]);
  if (const Tensors& validation = run().options.validation; ledger.is_between_epochs() && !validation.empty())
    ledger.add_validation(evaluate(validation));
  return ledger.named(values);
}

Metrics Trainer::evaluate(const Tensors& data) const {
  const TrapsOff traps_off;
  require_examples_for(run().inputs, data, "the data to evaluate");
  Tally tally(run().ledger.names().size());
  for (const Tensors& batch : Batches(data, {.size = run().options.batch_size, .shuffle = false}))
    tally.add(numbers_in(run().evaluation(batch)), batch[0].shape()[0]);
  return run().ledger.named(tally.means());
}

History Trainer::fit(const std::function<bool(const History&)>& keep_going) {
  const TrapsOff traps_off;
  const std::ios_base::Init streams;  // In a global's constructor, std::cout may not have been made yet.
  const TrainerOptions& options = run().options;
  const Ledger& ledger = run().ledger;
  const std::int64_t per_epoch = run().batches.per_epoch();
  if (!options.checkpoint.empty() && ledger.steps() == 0) {
    // Saving now finds a path that cannot be written before any work is at stake.
    std::error_code unreadable;
    exists(options.checkpoint, unreadable) ? load(options.checkpoint) : save(options.checkpoint);
    if (ledger.steps() > 0 && !options.quiet)
      std::cout << fmt::format("resumed from {} after {} of {} steps\n", options.checkpoint.string(), ledger.steps(),
                               options.epochs * per_epoch);
  }

  Progress progress(ledger.names(), options.epochs, per_epoch, ledger.steps());
  while (ledger.steps() < options.epochs * per_epoch) {
    progress.count_step(run().next_batch_size());
    step();
    if (!ledger.is_between_epochs()) {
      if (!options.quiet && progress.is_bar_due()) progress.show_bar(ledger.epoch_so_far());
      continue;
    }
    if (!options.checkpoint.empty()) save(options.checkpoint);
    if (!options.quiet) progress.show_epoch(ledger.history().training.back(), ledger.history().validation.back());
    if (!keep_going) continue;
    const bool goes_on = [&] {
      const CallersFloatMode float_mode;
      return keep_going(ledger.history());
    }();
    // Again, since it may have changed a variable, such as the learning rate.
    if (!options.checkpoint.empty()) save(options.checkpoint);
    if (!goes_on) break;
  }
  return history();
}

void Trainer::save(const std::filesystem::path& path) const {
  write_checkpoint(path, run().state(), {run().ledger.saved(), run().settings()},
                   [this](const Var& variable) { return run().may_be_weight(variable); });
}

void Trainer::load(const std::filesystem::path& path) {
  OpenCheckpoint checkpoint(path, run().state());
  Archive& archive = checkpoint.extras;
  std::string faults;
  for (const auto& [name, value] : run().settings())
    if (const std::string& saved = archive.metadata[name]; saved != value)
      faults += fmt::format("\n  changed    {} was {}, but is {}", name, saved.empty() ? "not saved" : saved, value);

  // Under other settings the history's shapes differ too, which would only be noise.
  nn::NamedTypes wanted = run().ledger.types_for(archive.tensors);
  if (!faults.empty()) {
    for (const auto& [name, type] : wanted) archive.tensors.erase(name);
    wanted.clear();
  }
  checkpoint.require_fit(wanted, faults);

  Ledger restored = run().ledger.restored(archive.tensors);
  checkpoint.load();
  run().ledger = std::move(restored);
}

}  // namespace tenon::train
