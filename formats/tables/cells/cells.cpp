#include "formats/tables/cells/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace tenon::io {
namespace {

constexpr std::size_t none = std::string_view::npos;
// Spreadsheets write the last two, which do not break, around and inside numbers.
constexpr std::array<std::string_view, 4> spaces{" ", "\t", "\u00A0", "\u202F"};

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

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = none; std::exchange(before, text.size()) != text.size();)
    for (const std::string_view space : spaces)
      if (!take(text, space) && text.ends_with(space)) text.remove_suffix(space.size());
  return text;
}

bool has_digit(std::string_view text) { return std::ranges::any_of(text, is_digit); }

bool is_word(std::string_view cell, std::string_view lower) {
  return std::ranges::equal(cell, lower, {},
                            [](char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; });
}

std::string unescaped(std::string_view cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2U : 1U) text += cell[i];
  return text;
}

bool read_plain_number(std::string_view cell, char decimal, double& number) {
  std::array<char, 32> with_point;
  if (decimal == ',') {
    if (cell.size() > with_point.size() || cell.find('.') != none) return false;
    std::ranges::replace_copy(cell, with_point.begin(), ',', '.');
    cell = {with_point.data(), cell.size()};
  }
  const char *first = cell.data(), *end = first + cell.size();
  const auto [stop, error] = std::from_chars(first, end, number);
  return stop == end && error == std::errc();
}

std::optional<double> number_in(std::string_view cell, char decimal) {
  if (double plain = 0; read_plain_number(cell, decimal, plain)) return plain;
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

bool has_number(const Row& row) { return std::ranges::any_of(row.cells, is_number); }

bool may_hold_totals(const Row& row) {
  const auto first = std::ranges::find_if_not(row.cells, &std::string_view::empty);
  if (first == row.cells.end() || first->front() < 'G') return false;
  const std::string_view word = first->substr(0, first->size() - (first->ends_with(':') ? 1 : 0));
  constexpr std::array<std::string_view, 6> words{"total", "totals", "grand total", "sum", "summe", "gesamt"};
  return std::ranges::any_of(words, [&](std::string_view total) { return is_word(word, total); });
}

bool has_name_above_number(const Row& row, const Row& below) {
  for (std::size_t i = 0; i < std::min(row.cells.size(), below.cells.size()); ++i)
    if (is_text(row.cells[i]) && !stands_for_value(row.cells[i]) && is_number(below.cells[i])) return true;
  return false;
}

}  // namespace tenon::io
