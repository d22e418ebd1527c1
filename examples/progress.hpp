// Reports training: a line for each epoch and, on a terminal, a bar while it runs.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

class Progress {
 public:
  Progress(int epochs, std::int64_t examples_per_epoch) : epochs_(epochs), examples_(examples_per_epoch) {}

  // Of the whole run: falls from 1 to 0.
  double fraction_left() const { return 1 - (epochs_done_ + fraction_of_epoch()) / epochs_; }

  // Counts a batch, given its mean loss.
  void advance(std::int64_t examples, double loss) {
    seen_ += examples;
    loss_sum_ += loss * static_cast<double>(examples);
    if (seen_ == examples_) {
      print('\n');
      ++epochs_done_;
      seen_ = 0;
      loss_sum_ = 0;
    } else if (on_terminal_ && Clock::now() - printed_ > redraw_interval) {
      print('\r');
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds redraw_interval{50};
  static constexpr std::size_t bar_width = 30;

  double fraction_of_epoch() const { return static_cast<double>(seen_) / static_cast<double>(examples_); }

  std::string bar() const {
    const auto filled = static_cast<std::size_t>(fraction_of_epoch() * bar_width);
    return "[" + std::string(filled, '#') + std::string(bar_width - filled, '.') + "]  ";
  }

  void print(char ending) {
    printed_ = Clock::now();
    std::printf("epoch %2d/%d  %sloss %7.4f  %5.1f s%c", epochs_done_ + 1, epochs_, on_terminal_ ? bar().c_str() : "",
                loss_sum_ / static_cast<double>(seen_), std::chrono::duration<double>(printed_ - started_).count(),
                ending);
    std::fflush(stdout);
  }

  int epochs_, epochs_done_ = 0;
  std::int64_t examples_, seen_ = 0;
  double loss_sum_ = 0;
  bool on_terminal_ = isatty(STDOUT_FILENO) != 0;
  Clock::time_point started_ = Clock::now(), printed_ = started_;
};
