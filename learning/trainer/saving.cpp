// A Trainer's checkpoints, and handing rank 0's state to the other ranks.
#include "learning/train/checkpoint.hpp"
#include "learning/trainer/agreement.hpp"
#include "learning/trainer/run.hpp"
#include "ops/build.hpp"

namespace tenon::train {
namespace {

using Settings = std::map<std::string, std::string>;

// A line for each setting that differs, or that only one side has.
std::string changes_between(Settings saved, Settings present) {
  std::erase_if(saved, [](const auto& entry) { return entry.first.starts_with("tenon."); });
  for (const auto& [name, value] : saved) present.emplace(name, "not set");
  std::string changes;
  for (const auto& [name, value] : present)
    if (const std::string& old = saved.emplace(name, "not saved").first->second; old != value)
      changes += fmt::format("\n  changed    {} was {}, but is {}", name, old, value);
  return changes;
}

// Each once, in an order that all ranks agree on.
Vars oldest_first(Vars variables) {
  const auto seniority = [](const Var& variable) { return variable_of(variable).seniority; };
  std::ranges::sort(variables, {}, seniority);
  variables.erase(std::ranges::unique(variables, {}, seniority).begin(), variables.end());
  return variables;
}

}  // namespace

void Trainer::save(const std::filesystem::path& path) const {
  if (run().log) run().log->flush();  // A run that resumes from here must find all its steps there.
  run().save(path);
}

void Trainer::load(const std::filesystem::path& path) { run().load(path); }

Vars TrainingRun::state() const { return joined(joined(step->state(), evaluation.state()), best); }

// What gives a checkpoint's position and history their meaning. Options that are not in use are left out.
std::map<std::string, std::string> TrainingRun::settings() const {
  std::map<std::string, std::string> all = batches.settings();
  std::string& metrics = all["metrics"];
  for (const std::string& name : ledger.names()) metrics += (metrics.empty() ? "" : ", ") + name;
  if (options.accumulate > 1) all["accumulate"] = std::to_string(options.accumulate);
  if (early_stopping) all["early_stopping"] = early_stopping->criterion();
  return all;
}

void TrainingRun::save(const std::filesystem::path& path) const {
  if (!is_leader()) return;
  // The others are the user's own records and masks, which may hold anything.
  const auto may_be_weight = [this](const Var& variable) {
    return variable_of(variable).is_weight || learnt.contains(&variable_of(variable));
  };
  const auto is_left_out = [this](const Var& variable) {
    return !options.save_frozen && variable_of(variable).is_frozen && !learnt.contains(&variable_of(variable));
  };
  write_checkpoint(path, state(), {ledger.saved(), settings()}, may_be_weight, is_left_out);
}

void TrainingRun::load(const std::filesystem::path& path) {
  read_on_leader(options.ranks, [&] { load_here(path); });
  or_end_all(options.ranks, [&] { follow_leader(); });
  if (early_stopping) early_stopping->replay(ledger.history().validation);
  log.reset();
}

void TrainingRun::load_here(const std::filesystem::path& path) {
  OpenCheckpoint checkpoint(path, state());
  Archive& archive = checkpoint.extras;
  const std::string faults = changes_between(archive.metadata, settings());

  // Under other settings the history's shapes differ too, which would only be noise.
  nn::NamedTypes wanted = ledger.types_for(archive.tensors);
  if (!faults.empty()) {
    for (const auto& [name, type] : wanted) archive.tensors.erase(name);
    wanted.clear();
  }
  checkpoint.require_fit(wanted, faults);

  Ledger restored = ledger.restored(archive.tensors);
  checkpoint.load();
  ledger = std::move(restored);
}

void TrainingRun::follow_leader() {
  const distributed::Group& ranks = options.ranks;
  if (ranks.size() > 1) {
    std::map<std::string, std::string> own = settings();
    own["epochs"] = std::to_string(options.epochs);
    if (validation_batches) own["validation examples"] = validation_batches->settings().at("examples");
    if (options.average) own["average"] = fmt::format("{}", *options.average);
    if (options.early_stopping) own["patience"] = std::to_string(options.early_stopping->patience);
    require_same_settings(ranks, own);
    for (const Var& variable : oldest_first(state())) {
      const Tensor value = ranks.broadcast(variable.value());
      if (!is_leader()) variable.set_value(value);
    }

    const auto steps = ranks.broadcast(Tensor::scalar<std::int64_t>(ledger.steps())).item<std::int64_t>();
    NamedTensors history = ledger.saved();
    for (const auto& [name, type] : ledger.types_after(steps))
      history[name] = ranks.broadcast(is_leader() ? history[name] : Tensor::zeros(extents_of(type.shape), type.dtype));
    ledger = ledger.restored(history);
  }
  ranks_are_alike = true;
}

}  // namespace tenon::train
