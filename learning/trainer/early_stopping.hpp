// Follows a validation metric, to tell the best epoch and when to give up.
#pragma once

#include <tenon/trainer.hpp>

namespace tenon::train {

class EarlyStopping {
 public:
  // The names are those of the loss and the metrics.
  EarlyStopping(EarlyStoppingOptions options, const std::vector<std::string>& names);

  // Takes the next epoch's validation, and tells whether it is the best so far.
  bool add(const Metrics& validation);
  // Starts again, from these epochs.
  void replay(std::span<const Metrics> validations);

  std::optional<std::int64_t> best_epoch() const { return best_epoch_; }
  bool is_out_of_patience() const { return epochs_ - 1 - best_epoch_.value_or(-1) >= options_.patience; }
  // For a checkpoint, whose best weights were chosen by it.
  std::string criterion() const;

 private:
  EarlyStoppingOptions options_;
  bool higher_is_better_;
  std::int64_t epochs_ = 0;
  std::optional<std::int64_t> best_epoch_;
  double best_score_ = 0;  // Higher is better.
};

}  // namespace tenon::train
