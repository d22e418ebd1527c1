#include "backends/cpu/parallel.hpp"

#include <omp.h>
#include <pthread.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <utility>

#include "backends/cpu/crowding.hpp"
#include "backends/cpu/team.hpp"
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

using Clock = Crowding::Clock;

// In rough microseconds. A team spares each shared kernel a region of its own, and lets small ones be shared.
constexpr std::uint64_t region_cost = 2, small_kernel_saving = 1;

// What a thread that calls kernels keeps between them.
struct Caller {
  Crowding crowding;
  Team* team = nullptr;                                // If one stands ready.
  int team_asked = 0, team_size = 0;                   // OpenMP may give fewer threads than were asked for.
  std::uint64_t team_saving = 0, foreign_kernels = 0;  // Running totals.
};
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is made as the program is compiled.
constinit thread_local Caller this_caller;

void in_new_region(int threads, Team::Job job) {
  // Threads start in their maker's mode, and the program's own parallel regions use the same ones.
  const CallersFloatMode for_new_threads;
  // Always the whole team: OpenMP allocates when a team changes size.
#pragma omp parallel num_threads(threads)
  {
    const FlushDenormals flush;
    job(omp_get_thread_num(), omp_get_num_threads());
  }
}

void on_each_thread(Caller& caller, int threads, Team::Job job) {
  if (caller.team == nullptr || caller.team_asked != threads) return in_new_region(threads, job);
  Team* const team = std::exchange(caller.team, nullptr);
  team->run(job, caller.team_size);
  caller.team = team;
}

// Threads that spin need a core each. And a program that asks OpenMP's threads not to spin means a team's too.
bool may_spin(int threads) {
  static const int cores = [] {
    const char* policy = std::getenv("OMP_WAIT_POLICY");
    return policy != nullptr && strcasecmp(policy, "passive") == 0 ? 1 : omp_get_num_procs();
  }();
  return threads <= cores;
}

void run_with_team(Caller& caller, int threads, FunctionRef<void()> kernels) {
  const Clock::time_point start = Clock::now();
  Team team(may_spin(threads));
  std::exception_ptr error;
  Clock::duration working{};
  in_new_region(threads, [&](int worker, int workers) {
    if (worker > 0) return team.serve(worker, workers);
    const Clock::time_point own_start = Clock::now();
    caller.team = &team, caller.team_asked = threads, caller.team_size = workers;
    try {
      kernels();
    } catch (...) {
      error = std::current_exception();
    }
    caller.team = nullptr;
    team.dismiss();
    working = Clock::now() - own_start;
  });
  caller.crowding.note(start, Clock::now(), working);
  if (error) std::rethrow_exception(error);
}

using Body = FunctionRef<void(std::int64_t, std::byte*)>;

void run_alone(const Workers& workers, std::int64_t tasks, Body body) {
  for (std::int64_t task = 0; task < tasks; ++task) body(task, workers.scratch);
}

void share(const Workers& workers, std::int64_t tasks, Body body, std::uint64_t team_saving) {
  Caller& caller = this_caller;
  caller.team_saving += team_saving;
  const Clock::time_point start = Clock::now();
  if (caller.crowding.calls_for_one_thread(start)) return run_alone(workers, tasks, body);

  TaskRuns runs(tasks, workers.count);
  Clock::duration alone{};
  on_each_thread(caller, workers.count, [&](int worker, int team) {
    const Clock::time_point own_start = worker == 0 ? Clock::now() : Clock::time_point{};
    const std::int64_t done = runs.work(
        worker, team, [&](std::int64_t task) { body(task, workers.scratch + worker * workers.scratch_stride); });
    if (worker == 0 && done > 0) alone = (Clock::now() - own_start) * tasks / done;
  });
  caller.crowding.note(start, Clock::now(), alone);
}

}  // namespace

FlushDenormals::FlushDenormals() : saved_mode_(float_mode()) { set_float_mode(saved_mode_ | flush_bits); }
FlushDenormals::~FlushDenormals() { set_float_mode(saved_mode_); }

void run_kernels(FunctionRef<void()> kernels, int threads, bool& wants_team) {
  Caller& caller = this_caller;
  if (threads == 1 || has_lost_its_threads || caller.team != nullptr) return kernels();
  const std::uint64_t saving_before = caller.team_saving, foreign_before = caller.foreign_kernels;
  const bool had_team = wants_team;
  const bool is_crowded = had_team && caller.crowding.calls_for_one_thread(Clock::now());
  had_team && !is_crowded ? run_with_team(caller, threads, kernels) : kernels();
  wants_team = caller.team_saving - saving_before > region_cost + small_kernel_saving &&
               caller.foreign_kernels == foreign_before;
  // OpenMP allocates as it starts its threads, which must not wait for a warm call.
  if (wants_team && !had_team && caller.team_asked != threads) run_with_team(caller, threads, [] {});
}

void note_foreign_kernel() { ++this_caller.foreign_kernels; }

void parallel_for(const Workers& workers, std::int64_t tasks, FunctionRef<void(std::int64_t, std::byte*)> body) {
  if (tasks <= 1 || workers.count == 1 || has_lost_its_threads) return run_alone(workers, tasks, body);
  share(workers, tasks, body, region_cost);
}

void parallel_for_small(const Workers& workers, std::int64_t tasks, FunctionRef<void(std::int64_t, std::byte*)> body) {
  if (tasks <= 1 || workers.count == 1 || !may_spin(workers.count)) return run_alone(workers, tasks, body);
  if (this_caller.team != nullptr) return share(workers, tasks, body, small_kernel_saving);
  this_caller.team_saving += small_kernel_saving;
  run_alone(workers, tasks, body);
}

void parallel_ranges(const Workers& workers, std::int64_t count, std::int64_t item_cost,
                     FunctionRef<void(std::int64_t, std::int64_t, std::byte*)> body) {
  if (count == 0) return;
  const std::int64_t items_per_task = ceil_div(elements_per_task, std::max<std::int64_t>(item_cost, 1));
  std::int64_t tasks = std::clamp<std::int64_t>(count / items_per_task, 1, tuning::most_tasks);
  if (tasks > 1) tasks -= tasks % 2;  // So that two workers get equal shares.
  const bool is_small = tasks == 1 && count > 1 && count * item_cost >= 2 * elements_per_team_task;
  if (is_small) tasks = 2;
  const auto for_tasks = is_small ? parallel_for_small : parallel_for;
  for_tasks(workers, tasks, [&](std::int64_t task, std::byte* scratch) {
    body(count * task / tasks, count * (task + 1) / tasks, scratch);
  });
}

}  // namespace tenon::cpu
