// Where another process takes a core, a team waits a whole time slice at each barrier, and one thread is far quicker.
// This keeps account of what the team has lately saved, and sends the caller on alone when that runs out.
//
// Say that nothing is saved up, and the team takes 3 ms over work that one thread would do in 1 ms. It has lost 2 ms,
// so the caller works alone for the next 16 * 2 ms, and then tries the team again.
#pragma once

#include <algorithm>
#include <chrono>

#include "backends/cpu/tuning.hpp"

namespace tenon::cpu {

class Crowding {
 public:
  using Clock = std::chrono::steady_clock;

  bool calls_for_one_thread(Clock::time_point now) const { return now < alone_until_; }

  // `alone` is about how long one thread would have taken over the same work.
  void note(Clock::time_point start, Clock::time_point end, Clock::duration alone) {
    savings_ = std::min(savings_ + alone - (end - start), most_savings);
    if (savings_.count() >= 0) return;
    alone_until_ = end + std::min(-tuning::crowding::alone_per_loss * savings_, longest_alone);
    savings_ = {};
  }

 private:
  static constexpr Clock::duration most_savings = tuning::crowding::most_savings;
  static constexpr Clock::duration longest_alone = tuning::crowding::longest_alone;

  Clock::duration savings_ = most_savings;
  Clock::time_point alone_until_;
};

}  // namespace tenon::cpu
