// Reports a run on standard output: a line for each epoch and, on a terminal, a bar while it runs.
#pragma once

#include <tenon/trainer.hpp>

#include <chrono>

namespace tenon::train {

class Progress {
 public:
  // `names` are the metrics', in the order to show them.
  Progress(std::vector<std::string> names, std::int64_t epochs, std::int64_t steps_per_epoch, std::int64_t first_step,
           bool is_one_of_several);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // Clears the bar, so that an error starts on a clean line.
  ~Progress();

  // Prints the parts on as many lines as they need.
  static void say(const std::vector<std::string>& parts, std::string_view separator = " ");

  void count_step(std::int64_t examples);
  bool is_bar_due() const;
  void show_bar(const Metrics& so_far);
  void show_epoch(const Metrics& training, const Metrics& validation);
  void clear_bar();

 private:
  using Time = std::chrono::steady_clock;

  std::string heading() const;
  std::vector<std::string> listed(const Metrics& metrics) const;
  std::vector<std::string> pace() const;

  std::vector<std::string> names_;
  std::int64_t epochs_, steps_per_epoch_, first_step_, step_, examples_ = 0;
  std::size_t columns_;  // Of the terminal; 0 if there is none.
  bool has_bar_ = false;
  Time::time_point started_ = Time::now(), drawn_ = started_;
};

}  // namespace tenon::train
