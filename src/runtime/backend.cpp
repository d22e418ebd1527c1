#include "runtime/backend.hpp"

#include <chrono>

namespace tenon {

double Backend::seconds(FunctionRef<void()> kernels) const {
  const auto start = std::chrono::steady_clock::now();
  kernels();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace tenon
