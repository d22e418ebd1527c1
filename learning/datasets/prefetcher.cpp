#include "learning/datasets/prefetcher.hpp"

#include <unistd.h>
#include <tenon/error.hpp>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <limits>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "core/float_mode.hpp"
#include "core/never_destroyed.hpp"
#include "core/threads.hpp"

namespace tenon::datasets {
namespace {

constexpr std::int64_t batches_ahead_per_worker = 2;

struct Job {
  std::int64_t step = 0;
  bool has_begun = false, is_done = false;
  std::atomic<bool> is_abandoned = false;
  Tensors batch;
  std::exception_ptr error;
};
using JobPtr = std::shared_ptr<Job>;

thread_local const Job* this_threads_job = nullptr;

}  // namespace

class Prefetcher::Workers {
 public:
  Workers(int count, const std::function<Tensors(std::int64_t)>& load) : count_(count), load_(load) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    {
      const std::scoped_lock lock(running().mutex);
      running().all.erase(this);
    }
    stop();
  }

  // A fork's child has none of the threads, and may find the mutex locked for ever.
  bool is_in_its_process() const { return getpid() == process_; }

  // Nothing, if there is no thread to load it.
  std::optional<Tensors> take(std::int64_t step) {
    std::call_once(started_, [this] { start(); });
    std::unique_lock lock(mutex_);
    if (threads_.empty()) return std::nullopt;
    const auto guessed = ahead_.extract(step);
    const JobPtr job = guessed ? guessed.mapped() : job_for(step);
    if (!job->has_begun) awaited_.push_back(job);
    look_ahead_of(step);
    has_work_.notify_all();
    has_result_.wait(lock, [&] { return job->is_done; });
    if (!job->error) return std::move(job->batch);
    abandon_unless([](std::int64_t) { return false; });  // They may have failed too, for a cause that will be mended.
    std::rethrow_exception(std::exchange(job->error, nullptr));
  }

 private:
  struct Running {
    std::mutex mutex;
    std::set<Workers*> all;
  };
  static Running& running() {
    static const NeverDestroyed<Running> instance;
    return *instance;
  }

  // `exit` destroys globals that loaders may be reading, but not a local Batches. Handlers run in reverse, so this one
  // comes before the destructors of all the globals that were made before the first batch.
  static void stop_all() {
    const std::unique_lock lock(running().mutex, std::try_to_lock);  // A fork's child may never get it.
    if (!lock) return;
    for (Workers* workers : running().all)
      if (workers->is_in_its_process()) workers->stop();
  }

  static JobPtr job_for(std::int64_t step) {
    auto job = std::make_shared<Job>();
    job->step = step;
    return job;
  }

  void start() {
    [[maybe_unused]] static const int registered = std::atexit(stop_all);
    const CallersFloatMode for_new_threads;
    const std::scoped_lock lock(running().mutex, mutex_);
    running().all.insert(this);
    try {
      while (std::ssize(threads_) < count_) threads_.emplace_back([this] { work(); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads give the same batches.
    }
  }

  void stop() {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    abandon_unless([](std::int64_t) { return false; });
    std::vector<std::thread> threads = std::exchange(threads_, {});
    lock.unlock();
    has_work_.notify_all();
    for (std::thread& thread : threads)  // It is this thread if a loader has called `exit`.
      thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
  }

  void abandon_unless(const std::function<bool(std::int64_t)>& is_wanted) {
    for (const auto& [step, job] : ahead_) job->is_abandoned = !is_wanted(step);
    std::erase_if(ahead_, [](const auto& entry) { return entry.second->is_abandoned.load(); });
  }

  void look_ahead_of(std::int64_t step) {
    const std::int64_t depth =
        std::min(batches_ahead_per_worker * std::ssize(threads_), std::numeric_limits<std::int64_t>::max() - step);
    abandon_unless([&](std::int64_t other) { return other > step && other <= step + depth; });
    for (std::int64_t i = 1; i <= depth; ++i)
      if (!ahead_.contains(step + i)) ahead_.emplace(step + i, job_for(step + i));
  }

  JobPtr next_job() {
    if (!awaited_.empty()) {
      JobPtr job = std::move(awaited_.front());
      awaited_.pop_front();
      return job;
    }
    for (const auto& [step, job] : ahead_)
      if (!job->has_begun) return job;
    return nullptr;
  }

  void work() {
    keep_to_this_thread();
    std::unique_lock lock(mutex_);
    while (true) {
      JobPtr job;
      has_work_.wait(lock, [&] { return (job = next_job()) || is_stopping_; });
      if (!job) return;
      job->has_begun = true;
      lock.unlock();
      this_threads_job = job.get();
      try {
        job->batch = load_(job->step);
      } catch (...) {
        job->error = std::current_exception();
      }
      this_threads_job = nullptr;
      lock.lock();
      job->is_done = true;
      has_result_.notify_all();
    }
  }

  const int count_;
  const std::function<Tensors(std::int64_t)>& load_;
  const pid_t process_ = getpid();
  std::once_flag started_;

  std::mutex mutex_;
  std::condition_variable has_work_, has_result_;
  std::vector<std::thread> threads_;
  std::deque<JobPtr> awaited_;            // Callers wait for these, and they have not begun.
  std::map<std::int64_t, JobPtr> ahead_;  // The guesses, by step.
  bool is_stopping_ = false;
};

Prefetcher::Prefetcher(int workers, std::function<Tensors(std::int64_t)> load)
    : load_(std::move(load)), workers_(workers > 0 ? std::make_unique<Workers>(workers, load_) : nullptr) {}

Prefetcher::~Prefetcher() {
  if (workers_ && !workers_->is_in_its_process()) std::ignore = workers_.release();  // No thread could be joined.
}

Tensors Prefetcher::take(std::int64_t step) {
  if (workers_ && workers_->is_in_its_process())
    if (std::optional<Tensors> batch = workers_->take(step)) return std::move(*batch);
  return load_(step);
}

void stop_if_abandoned() {
  if (this_threads_job != nullptr && this_threads_job->is_abandoned) throw Error("the batch is no longer wanted");
}

}  // namespace tenon::datasets
