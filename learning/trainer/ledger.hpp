// A run's History as it grows, and its form in a checkpoint.
#pragma once

#include <tenon/trainer.hpp>

#include "learning/nn/assign.hpp"

namespace tenon::train {

// Running means of a loss and its metrics.
struct Tally {
  std::vector<double> sums;  // The last counts the examples.

  explicit Tally(std::size_t metrics) : sums(metrics + 1) {}
  void add(const std::vector<double>& means, std::int64_t examples);
  std::vector<double> means() const;
};

class Ledger {
 public:
  Ledger(std::vector<std::string> names, std::int64_t steps_per_epoch);

  const std::vector<std::string>& names() const { return names_; }
  const History& history() const { return history_; }
  std::int64_t steps() const { return std::ssize(history_.losses); }
  bool is_between_epochs() const { return steps() % history_.steps_per_epoch == 0; }
  std::int64_t epochs() const { return std::ssize(history_.training); }
  Metrics named(std::span<const double> values) const;
  Metrics epoch_so_far() const { return named(epoch_.means()); }

  void add_step(const std::vector<double>& values, std::int64_t examples);
  // Of the epoch that has just ended.
  void add_validation(Metrics metrics) { history_.validation.back() = std::move(metrics); }

  NamedTensors saved() const;
  // What `saved` gives after this many steps.
  nn::NamedTypes types_after(std::int64_t steps) const;
  // What `restored` needs of these tensors. It depends on how many steps they hold.
  nn::NamedTypes types_for(const NamedTensors& tensors) const;
  Ledger restored(const NamedTensors& tensors) const;

 private:
  Tensor as_table(const std::vector<Metrics>& epochs) const;
  std::vector<Metrics> from_table(const Tensor& table) const;

  std::vector<std::string> names_;
  History history_;
  Tally epoch_;
};

}  // namespace tenon::train
