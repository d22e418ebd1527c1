#include "core/fair_mutex.hpp"

namespace tenon {

void FairMutex::lock(Use use) {
  if (threads_in_line() == 0 && (use == Use::write ? mutex_.try_lock() : mutex_.try_lock_shared())) return;
  lock_in_turn(use);
}

// Only the head of the line asks for the lock. Readers that follow one another get it in turn, and then share it.
void FairMutex::lock_in_turn(Use use) {
  std::unique_lock line(line_mutex_);
  const std::uint64_t ticket = next_ticket_++;
  ++in_line_;
  line_moved_.wait(line, [&] { return now_serving_ == ticket; });
  line.unlock();
  lock_ahead_of_line(use);
  line.lock();
  --in_line_;
  ++now_serving_;
  line_moved_.notify_all();
}

}  // namespace tenon
