// The timer of the small benchmarks.
#pragma once

#include <tenon/function.hpp>

#include <chrono>

// The best of the calls that fit in a tenth of a second, and at least three.
inline double microseconds_of(const tenon::Function& function, const tenon::Tensors& arguments) {
  using Clock = std::chrono::steady_clock;
  tenon::Tensors results;
  function.run(arguments, results);
  Clock::duration best = Clock::duration::max();
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(100);
  for (int calls = 0; calls < 3 || Clock::now() < end; ++calls) {
    const Clock::time_point start = Clock::now();
    function.run(arguments, results);
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double, std::micro>(best).count();
}
