// Owned memory, and the limits on it.
#pragma once

#include <tenon/device.hpp>

#include <cstddef>
#include <cstdint>

namespace tenon {

inline constexpr std::int64_t buffer_alignment = 64;

std::int64_t memory_limit();

// The way that a copy goes, as a device sees it.
enum class Route : std::uint8_t { within, from_host, to_host };

// Aligned bytes with garbage in them. Too many is a LimitError. The host cannot touch those of a GPU.
class Buffer {
 public:
  explicit Buffer(std::int64_t bytes, Device device = Device::cpu());
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return data_; }
  std::int64_t size() const { return size_; }
  Device device() const { return device_; }

 private:
  std::byte* data_ = nullptr;
  std::int64_t size_;
  Device device_;
};

}  // namespace tenon
