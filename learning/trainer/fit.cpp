// The training loop, with its progress bar, its checkpoints and the ways in which it ends.
#include <iostream>

#include "learning/trainer/agreement.hpp"
#include "learning/trainer/progress.hpp"
#include "learning/trainer/run.hpp"
#include "learning/trainer/shadows.hpp"
#include "learning/trainer/signal_watch.hpp"

namespace tenon::train {

History Trainer::fit(const std::function<bool(const History&)>& keep_going) {
  const TrapsOff traps_off;
  const std::ios_base::Init streams;  // In a global's constructor, std::cout may not have been made yet.
  try {
    run().is_fetching = false;
    run().fit(keep_going);
  } catch (const NumericError&) {
    if (run().is_fetching) run().try_to_save_progress();
    throw;
  } catch (...) {
    // A file that cannot be read has spoilt nothing, so the work up to it is worth keeping. It may be another rank's.
    if (run().is_fetching || (run().options.ranks.size() > 1 && run().ledger.steps() > 0)) run().try_to_save_progress();
    throw;
  }
  if (run().is_finished()) run().leave_final_weights();
  return history();
}

void TrainingRun::fit(const std::function<bool(const History&)>& keep_going) {
  const SignalWatch signals(options.stop_signals);
  const Vote any_rank(options.ranks);
  if (ledger.steps() == 0 && any_rank(is_leader() && !options.checkpoint.empty())) resume();
  if (is_validation_due()) {
    end_epoch();
    save_progress();
  }

  const bool shows = !options.quiet && is_leader();
  Progress progress(ledger.names(), options.epochs, steps_per_epoch, ledger.steps(), options.ranks.size() > 1);
  while (!is_finished()) {
    if (any_rank(is_stop_requested.exchange(false) || signals.has_noticed())) {
      save_progress();
      progress.clear_bar();
      return say({fmt::format("stopped on request after {} of {} steps", ledger.steps(), total_steps())});
    }
    progress.count_step(examples_in(next_batches()));
    take_step();
    if (!ledger.is_between_epochs()) {
      if (shows && progress.is_bar_due()) progress.show_bar(ledger.epoch_so_far());
      continue;
    }
    end_epoch();
    save_progress();
    if (shows) progress.show_epoch(ledger.history().training.back(), ledger.history().validation.back());
    if (!keep_going) continue;
    bool goes_on = true;
    or_end_all(options.ranks, [&] {
      const CallersFloatMode float_mode;
      goes_on = keep_going(ledger.history());
    });
    // Again, since it may have changed a variable, such as the learning rate.
    save_progress();
    if (any_rank(!goes_on)) return;
  }
}

void TrainingRun::resume() {
  std::error_code unreadable;
  if (Vote(options.ranks)(is_leader() && exists(options.checkpoint, unreadable))) {
    load(options.checkpoint);
  } else {
    // Saving now finds a path that cannot be written before any work is at stake.
    save_progress();
  }
  if (ledger.steps() > 0)
    say({"resumed from", options.checkpoint.string(),
         fmt::format("after {} of {} steps", ledger.steps(), total_steps())});
}

void TrainingRun::say(const std::vector<std::string>& parts) const {
  if (!options.quiet && is_leader()) Progress::say(parts);
}

void TrainingRun::save_progress() {
  or_end_all(options.ranks, [&] {
    if (log) log->flush();
    if (!options.checkpoint.empty()) save(options.checkpoint);
  });
}

void TrainingRun::try_to_save_progress() {
  try {
    save_progress();
  } catch (const Error& error) {
    std::cerr << "Trainer: the steps since the last checkpoint could not be saved: " << error.what() << '\n';
  }
}

void TrainingRun::leave_final_weights() const {
  if (const auto best_epoch = early_stopping ? early_stopping->best_epoch() : std::nullopt) {
    copy_values(weights, best);
    copy_values(averages, best);
    say({fmt::format("kept the weights of epoch {}, the best of {}", *best_epoch + 1, ledger.epochs())});
  } else if (!averages.empty() && ledger.steps() > 0) {
    copy_values(weights, averages);
  }
}

}  // namespace tenon::train
