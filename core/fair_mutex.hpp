// A lock for many readers or one writer, on which neither kind can starve the other.
//
// A std::shared_mutex lets new readers join those inside for as long as they overlap, so a writer may never get in.
// Here a thread that cannot have the lock at once waits in a line, and while there is a line everyone joins it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <shared_mutex>

namespace tenon {

class FairMutex {
 public:
  enum class Use : std::uint8_t { read, write };

  void lock(Use use);
  // For a thread that those in the line may be waiting for.
  void lock_ahead_of_line(Use use) { use == Use::write ? mutex_.lock() : mutex_.lock_shared(); }
  void unlock(Use use) { use == Use::write ? mutex_.unlock() : mutex_.unlock_shared(); }

  int threads_in_line() const { return in_line_; }

 private:
  void lock_in_turn(Use use);

  std::shared_mutex mutex_;
  std::atomic<int> in_line_ = 0;

  std::mutex line_mutex_;
  std::condition_variable line_moved_;
  std::uint64_t next_ticket_ = 0, now_serving_ = 0;
};

}  // namespace tenon
