// Delimited text, cut into rows of cells.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::io {

struct Row {
  std::size_t line;
  std::vector<std::string_view> cells;  // Without the spaces and quotes around them.
  bool is_first_quoted = false, is_all_quoted = true;
  bool is_comment = false;  // Its line starts with "# ", which is no part of its cells.

  std::size_t filled() const;
  // Without the empty cells at its end.
  std::size_t width() const;
};

using Rows = std::span<const Row>;

// A blank line has one cell.
struct EmptyRow {
  std::size_t line, cell_count;
};

struct Sheet {
  std::vector<Row> rows;
  std::vector<EmptyRow> empty_rows;  // Apart, since they count only within the data, which is found from the others.
};

// The comma, semicolon, tab or bar that stands between the cells of most lines, if one does.
std::optional<char> likely_delimiter(std::string_view text);
// For rows in which none of those stands: whether spaces do. Not if they could all be marks for thousands.
bool are_cut_by_spaces(Rows lines);
// A space as the delimiter stands for any run of spaces.
Sheet sheet_of(std::string_view text, char delimiter);
// A cell's text, with one quote for each two.
std::string unescaped(std::string_view cell);

// Under a decimal mark of '.' or ','. The other may group thousands, and so may a space or an apostrophe.
std::optional<double> number_in(std::string_view cell, char decimal);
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

// The mark of a header: text in a column that has a number further down.
bool has_name_above_number(const Row& row, const Row& below);

}  // namespace tenon::io
