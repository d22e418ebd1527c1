#include "formats/tables/splitting/delimiters.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "formats/errors.hpp"
#include "formats/tables/splitting/splitter.hpp"

namespace tenon::io {
namespace {

constexpr std::size_t none = std::string_view::npos;

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (text = trimmed(text); !text.empty(); text = trimmed(text.substr(words.back().size())))
    words.push_back(text.substr(0, text.find(' ')));
  return words;
}

// The most rows that the delimiter cuts into one number of cells, above 1.
std::size_t alike_rows(std::string_view text, char delimiter) try {
  std::map<std::size_t, std::size_t> rows_by_size;
  std::size_t most = 0;
  for (const Row& row : rows_in(text, delimiter, false))
    if (row.cells.size() > 1 && !row.is_comment) most = std::max(most, ++rows_by_size[row.cells.size()]);
  return most;
} catch (const FileError&) {
  return 0;  // Its quotes make no sense with this delimiter.
}

}  // namespace

std::optional<char> likely_delimiter(std::string_view text) {
  struct Tally {
    std::size_t lines = 0;
    std::array<std::size_t, delimiters.size()> lines_with{};
    std::array<bool, delimiters.size()> is_in_last{};
  } with_digits, without_digits;
  while (!text.empty()) {
    const auto* end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
    const std::string_view line(text.begin(), end);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.empty() || starts_with_comment(line)) continue;
    Tally& tally = has_digit(line) ? with_digits : without_digits;
    tally.is_in_last = {};
    for (bool is_quoted = false; const char c : line) {
      is_quoted = is_quoted != (c == '"');
      if (const std::size_t which = delimiters.find(c); which != none && !is_quoted) tally.is_in_last[which] = true;
    }
    ++tally.lines;
    for (std::size_t k = 0; k < delimiters.size(); ++k) tally.lines_with[k] += tally.is_in_last[k] ? 1U : 0U;
  }
  // Lines without a digit are titles, unless all the values are words such as nan and true.
  const auto& [lines, lines_with, is_in_last] = with_digits.lines > 0 ? with_digits : without_digits;
  for (std::size_t k = 0; k < delimiters.size(); ++k)
    if (2 * lines_with[k] > lines || (is_in_last[k] && lines_with[k] == std::ranges::max(lines_with)))
      return delimiters[k];
  return std::nullopt;
}

bool are_cut_by_spaces(Rows lines) {
  const auto last = std::find_if(lines.rbegin(), lines.rend(), [](const Row& line) { return !line.is_comment; });
  if (last == lines.rend()) return false;
  const std::vector<std::string_view> words = words_of(last->cells[0]);
  if (words.size() < 2 || std::ranges::all_of(words, is_text)) return false;
  // "1 120" may be one number, but not beside "1 12", nor in a file with NumPy's comments.
  return !is_number(last->cells[0]) || std::ranges::any_of(lines, [](const Row& line) {
    return line.is_comment || (is_text(line.cells[0]) && std::ranges::all_of(words_of(line.cells[0]), is_number));
  });
}

char most_regular_delimiter(std::string_view text, char likely) {
  std::size_t most = alike_rows(text, likely);
  for (const char other : delimiters) {
    // Commas between semicolons or tabs may be decimal marks, which are as regular as delimiters.
    const auto is_decimal = [&](const Row& row) {
      return std::ranges::any_of(row.cells,
                                 [](std::string_view cell) { return cell.find(',') != none && is_number(cell); });
    };
    const std::size_t count = alike_rows(text, other);
    if (count > most && !(other == ',' && most > 0 && std::ranges::any_of(rows_in(text, likely, false), is_decimal)))
      std::tie(likely, most) = std::pair(other, count);
  }
  return likely;
}

bool mix_spaces_with_tabs(Rows rows) {
  const auto has_several_numbers = [](std::string_view cell) {
    const std::vector<std::string_view> words = words_of(cell);
    return words.size() > 2 && !is_number(cell) && std::ranges::none_of(words, is_text);
  };
  return 2 * std::ranges::count_if(rows, [&](const Row& row) { return has_several_numbers(row.cells[0]); }) >
         std::ssize(rows);
}

}  // namespace tenon::io
