// The training loop.
#pragma once

#include <tenon/datasets.hpp>
#include <tenon/distributed.hpp>
#include <tenon/layers.hpp>
#include <tenon/train.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon::train {

/// Builds the loss of a batch, and then any metrics, which need names. Each is a scalar, and a mean: over the
/// batch, or over a count of its own, such as that of the labels that are not ignored.
using Objective = std::function<Vars(const Vars& batch, const nn::Mode&)>;
/// Builds one step's updates.
using UpdateRule = std::function<Updates(const Var& loss, const Clock&)>;

/// Such means, by name. The loss is "loss".
using Metrics = std::map<std::string, double>;

/// What a run has measured so far.
struct History {
  std::vector<double> losses;  ///< One for each step.
  /// One for each whole epoch. Without validation data, those of `validation` are empty.
  std::vector<Metrics> training, validation;
  std::int64_t steps_per_epoch = 1;
};
/// Plots the training and validation losses as SVG.
void save_loss_curve(const std::filesystem::path&, const History&);

/// When to end a run whose validation has stopped improving.
struct EarlyStoppingOptions {
  ByName _ = {};
  std::int64_t patience = 3;  ///< Ends it after this many epochs in a row that are no better than the best.
  std::string metric = "loss";
  std::optional<bool> higher_is_better = {};  ///< Needed for any metric but "loss" and "accuracy".
  double min_delta = 0;                       ///< A gain of no more than this is none.
};

/// Options of `Trainer`.
struct TrainerOptions {
  ByName _ = {};
  std::int64_t epochs = 1, batch_size = 32;
  bool shuffle = true;
  std::uint64_t seed = 0;   ///< Decides the shuffling and the Mode's draws.
  Tensors validation = {};  ///< Evaluated after each epoch.
  /// `fit` saves to this file after each epoch, and resumes from it if no step has been taken.
  std::filesystem::path checkpoint = {};
  bool quiet = false;           ///< Otherwise `fit` shows its progress on standard output.
  CompileOptions compile = {};  ///< Its updates are added to those of a training step.

  std::optional<datasets::Dataset> validation_set = {};  ///< In place of `validation`.
  std::optional<int> workers = {};                       ///< As for `Batches`.
  std::int64_t accumulate = 1;  ///< Each step takes this many batches, one at a time, as if they were one.
  /// Keeps an average of the weights, in which each step counts this much of the next; 1 gives their plain mean.
  /// Evaluation uses it, and a run that has come to its end leaves it in the weights.
  std::optional<double> average = {};
  /// A run that has come to its end, early or not, then leaves the weights of its best epoch.
  std::optional<EarlyStoppingOptions> early_stopping = {};
  std::vector<int> stop_signals = {};  ///< During `fit`, the first of these, such as SIGINT, acts as `request_stop`.
  bool save_frozen = true;             ///< Otherwise checkpoints hold only a checksum of frozen weights.
  std::filesystem::path log = {};      ///< A folder for steps.csv, epochs.csv and the events that TensorBoard reads.
  /// The processes that share each batch. All start from rank 0's weights, and only it prints and writes files.
  distributed::Group ranks = {};
};

/// A run of training. A handle, for one thread at a time.
class Trainer {
 public:
  /// Axis 0 of the tensors counts the examples. Calls the objective once for each mode and the rule once, and keeps
  /// neither.
  Trainer(const Objective&, const UpdateRule&, const Tensors& data, TrainerOptions = {},
          Location = Location::current());
  /// The same, on a data set.
  Trainer(const Objective&, const UpdateRule&, const datasets::Dataset&, TrainerOptions = {},
          Location = Location::current());

  /// Trains to the end of the run, or until `keep_going` says no after an epoch.
  History fit(const std::function<bool(const History&)>& keep_going = {});
  /// Trains on the next batch, and returns its loss and metrics. A loss that is not finite is a NumericError.
  Metrics step();
  /// In evaluation mode, a batch at a time.
  Metrics evaluate(const Tensors& data) const;
  /// The same, on a data set.
  Metrics evaluate_on(const datasets::Dataset&) const;
  /// A copy of the measurements so far.
  History history() const;
  /// With early stopping, the best epoch so far, as a position in the history.
  std::optional<std::int64_t> best_epoch() const;

  /// Has `fit` finish its step, save the checkpoint if it has one, and return. Any thread may call this, and so may a
  /// signal handler.
  void request_stop() const;
  /// Whether the run has come to its end: its last epoch, or early stopping.
  bool is_finished() const;

  /// Writes a checkpoint with every shared variable in use, the position in the data and the history. Like
  /// save_checkpoint, it throws a NumericError rather than replace a file with weights that are not finite.
  void save(const std::filesystem::path&) const;
  /// All or nothing, like load_checkpoint. The number of examples and the batches' options must be as they were.
  void load(const std::filesystem::path&);

  /// The compiled training step and its next arguments, to inspect or profile.
  Function function() const;
  Tensors arguments() const;

 private:
  struct Run;
  Run& run() const;
  std::shared_ptr<Run> run_;
};

}  // namespace tenon::train
#pragma GCC visibility pop
