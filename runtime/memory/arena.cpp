#include "runtime/memory/arena.hpp"

#include "core/dtypes.hpp"
#include "core/memory.hpp"

namespace tenon {

void Arena::add_gap(std::int64_t offset, std::int64_t bytes) {
  if (bytes == 0) return;
  gaps_.emplace(offset, bytes);
  by_size_.emplace(bytes, offset);
}

std::int64_t Arena::remove_gap(Gaps::iterator gap) {
  const auto [offset, bytes] = *gap;
  by_size_.erase({bytes, offset});
  gaps_.erase(gap);
  return bytes;
}

std::int64_t Arena::take(std::int64_t bytes) {
  if (bytes == 0) return 0;
  bytes = round_up(bytes, buffer_alignment);
  most_taken_ = std::max(most_taken_, taken_ += bytes);
  if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
    const std::int64_t offset = fit->second;
    add_gap(offset + bytes, remove_gap(gaps_.find(offset)) - bytes);
    return offset;
  }
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_)
    size_ -= remove_gap(std::prev(gaps_.end()));
  size_ += bytes;
  return size_ - bytes;
}

void Arena::give_back(std::int64_t offset, std::int64_t bytes) {
  if (bytes == 0) return;
  bytes = round_up(bytes, buffer_alignment);
  taken_ -= bytes;
  if (const auto after = gaps_.find(offset + bytes); after != gaps_.end()) bytes += remove_gap(after);
  if (const auto later = gaps_.lower_bound(offset); later != gaps_.begin()) {
    const auto before = std::prev(later);
    if (before->first + before->second == offset) {
      offset = before->first;
      bytes += remove_gap(before);
    }
  }
  add_gap(offset, bytes);
}

}  // namespace tenon
