// Threads that stay in one OpenMP region for a whole call, and take each kernel's work from the caller.
//
// Entering and leaving a region makes system calls, and takes about 2 us. That is as long as many kernels of a small
// model run. Inside one, handing out work and learning that it is done take one trip of a cache line each.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "core/function_ref.hpp"

namespace tenon::cpu {

class Team {
 public:
  using Job = FunctionRef<void(int worker, int workers)>;

  // Without `spins`, a thread that must wait sleeps at once.
  explicit Team(bool spins) : spins_(spins) {}

  // Worker 0 calls this: each of the workers runs the job, and all are done when it returns.
  void run(Job job, int workers) {
    job_ = &job;
    announce();
    job(0, workers);
    expected_ += static_cast<std::uint32_t>(workers - 1);
    for (std::uint32_t seen = finished_; seen != expected_;) seen = next_value(finished_, seen);
  }

  void dismiss() {
    job_ = nullptr;
    announce();
  }

  // The others call this, and it returns when they are dismissed.
  void serve(int worker, int workers) {
    for (std::uint32_t seen = next_value(announced_, 0); job_ != nullptr; seen = next_value(announced_, seen)) {
      (*job_)(worker, workers);
      ++finished_;
      finished_.notify_one();
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Counter = std::atomic<std::uint32_t>;

  // Waking a thread takes up to 50 us, which is little beside a wait of this length.
  static constexpr std::chrono::microseconds longest_spin{1000};
  static constexpr int spins_per_clock_reading = 256;

  void announce() {
    ++announced_;
    announced_.notify_all();
  }

  static void pause() {
#ifdef __SSE2__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  static bool changes_soon(const Counter& counter, std::uint32_t old) {
    for (int spin = 0; spin < spins_per_clock_reading; ++spin, pause())
      if (counter != old) return true;
    return false;
  }

  static bool changes_while_spinning(const Counter& counter, std::uint32_t old) {
    if (changes_soon(counter, old)) return true;
    for (const Clock::time_point end = Clock::now() + longest_spin; Clock::now() < end;)
      if (changes_soon(counter, old)) return true;
    return false;
  }

  std::uint32_t next_value(const Counter& counter, std::uint32_t old) const {
    if (!spins_ || !changes_while_spinning(counter, old)) counter.wait(old);
    return counter;
  }

  // Each cache line is written by one side.
  alignas(64) Counter announced_ = 0;
  bool spins_;
  const Job* job_ = nullptr;
  alignas(64) Counter finished_ = 0;
  alignas(64) std::uint32_t expected_ = 0;
};

}  // namespace tenon::cpu
