#include "learning/trainer/early_stopping.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/node.hpp"

namespace tenon::train {

EarlyStopping::EarlyStopping(EarlyStoppingOptions options, const std::vector<std::string>& names)
    : options_(std::move(options)), higher_is_better_(options_.higher_is_better.value_or(options_.metric != "loss")) {
  const std::string& metric = options_.metric;
  if (std::ranges::count(names, metric) == 0)
    fail<Error>("early stopping follows \"{}\", but the objective gives only {}", metric, fmt::join(names, ", "));
  if (!options_.higher_is_better && metric != "loss" && metric != "accuracy")
    fail<Error>("early stopping needs higher_is_better, to know which way \"{}\" should go", metric);
  if (options_.patience < 1) fail<Error>("the patience must be at least 1, but is {}", options_.patience);
  if (!(options_.min_delta >= 0)) fail<Error>("min_delta cannot be negative, but is {}", options_.min_delta);
}

bool EarlyStopping::add(const Metrics& validation) {
  const std::int64_t epoch = epochs_++;
  const double value = validation.at(options_.metric), score = higher_is_better_ ? value : -value;
  const bool is_best = best_epoch_ ? score > best_score_ + options_.min_delta : !std::isnan(score);
  if (is_best) {
    best_epoch_ = epoch;
    best_score_ = score;
  }
  return is_best;
}

void EarlyStopping::replay(std::span<const Metrics> validations) {
  epochs_ = 0;
  best_epoch_.reset();
  for (const Metrics& validation : validations)
    if (!validation.empty()) add(validation);
}

std::string EarlyStopping::criterion() const {
  return fmt::format("{} {} by over {}", higher_is_better_ ? "higher" : "lower", options_.metric, options_.min_delta);
}

}  // namespace tenon::train
