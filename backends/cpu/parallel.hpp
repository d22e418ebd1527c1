// Threads. Kernels cut their work into tasks by shape alone, so results do not depend on the thread count.
#pragma once

#include "backends/cpu/tuning.hpp"
#include "core/float_mode.hpp"
#include "core/function_ref.hpp"
#include "runtime/plan/kernel.hpp"

namespace tenon::cpu {

using tuning::elements_per_task;
// A team that stands ready is worth a task of this size. Half or twice as much made small MLPs no quicker.
inline constexpr std::int64_t elements_per_team_task = elements_per_task / 4;

// Runs body(task, the worker's scratch) for each task. Workers start on contiguous runs of tasks, the same ones at
// every call, so data stays in their caches. One task runs on the caller's thread. `body` must not throw.
void parallel_for(const Workers& workers, std::int64_t tasks, FunctionRef<void(std::int64_t, std::byte*)> body);

// The same, for tasks so small that they are shared only with a team that stands ready.
void parallel_for_small(const Workers& workers, std::int64_t tasks, FunctionRef<void(std::int64_t, std::byte*)> body);

// Runs body(first, last, scratch) over [0, count), for items that each cost `item_cost` element operations.
void parallel_ranges(const Workers& workers, std::int64_t count, std::int64_t item_cost,
                     FunctionRef<void(std::int64_t, std::int64_t, std::byte*)> body);

// Runs the kernels of one call. With `wants_team`, its threads stand ready throughout (team.hpp). That is then set for
// the next such call: to whether a team would have saved this one time, and none of its kernels was foreign.
void run_kernels(FunctionRef<void()> kernels, int threads, bool& wants_team);

// A user's kernel may use OpenMP itself, and inside a team's region it would get only one thread.
void note_foreign_kernel();

// While one lives, this thread treats denormal numbers as zero: they are a hundred times slower. Nor does it trap.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  TrapsOff traps_off_;
  std::uint64_t saved_mode_;
};

}  // namespace tenon::cpu
