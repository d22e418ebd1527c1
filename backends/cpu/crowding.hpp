// Where another process takes a core, a team waits a whole time slice at each barrier, and one thread is far quicker.
// This keeps account of what the team has lately saved, and sends the caller on alone when that runs out.
#pragma once

#include <algorithm>
#include <chrono>

namespace tenon::cpu {

class Crowding {
 public:
  using Clock = std::chrono::steady_clock;

  bool calls_for_one_thread(Clock::time_point now) const { return now < alone_until_; }

  // `alone` is about how long one thread would have taken over the same work.
  void note(Clock::time_point start, Clock::time_point end, Clock::duration alone) {
    savings_ = std::min(savings_ + alone - (end - start), most_savings);
    if (savings_.count() >= 0) return;
    // So trying the team again costs a small part of the time.
    alone_until_ = end + std::min(-16 * savings_, longest_alone);
    savings_ = {};
  }

 private:
  // Enough to ride out a single delay.
  static constexpr Clock::duration most_savings = std::chrono::milliseconds(20);
  static constexpr Clock::duration longest_alone = std::chrono::milliseconds(100);

  Clock::duration savings_ = most_savings;
  Clock::time_point alone_until_;
};

}  // namespace tenon::cpu
