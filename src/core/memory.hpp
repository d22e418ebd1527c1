// Owned memory, and the limits on it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tenon {

inline constexpr std::int64_t buffer_alignment = 64;

std::int64_t memory_limit();

// Aligned bytes with garbage in them. Too many is a LimitError.
class Buffer {
 public:
  explicit Buffer(std::int64_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return data_; }
  std::int64_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::int64_t size_;
};

}  // namespace tenon
