#include "formats/graphs/diff.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>

namespace tenon {
namespace {

constexpr std::size_t context_lines = 2, never = std::numeric_limits<std::size_t>::max();

class Side {
 public:
  explicit Side(const Listing& listing) {
    const auto hash_of = [&](const Line& line) { return std::hash<std::string>()(line.label); };
    for (const Line& line : listing.lines) {
      std::size_t key = mix_hash(hash_of(line), static_cast<std::size_t>(line.depth));
      for (const std::size_t operand : line.reads) key = mix_hash(key, hash_of(listing.lines[operand]));
      places_[key].push_back(keys_.size());
      keys_.push_back(key);
    }
  }

  bool is_done() const { return next_ == keys_.size(); }
  std::size_t take() { return next_++; }

  // How far ahead the line is that matches the other side's next.
  std::size_t distance_to(const Side& other) {
    if (other.is_done()) return never;
    const std::vector<std::size_t>& places = places_[other.keys_[other.next_]];
    const auto found = std::ranges::lower_bound(places, next_);
    return found != places.end() ? *found - next_ : never;
  }

 private:
  std::vector<std::size_t> keys_;
  std::unordered_map<std::size_t, std::vector<std::size_t>> places_;
  std::size_t next_ = 0;
};

}  // namespace

std::vector<AlignedLines> align(const Listing& before, const Listing& after) {
  std::vector<AlignedLines> rows;
  for (Side old_side(before), new_side(after); !old_side.is_done() || !new_side.is_done();) {
    const std::size_t removals = old_side.distance_to(new_side), additions = new_side.distance_to(old_side);
    if (removals == 0) {
      rows.push_back({old_side.take(), new_side.take()});
    } else if (!old_side.is_done() && removals <= additions) {
      rows.push_back({old_side.take(), std::nullopt});
    } else {
      rows.push_back({std::nullopt, new_side.take()});
    }
  }
  return rows;
}

std::string diff(const Graph& before, const Graph& after) {
  const Listing old_lines = listing_of(before), new_lines = listing_of(after);
  const std::vector<AlignedLines> rows = align(old_lines, new_lines);
  const auto differs = [](const AlignedLines& row) { return !row.before || !row.after; };
  std::string text;
  bool has_skipped = false;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::size_t first = i - std::min(i, context_lines), last = std::min(i + context_lines + 1, rows.size());
    if (std::ranges::none_of(std::span(rows).subspan(first, last - first), differs)) {
      has_skipped = true;
      continue;
    }
    if (std::exchange(has_skipped, false) && !text.empty()) text += "  ...\n";
    const auto& [old_place, new_place] = rows[i];
    const Line& line = new_place ? new_lines.lines[*new_place] : old_lines.lines[old_place.value_or(0)];
    text += !old_place ? "+ " : !new_place ? "- " : "  ";
    text.append(4 * static_cast<std::size_t>(line.depth), ' ').append(line.text) += '\n';
  }
  return text;
}

}  // namespace tenon
