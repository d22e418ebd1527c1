// The training loop.
#pragma once

#include <tenon/layers.hpp>
#include <tenon/train.hpp>

#include <filesystem>

#pragma GCC visibility push(default)
namespace tenon::train {

/// Builds the loss of a batch, and then any metrics, which need names. Each is a scalar, and a mean over the batch.
using Objective = std::function<Vars(const Vars& batch, const nn::Mode&)>;
/// Builds one step's updates.
using UpdateRule = std::function<Updates(const Var& loss, const Clock&)>;

/// Means over examples, by name. The loss is "loss".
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
};

/// A run of training on tensors whose axis 0 counts the examples. A handle, for one thread at a time.
class Trainer {
 public:
  /// Calls the objective once for each mode and the rule once, and keeps neither.
  Trainer(const Objective&, const UpdateRule&, const Tensors& data, TrainerOptions = {},
          Location = Location::current());

  /// Trains to the end of the run, or until `keep_going` says no after an epoch.
  History fit(const std::function<bool(const History&)>& keep_going = {});
  /// Trains on the next batch, and returns its loss and metrics. A loss that is not finite is a NumericError.
  Metrics step();
  /// In evaluation mode, a batch at a time.
  Metrics evaluate(const Tensors& data) const;
  /// A copy of the measurements so far.
  History history() const;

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
