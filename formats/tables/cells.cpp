#include "formats/tables/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "formats/errors.hpp"
#include "formats/reader.hpp"

namespace tenon::io {
namespace {

constexpr std::size_t none = std::string_view::npos;
// Spreadsheets write the last two, which do not break, around and inside numbers.
constexpr std::array<std::string_view, 4> spaces{" ", "\t", "\u00A0", "\u202F"};
// In order of preference. A comma comes last, since it may be a decimal mark.
constexpr std::string_view delimiters = "\t;|,";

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

// As NumPy writes a header or a footer. A lone "#" before a delimiter is the name of a column.
bool starts_with_comment(std::string_view text) {
  if (!take(text, "#")) return false;
  const std::size_t next = std::min(text.find_first_not_of(' '), text.size());
  if (next == text.size() || text[next] == '\n' || text[next] == '\r') return true;
  return next > 0 && delimiters.find(text[next]) == none;
}

class Splitter {
 public:
  Splitter(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  bool is_done() const { return rest_.empty(); }

  Row row() {
    Row row = starts_with_comment(rest_) ? comment() : cells({line_, {}});
    // The first is what a text file on Windows makes of the second.
    if (take(rest_, "\r\r\n") || take(rest_, "\r\n") || take(rest_, "\n") || take(rest_, "\r")) ++line_;
    return row;
  }

 private:
  Row cells(Row row) {
    do row.cells.push_back(cell(row));
    while (take(rest_, {&delimiter_, 1}));
    return row;
  }

  // It ends with its line, whatever quotes it opens.
  Row comment() {
    const std::string_view text = rest_.substr(0, rest_.find_first_of("\r\n"));
    rest_.remove_prefix(text.size());
    if (text == "#") return {.line = line_, .cells = {text}, .is_comment = true};  // It may name a single column.
    // NumPy writes the header as it is given, so names above spaces often have commas between them.
    const char delimiter = delimiter_ == ' ' && text.find(',') != none ? ',' : delimiter_;
    return Splitter(text.substr(1), delimiter).cells({.line = line_, .cells = {}, .is_comment = true});
  }

  std::string_view until_delimiter() {
    const auto* end = std::ranges::find_if(rest_, [&](char c) { return c == delimiter_ || c == '\n' || c == '\r'; });
    const std::string_view passed(rest_.begin(), end);
    rest_.remove_prefix(passed.size());
    return passed;
  }

  std::string_view cell(Row& row) {
    while (take(rest_, " ")) {
    }
    const bool is_quoted = rest_.starts_with('"');
    if (row.cells.empty()) row.is_first_quoted = is_quoted;
    row.is_all_quoted &= is_quoted;
    if (!is_quoted) return trimmed(until_delimiter());
    std::size_t close = rest_.find('"', 1);
    while (close != none && rest_.substr(close).starts_with("\"\"")) close = rest_.find('"', close + 2);
    if (close == none && row.is_comment) return trimmed(until_delimiter());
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

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (text = trimmed(text); !text.empty(); text = trimmed(text.substr(words.back().size())))
    words.push_back(text.substr(0, text.find(' ')));
  return words;
}

}  // namespace

std::size_t Row::filled() const { return cells.size() - static_cast<std::size_t>(std::ranges::count(cells, "")); }

std::size_t Row::width() const {
  std::size_t count = cells.size();
  while (count > 0 && cells[count - 1].empty()) --count;
  return count;
}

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
    Tally& tally = std::ranges::any_of(line, is_digit) ? with_digits : without_digits;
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

Sheet sheet_of(std::string_view text, char delimiter) {
  const auto cells = std::ranges::count_if(text, [&](char c) { return c == delimiter || c == '\n' || c == '\r'; });
  const auto lines = std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
  require_memory(cells * std::int64_t{sizeof(std::string_view) + sizeof(double)} + lines * std::int64_t{sizeof(Row)},
                 "its cells");
  Sheet sheet;
  for (Splitter splitter(text, delimiter); !splitter.is_done();) {
    Row row = splitter.row();
    row.cells.shrink_to_fit();
    // In a table of one column, "" is how a missing value differs from a blank line.
    const bool is_missing_value =
        row.is_first_quoted && row.cells.size() == 1 && !sheet.rows.empty() && sheet.rows.back().cells.size() == 1;
    if (row.filled() > 0 || is_missing_value)
      sheet.rows.push_back(std::move(row));
    else if (!row.is_comment)
      sheet.empty_rows.push_back({row.line, row.cells.size()});
  }
  return sheet;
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

bool is_number(std::string_view cell) { return number_in(cell, '.') || number_in(cell, ','); }

bool is_whole_number(std::string_view cell) {
  take(cell, "-");
  if (cell.ends_with(".0")) cell.remove_suffix(2);
  return !cell.empty() && std::ranges::all_of(cell, is_digit);
}

bool is_text(std::string_view cell) { return !is_missing(cell) && !is_number(cell); }

bool stands_for_value(std::string_view cell) {
  if (is_missing(cell)) return !cell.empty() && cell != "-";
  const std::size_t start = cell.find_first_not_of("<>=~$+-. ");
  const bool has_digit_first = start != std::string_view::npos && cell[start] >= '0' && cell[start] <= '9';
  const bool is_sheet_error = cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'));
  return is_sheet_error || (has_digit_first && !(cell.starts_with("1/") && cell.size() > 2 && cell[2] > '9'));
}

bool has_name_above_number(const Row& row, const Row& below) {
  for (std::size_t i = 0; i < std::min(row.cells.size(), below.cells.size()); ++i)
    if (is_text(row.cells[i]) && !stands_for_value(row.cells[i]) && is_number(below.cells[i])) return true;
  return false;
}

}  // namespace tenon::io
