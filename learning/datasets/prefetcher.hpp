// Loads batches on background threads. It guesses that the steps after the last one asked for will come next.
#pragma once

#include <tenon/tensor.hpp>

#include <functional>

namespace tenon::datasets {

class Prefetcher {
 public:
  // A batch must depend only on its step. The threads start with the first `take`; with none, `take` does the loading.
  Prefetcher(int workers, std::function<Tensors(std::int64_t step)> load);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  // Waits only for the loads that have begun.
  ~Prefetcher();

  // Throws what loading that step threw, and remembers no failure. Several threads may call it at once.
  Tensors take(std::int64_t step);

 private:
  class Workers;
  std::function<Tensors(std::int64_t)> load_;
  std::unique_ptr<Workers> workers_;
};

// For long loads to call now and then. It throws if this thread is loading a batch that nobody wants any more.
void stop_if_abandoned();

}  // namespace tenon::datasets
