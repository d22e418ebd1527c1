#include "io/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "io/errors.hpp"
#include "io/reader.hpp"

namespace tenon::io {
namespace {

constexpr std::size_t none = std::string_view::npos;
// Spreadsheets write the last two, which do not break, around and inside numbers.
constexpr std::array<std::string_view, 4> spaces{" ", "\t", "\u00A0", "\u202F"};

bool take(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = none; std::exchange(before, text.size()) != text.size();)
    for (const std::string_view space : spaces)
      if (!take(text, space) && text.ends_with(space)) text.remove_suffix(space.size());
  return text;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word(std::string_view cell, std::string_view lower) {
  return std::ranges::equal(cell, lower, {},
                            [](char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; });
}

class Splitter {
 public:
  Splitter(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  bool is_done() const { return rest_.empty(); }
  bool is_at_quote() const { return rest_.starts_with('"'); }

  Row row() {
    Row row{line_, {}};
    do row.cells.push_back(cell(row));
    while (take(rest_, {&delimiter_, 1}));
    if (take(rest_, "\r\n") || take(rest_, "\n") || take(rest_, "\r")) ++line_;
    return row;
  }

 private:
  std::string_view until_delimiter() {
    const auto* end = std::ranges::find_if(rest_, [&](char c) { return c == delimiter_ || c == '\n' || c == '\r'; });
    const std::string_view passed(rest_.begin(), end);
    rest_.remove_prefix(passed.size());
    return passed;
  }

  std::string_view cell(const Row& row) {
    while (take(rest_, " ")) {
    }
    if (!rest_.starts_with('"')) return trimmed(until_delimiter());
    std::size_t close = rest_.find('"', 1);
    while (close != none && rest_.substr(close).starts_with("\"\"")) close = rest_.find('"', close + 2);
    if (close == none) fail("line {}, column {}: the quotes are not closed", line_, row.cells.size() + 1);
    const std::string_view from_quote = rest_, inside = rest_.substr(1, close - 1);
    line_ += static_cast<std::size_t>(std::max(std::ranges::count(inside, '\n'), std::ranges::count(inside, '\r')));
    rest_.remove_prefix(close + 1);
    // A title may only start with a quotation.
    return trimmed(until_delimiter()).empty() ? trimmed(inside)
                                              : from_quote.substr(0, from_quote.size() - rest_.size());
  }

  std::string_view rest_;
  char delimiter_;
  std::size_t line_ = 1;
};

// Moves the digits before the decimal mark to `plain`. False if they are grouped, but not in thousands.
bool take_whole_part(std::string_view& cell, char decimal, std::string& plain) {
  const auto take_digits = [&] {
    const auto count = static_cast<std::size_t>(std::ranges::find_if_not(cell, is_digit) - cell.begin());
    plain += cell.substr(0, count);
    cell.remove_prefix(count);
    return count;
  };
  const bool has_leading_zero = cell.starts_with('0');
  const std::size_t first = take_digits();
  for (const std::string_view mark : {decimal == '.' ? "," : ".", " ", "\u00A0", "\u202F", "'", "\u2019"}) {
    if (!cell.starts_with(mark)) continue;
    while (take(cell, mark))
      if (take_digits() != 3) return false;
    return first >= 1 && first <= 3 && !has_leading_zero;
  }
  return true;
}

}  // namespace

std::size_t Row::filled() const { return cells.size() - static_cast<std::size_t>(std::ranges::count(cells, "")); }

std::size_t Row::width() const {
  std::size_t count = cells.size();
  while (count > 0 && cells[count - 1].empty()) --count;
  return count;
}

std::optional<char> likely_delimiter(std::string_view text) {
  // A comma comes last, since it may be a decimal mark.
  constexpr std::string_view candidates = "\t;|,";
  std::array<std::size_t, candidates.size()> lines_with{};
  std::array<bool, candidates.size()> is_in_line{}, is_in_last{};
  std::size_t lines = 0;
  bool is_quoted = false, has_digit = false;
  for (std::size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : '\n';
    is_quoted = is_quoted != (c == '"');
    has_digit |= is_digit(c);
    if (const std::size_t which = candidates.find(c); which != none && !is_quoted) is_in_line[which] = true;
    if (c != '\n' && c != '\r') continue;
    // Lines without a digit are titles or blank.
    for (std::size_t k = 0; k < candidates.size() && has_digit; ++k) lines_with[k] += is_in_line[k] ? 1U : 0U;
    if (has_digit) is_in_last = is_in_line;
    lines += has_digit ? 1U : 0U;
    is_quoted = has_digit = false;
    is_in_line = {};
  }
  for (std::size_t k = 0; k < candidates.size(); ++k)
    if (2 * lines_with[k] > lines || (is_in_last[k] && lines_with[k] == std::ranges::max(lines_with)))
      return candidates[k];
  return std::nullopt;
}

std::vector<Row> rows_of(std::string_view text, char delimiter) {
  const auto cells = std::ranges::count_if(text, [&](char c) { return c == delimiter || c == '\n' || c == '\r'; });
  const auto lines = std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
  require_memory(cells * std::int64_t{sizeof(std::string_view) + sizeof(double)} + lines * std::int64_t{sizeof(Row)},
                 "its cells");
  std::vector<Row> rows;
  for (Splitter splitter(text, delimiter); !splitter.is_done();) {
    const bool is_quoted = splitter.is_at_quote();
    Row row = splitter.row();
    row.cells.shrink_to_fit();
    // In a table of one column, "" is how a missing value differs from a blank line.
    const bool is_missing_value = is_quoted && row.cells.size() == 1 && !rows.empty() && rows.back().cells.size() == 1;
    if (row.filled() > 0 || is_missing_value) rows.push_back(std::move(row));
  }
  return rows;
}

std::string unescaped(std::string_view cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2U : 1U) text += cell[i];
  return text;
}

std::optional<double> number_in(std::string_view cell, char decimal) {
  if (is_word(cell, "true") || is_word(cell, "false")) return cell.size() == 4 ? 1 : 0;
  const bool is_negative = !take(cell, "+") && (take(cell, "-") || take(cell, "\u2212"));
  std::string plain = is_negative ? "-" : "";
  if (cell.starts_with('-') || !take_whole_part(cell, decimal, plain)) return std::nullopt;
  if (take(cell, {&decimal, 1})) plain += '.';
  plain += cell;
  double value = 0;
  const char* end = plain.data() + plain.size();
  const auto [stop, error] = std::from_chars(plain.data(), end, value);
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  if (error == std::errc()) return value;
  // Too small to hold is zero, but too large is no number.
  const std::size_t exponent = plain.find_first_of("eE");
  return exponent != none && plain[exponent + 1] == '-' ? std::optional(0.0) : std::nullopt;
}

bool is_missing(std::string_view cell) {
  return std::ranges::any_of(std::array{"", "na", "n/a", "#n/a", "null", "none", "?", "-"},
                             [&](const char* word) { return is_word(cell, word); });
}

}  // namespace tenon::io
