// What a Trainer is a handle on.
#pragma once

#include <tenon/batches.hpp>

#include <atomic>
#include <set>

#include "graph/variable.hpp"
#include "learning/trainer/early_stopping.hpp"
#include "learning/trainer/pooling.hpp"
#include "learning/trainer/run_log.hpp"
#include "learning/trainer/step.hpp"

namespace tenon::train {

struct TrainingRun {
  TrainingRun(const Objective& objective, const UpdateRule& rule, Batches training_batches, TrainerOptions given);

  TrainerOptions options;
  Batches batches;
  std::optional<Batches> validation_batches;
  Vars inputs;
  std::int64_t steps_per_epoch;

  std::unique_ptr<Step> step;
  std::unique_ptr<const Pooling> pooling;
  Function evaluation;              // Gives the summands of that.
  Function evaluation_of_averages;  // The same function, if there are none.
  Function validation;              // That again, but with each batch shared among the ranks.

  std::set<const Variable*> learnt;  // What the rule and the layers update.
  Vars weights;                      // Those of them that the objective reads.
  Vars averages, best;               // One for each weight, or none.

  Ledger ledger{{}, 1};
  std::optional<EarlyStopping> early_stopping;
  std::optional<RunLog> log;  // Opened by the first step after the start, or after a load.
  std::atomic<bool> is_stop_requested = false;
  bool is_fetching = false;  // It stays set if the data throws.
  bool ranks_are_alike = false;

  bool is_leader() const { return options.ranks.rank() == 0; }
  std::int64_t total_steps() const { return options.epochs * steps_per_epoch; }
  bool is_finished() const {
    return ledger.steps() >= total_steps() || (early_stopping && early_stopping->is_out_of_patience());
  }

  // ---- setup.cpp ----

  // An error unless batches with these inputs can feed the objective. `what` names them: "the validation data".
  void require_like_inputs(const Vars& given, std::string_view what) const;
  BatchOptions in_order(const distributed::Group& ranks = {}) const;

  // ---- trainer.cpp ----

  // The numbers of the batches that the next step takes.
  struct Span {
    std::int64_t first, count;
  };
  Span next_batches() const;
  std::int64_t examples_in(Span span) const;
  Tensors fetch(const Batches& examples, std::int64_t number);
  Metrics take_step();
  bool is_validation_due() const;
  void end_epoch();
  void open_log();
  Metrics means_over(const Batches& examples, const Function& function);
  Metrics evaluate(const Batches& examples);

  // ---- fit.cpp ----

  void fit(const std::function<bool(const History&)>& keep_going);
  void resume();
  void say(const std::vector<std::string>& parts) const;
  void save_progress();
  void try_to_save_progress();
  void leave_final_weights() const;

  // ---- saving.cpp ----

  Vars state() const;
  std::map<std::string, std::string> settings() const;
  void save(const std::filesystem::path& path) const;
  void load(const std::filesystem::path& path);
  void load_here(const std::filesystem::path& path);
  // Gives every rank the leader's variables and history.
  void follow_leader();
};

// The members are in a base, since those of a nested class are exported with its owner's.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"  // GCC warns that the base is less visible.
struct Trainer::Run : TrainingRun {
  using TrainingRun::TrainingRun;
};
#pragma GCC diagnostic pop

}  // namespace tenon::train
