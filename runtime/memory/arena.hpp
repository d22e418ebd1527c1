#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace tenon {

// Hands out aligned offsets in a workspace that grows as little as it can.
class Arena {
 public:
  std::int64_t take(std::int64_t bytes);
  void give_back(std::int64_t offset, std::int64_t bytes);
  std::int64_t size() const { return size_; }
  // What the size would be with no gaps.
  std::int64_t most_taken() const { return most_taken_; }

 private:
  using Gaps = std::map<std::int64_t, std::int64_t>;
  void add_gap(std::int64_t offset, std::int64_t bytes);
  std::int64_t remove_gap(Gaps::iterator gap);

  Gaps gaps_;                                                // Offset to size.
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;  // Size and offset.
  std::int64_t size_ = 0, taken_ = 0, most_taken_ = 0;
};

}  // namespace tenon
