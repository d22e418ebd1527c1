// Where tensors live and functions run.
#pragma once

#include <tenon/detail.hpp>

#include <cstdint>
#include <iosfwd>

#pragma GCC visibility push(default)
namespace tenon {

/// The CPU, or one NVIDIA GPU.
class Device {
 public:
  /// The host.
  static Device cpu();
  /// Throws a DeviceError, saying why, where there is none.
  static Device cuda(int index = 0);
  /// From TENON_DEVICE=cpu|cuda[:N]|auto; the CPU when that is unset. `auto` is a GPU if there is one.
  static Device preferred();
  bool operator==(const Device&) const = default;

 private:
  friend struct detail::Access;
  explicit Device(int gpu) : gpu_(gpu) {}
  int gpu_;
};
/// Prints "cpu" or "cuda:0".
std::ostream& operator<<(std::ostream&, Device);

/// The threads that one call may use. The default is OpenMP's. Results do not depend on it.
void set_num_threads(int count);

/// Caps each tensor and each call's workspace. 0 restores the default: what the machine or its cgroup has.
void set_memory_limit(std::int64_t bytes);

}  // namespace tenon
#pragma GCC visibility pop
