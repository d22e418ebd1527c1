// Memory that a convolution will soon read. Its tiles ask for a few lines each, so the wait passes under their
// arithmetic.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/dtypes.hpp"

namespace tenon::cpu {

// Runs of contiguous bytes, at a stride.
struct Upcoming {
  static constexpr std::int64_t line_bytes = 64;
  const std::byte* start = nullptr;
  std::int64_t runs = 0, run_bytes = 0, stride = 0;

  // A run need not start on a line, so it may reach into one more.
  std::int64_t lines_per_run() const { return (run_bytes + 2 * line_bytes - 2) / line_bytes; }
};

// Fetches some memory into the L2 cache, in a given number of equal steps.
class Prefetcher {
 public:
  Prefetcher(std::span<const Upcoming> areas, std::int64_t steps) : areas_(areas) {
    for (const Upcoming& area : areas) lines_per_step_ += area.runs * area.lines_per_run();
    if (lines_per_step_ > 0) lines_per_step_ = ceil_div(lines_per_step_, steps);
  }

  void step() {
    for (std::int64_t wanted = lines_per_step_; wanted > 0;) {
      if (lines_left_ == 0 && !start_run()) return;
      const std::int64_t lines = std::min(wanted, lines_left_);
      for (std::int64_t i = 0; i < lines; ++i, next_ += Upcoming::line_bytes) __builtin_prefetch(next_, 0, 2);
      wanted -= lines, lines_left_ -= lines;
    }
  }

 private:
  bool start_run() {
    for (; !areas_.empty() && run_ >= areas_.front().runs; run_ = 0) areas_ = areas_.subspan(1);
    if (areas_.empty()) return false;
    next_ = areas_.front().start + run_++ * areas_.front().stride;
    lines_left_ = areas_.front().lines_per_run();
    return true;
  }

  std::span<const Upcoming> areas_;
  const std::byte* next_ = nullptr;
  std::int64_t lines_per_step_ = 0, lines_left_ = 0, run_ = 0;
};

}  // namespace tenon::cpu
