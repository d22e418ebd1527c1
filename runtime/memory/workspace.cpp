#include "runtime/memory/workspace.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/memory.hpp"
#include "core/strides.hpp"

namespace tenon {

WorkspacePlan::Block WorkspacePlan::add(const Dim& bytes, std::int64_t typical_offset) {
  const auto [entry, is_new] = places_in_lengths_.try_emplace(bytes, lengths_.size());
  if (is_new) lengths_.push_back(bytes);
  length_of_block_.push_back(entry->second);
  typical_offsets_.push_back(typical_offset);
  return length_of_block_.size() - 1;
}

// The blocks in use form a chain of supports, so a new one need be tied only to its two neighbours.
WorkspacePlan::Block WorkspacePlan::take(const Dim& bytes) {
  if (bytes == 0) return empty_block;
  const Block block = add(bytes, arena_.take(estimate(bytes)));
  const auto entry = in_use_.emplace(typical_offsets_[block], block).first;
  if (entry != in_use_.begin()) supports_.push_back({std::prev(entry)->second, block});
  if (std::next(entry) != in_use_.end()) supports_.push_back({block, std::next(entry)->second});
  return block;
}

void WorkspacePlan::give_back(Block block) {
  if (block == empty_block) return;
  arena_.give_back(typical_offsets_[block], estimate(lengths_[length_of_block_[block]]));
  in_use_.erase(typical_offsets_[block]);
}

WorkspacePlan::Block WorkspacePlan::on_top() {
  const Block block = add(0, arena_.size());
  if (!in_use_.empty()) supports_.push_back({in_use_.rbegin()->second, block});
  return block;
}

void WorkspacePlan::finish() {
  std::ranges::sort(supports_, {}, [&](const Support& support) { return typical_offsets_[support.upper]; });
}

Extents WorkspacePlan::bytes_at(Sizes sizes) const {
  const Extents lengths = extents_at(lengths_, sizes);
  Extents bytes(length_of_block_.size());
  std::ranges::transform(length_of_block_, bytes.begin(), [&](std::size_t place) { return lengths[place]; });
  return bytes;
}

Extents WorkspacePlan::offsets_for(const Extents& bytes) const {
  Extents offsets(bytes.size() + 1);
  // Far beyond any memory, where sums still cannot overflow.
  const auto end_of = [&](Block block) {
    return std::min(offsets[block] + round_up(bytes[block], buffer_alignment), 16 * max_elements);
  };
  for (const auto& [lower, upper] : supports_) offsets[upper] = std::max(offsets[upper], end_of(lower));
  for (Block block = 0; block < bytes.size(); ++block) offsets.back() = std::max(offsets.back(), end_of(block));
  return offsets;
}

}  // namespace tenon
