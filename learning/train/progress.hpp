// Reports a run on standard output: a line for each epoch and, on a terminal, a bar while it runs.
#pragma once

#include <tenon/trainer.hpp>

#include <chrono>

namespace tenon::train {

class Progress {
 public:
  // `names` are the metrics', in the order to show them.
  Progress(std::vector<std::string> names, std::int64_t epochs, std::int64_t steps_per_epoch, std::int64_t first_step);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // Clears the bar, so that an error starts on a clean line.
  ~Progress();

  void count_step(std::int64_t examples);
  bool is_bar_due() const;
  void show_bar(const Metrics& so_far);
  void show_epoch(const Metrics& training, const Metrics& validation);

 private:
  using Time = std::chrono::steady_clock;

  std::string heading() const;
  std::string listed(const Metrics& metrics) const;
  std::string pace() const;
  void clear_bar();

  std::vector<std::string> names_;
  std::int64_t epochs_, steps_per_epoch_, first_step_, step_, examples_ = 0;
  std::size_t columns_;  // Of the terminal; 0 if there is none.
  bool has_bar_ = false;
  Time::time_point started_ = Time::now(), drawn_ = started_;
};

}  // namespace tenon::train
