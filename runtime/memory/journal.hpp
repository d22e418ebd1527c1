// What a call has overwritten of its state, so that the state can be put back if the call then throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tenon {

// It keeps its memory from one call to the next.
class Journal {
 public:
  // To be asked before parts of a buffer are written. If true, `keep` each of them. Once the parts would take more room
  // than the buffer, it keeps the whole, and needs no more of them.
  bool needs_parts(std::byte* buffer, std::int64_t buffer_bytes, std::int64_t parts, std::int64_t part_bytes);
  void keep(std::byte* part, std::int64_t bytes);
  void keep_whole(std::byte* buffer, std::int64_t bytes);

  void undo();
  void clear();

 private:
  struct Entry {
    std::byte* place;
    std::int64_t start, bytes;  // In `old_bytes_`.
  };
  struct Account {
    const std::byte* buffer;
    std::int64_t room;  // For more parts. It is negative once the whole has been kept.
  };
  Account& account_of(const std::byte* buffer, std::int64_t bytes);

  std::vector<std::byte> old_bytes_;
  std::vector<Entry> entries_;
  std::vector<Account> accounts_;
};

}  // namespace tenon
