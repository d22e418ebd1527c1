#pragma once

#include <map>
#include <mutex>

#include "runtime/plan/backend.hpp"

namespace tenon {

// Times bodies on arguments of zeros. It remembers each answer, so a function's plans and traces agree.
class Stopwatch {
 public:
  explicit Stopwatch(const Backend& backend) : backend_(backend) {}

  // Infinite if the body does not fit in memory.
  double seconds(const Body& body);

 private:
  const Backend& backend_;
  std::mutex mutex_;
  std::map<std::string, double> known_;
};

}  // namespace tenon
