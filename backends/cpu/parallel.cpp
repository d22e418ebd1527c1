#include "backends/cpu/parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cpu/crowding.hpp"
#include "core/dtypes.hpp"

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace tenon::cpu {
namespace {

#ifdef __SSE2__
constexpr std::uint64_t flush_bits = 0x8040;  // MXCSR: flush to zero, denormals are zero.
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t flush_bits = 1U << 24U;  // FPCR.FZ
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t flush_bits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t) {}
#endif

// OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever.
// The handler is set before any global is made, since the program's own use of OpenMP may have made those threads.
std::atomic<bool> has_lost_its_threads = false;
void note_fork() { has_lost_its_threads = true; }
[[gnu::constructor(101)]] void watch_for_forks() { pthread_atfork(nullptr, nullptr, note_fork); }

// Work stealing. Each worker starts on a run of its own, and then takes from the others' runs, since cores differ in
// speed. With 8 tasks and 2 workers the runs are 0-3 and 4-7. If the first worker is done while the second is on task
// 5, it takes task 6.
class TaskRuns {
 public:
  TaskRuns(std::int64_t tasks, std::int64_t workers)
      : tasks_(tasks), count_(tasks <= workers ? 0 : std::min(workers, most_runs)) {
    for (std::int64_t i = 0; i < count_; ++i) runs_.data()[i] = {tasks * i / count_, tasks * (i + 1) / count_};
  }

  // Returns how many tasks the worker did.
  std::int64_t work(std::int64_t worker, std::int64_t team, FunctionRef<void(std::int64_t)> body) {
    std::int64_t done = 0;
    // With a task each there is nothing to share, and the counters would only travel between caches.
    for (std::int64_t task = worker; count_ == 0 && task < tasks_; task += team, ++done) body(task);
    for (std::int64_t i = 0; i < count_; ++i) {
      Run& run = runs_.data()[(worker + i) % count_];
      const std::atomic_ref next(run.next);
      for (std::int64_t task = 0; (task = next.fetch_add(1, std::memory_order_relaxed)) < run.end; ++done) body(task);
    }
    return done;
  }

 private:
  struct alignas(64) Run {
    std::int64_t next, end;
  };
  static constexpr std::int64_t most_runs = 64;

  std::int64_t tasks_, count_;
  std::array<Run, most_runs> runs_;
};

}  // namespace

FlushDenormals::FlushDenormals() : saved_mode_(float_mode()) { set_float_mode(saved_mode_ | flush_bits); }
FlushDenormals::~FlushDenormals() { set_float_mode(saved_mode_); }

void parallel_for(const Workers& workers, std::int64_t tasks, FunctionRef<void(std::int64_t, std::byte*)> body) {
  using Clock = Crowding::Clock;
  const auto run_alone = [&] {
    for (std::int64_t task = 0; task < tasks; ++task) body(task, workers.scratch);
  };
  if (tasks <= 1 || workers.count == 1 || has_lost_its_threads) return run_alone();
  thread_local Crowding crowding;
  const Clock::time_point start = Clock::now();
  if (crowding.calls_for_one_thread(start)) return run_alone();

  TaskRuns runs(tasks, workers.count);
  Clock::duration alone{};
  // Threads start in their maker's mode, and the program's own parallel regions use the same ones.
  const CallersFloatMode for_new_threads;
  // Always the whole team: OpenMP allocates when a team changes size.
#pragma omp parallel num_threads(workers.count)
  {
    const FlushDenormals flush;
    const int worker = omp_get_thread_num();
    const Clock::time_point own_start = worker == 0 ? Clock::now() : start;
    const std::int64_t done = runs.work(worker, omp_get_num_threads(), [&](std::int64_t task) {
      body(task, workers.scratch + worker * workers.scratch_stride);
    });
    if (worker == 0 && done > 0) alone = (Clock::now() - own_start) * tasks / done;
  }
  crowding.note(start, Clock::now(), alone);
}

void parallel_ranges(const Workers& workers, std::int64_t count, std::int64_t item_cost,
                     FunctionRef<void(std::int64_t, std::int64_t, std::byte*)> body) {
  if (count == 0) return;
  const std::int64_t items_per_task = ceil_div(elements_per_task, std::max<std::int64_t>(item_cost, 1));
  std::int64_t tasks = std::clamp<std::int64_t>(count / items_per_task, 1, tuning::most_tasks);
  if (tasks > 1) tasks -= tasks % 2;  // So that two workers get equal shares.
  parallel_for(workers, tasks, [&](std::int64_t task, std::byte* scratch) {
    body(count * task / tasks, count * (task + 1) / tasks, scratch);
  });
}

}  // namespace tenon::cpu
