// What the cells of a table hold.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::io {

struct Row {
  std::size_t line = 0;
  std::vector<std::string_view> cells = {};  // Without the spaces and quotes around them.
  bool is_first_quoted = false, is_all_quoted = true;
  bool is_comment = false;  // Its line starts with "# ", which is no part of its cells.

  std::size_t filled() const;
  // Without the empty cells at its end.
  std::size_t width() const;
};

using Rows = std::span<const Row>;

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool has_digit(std::string_view text);
// Removes the prefix if it is there.
inline bool take(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}
std::string_view trimmed(std::string_view text);
// In either case.
bool is_word(std::string_view cell, std::string_view lower);
// A cell's text, with one quote for each two.
std::string unescaped(std::string_view cell);

// Under a decimal mark of '.' or ','. The other may group thousands, and so may a space or an apostrophe.
std::optional<double> number_in(std::string_view cell, char decimal);
// The same for nearly every number, and faster: one that has no plus sign and no marks for thousands.
// It gives no optional, whose return would take nearly as long as the reading.
bool read_plain_number(std::string_view cell, char decimal, double& number);
// Empty, or NA and the like.
bool is_missing(std::string_view cell);
// Under either decimal mark.
bool is_number(std::string_view cell);
// Digits alone, but for a minus sign or ".0".
bool is_whole_number(std::string_view cell);
// Neither a number nor missing.
bool is_text(std::string_view cell);
// Such as NA, 10%, <5 or #DIV/0!, which are no numbers but stand for some.
bool stands_for_value(std::string_view cell);

bool has_number(const Row& row);
// It starts with a word such as "Total".
bool may_hold_totals(const Row& row);
// The mark of a header: text in a column that has a number further down.
bool has_name_above_number(const Row& row, const Row& below);

}  // namespace tenon::io
