#include "formats/graphs/diff.hpp"

#include <dtl/dtl.hpp>

#include <algorithm>
#include <unordered_set>

namespace tenon {
namespace {

constexpr std::size_t context_lines = 2;

using Keys = std::vector<std::size_t>;

// Lines match if they do the same to the same kinds of operand. Numbers such as %7 shift at every change, so they do
// not count.
Keys keys_of(const Listing& listing) {
  const auto hash_of = [](const Line& line) { return std::hash<std::string>()(line.label); };
  Keys keys;
  for (const Line& line : listing.lines) {
    std::size_t key = mix_hash(hash_of(line), static_cast<std::size_t>(line.depth));
    for (const std::size_t operand : line.reads) key = mix_hash(key, hash_of(listing.lines[operand]));
    keys.push_back(key);
  }
  return keys;
}

// The lines of one side that match some line of the other. dtl's work grows with the number of differences, and past
// a limit it settles for a longer diff, so it is spared those that are certain.
struct Candidates {
  Candidates(const Keys& own, const Keys& other) {
    const std::unordered_set<std::size_t> wanted(other.begin(), other.end());
    for (std::size_t line = 0; line < own.size(); ++line) {
      if (!wanted.contains(own[line])) continue;
      keys.push_back(own[line]);
      lines.push_back(line);
    }
  }

  Keys keys;
  std::vector<std::size_t> lines;
};

}  // namespace

std::vector<AlignedLines> align(const Listing& before, const Listing& after) {
  const Keys old_keys = keys_of(before), new_keys = keys_of(after);
  const Candidates old_side(old_keys, new_keys), new_side(new_keys, old_keys);
  dtl::Diff<std::size_t> edits(old_side.keys, new_side.keys);
  edits.compose();

  std::vector<AlignedLines> rows;
  std::size_t old_line = 0, new_line = 0;
  const auto add_unpaired = [&](std::size_t old_end, std::size_t new_end) {
    while (old_line < old_end) rows.push_back({old_line++, std::nullopt});
    while (new_line < new_end) rows.push_back({std::nullopt, new_line++});
  };
  std::size_t old_candidate = 0, new_candidate = 0;
  for (const auto& [key, edit] : edits.getSes().getSequence()) {
    if (edit.type == dtl::SES_COMMON) {
      add_unpaired(old_side.lines[old_candidate], new_side.lines[new_candidate]);
      rows.push_back({old_line++, new_line++});
    }
    if (edit.type != dtl::SES_ADD) ++old_candidate;
    if (edit.type != dtl::SES_DELETE) ++new_candidate;
  }
  add_unpaired(old_keys.size(), new_keys.size());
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
