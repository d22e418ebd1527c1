// A GPU's memory, as the plug-in offers it. The plug-in uses nothing of the library but headers.
#pragma once

#include "core/memory.hpp"

namespace tenon {

// Any thread may call these at any time. Each is done when it returns, and a failure is a DeviceError.
class Gpu {
 public:
  Gpu() = default;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  // Null if there is not enough memory.
  virtual std::byte* allocate(std::int64_t bytes) = 0;
  virtual void release(std::byte* data) noexcept = 0;
  virtual void copy_now(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) = 0;
};

// Loads the plug-in on first use. The result lives as long as the process.
Gpu& gpu_of(Device device);

// Small blocks are kept for reuse: allocating is slow, and a recorded call needs the addresses that it had.
std::byte* take_gpu_memory(Device device, std::int64_t bytes);
void give_back_gpu_memory(Device device, std::byte* data, std::int64_t bytes) noexcept;

// Goes up with each change to Gpu or to cuda::Driver.
inline constexpr int plugin_version = 1;

}  // namespace tenon

// What a plug-in exports. The second gives a new cuda::Driver, or throws a DeviceError that says what is missing.
extern "C" {
[[gnu::visibility("default")]] int tenon_cuda_version();
[[gnu::visibility("default")]] tenon::Gpu* tenon_cuda_open(int index);
}
