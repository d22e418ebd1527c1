#include "runtime/plan/backend.hpp"

#include <algorithm>
#include <chrono>

namespace tenon {

double Backend::seconds(FunctionRef<void()> kernels) const {
  const auto start = std::chrono::steady_clock::now();
  kernels();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void Backend::copy(std::byte* to, const std::byte* from, std::int64_t bytes, Route) const {
  std::copy_n(from, bytes, to);
}

void Backend::clear(std::byte* to, std::int64_t bytes) const { std::fill_n(to, bytes, std::byte{0}); }

std::function<void()> Backend::record(FunctionRef<void()>) const { fail<Error>("this back end cannot record kernels"); }

}  // namespace tenon
