// Delimited text, cut into rows of cells.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::io {

struct Row {
  std::size_t line;
  std::vector<std::string_view> cells;  // Without the spaces and quotes around them.

  std::size_t filled() const;
  // Without the empty cells at its end.
  std::size_t width() const;
};

// What stands between the cells of most lines, if anything does.
std::optional<char> likely_delimiter(std::string_view text);
// Leaves out rows with nothing in them. A space as the delimiter stands for any run of spaces.
std::vector<Row> rows_of(std::string_view text, char delimiter);
// A cell's text, with one quote for each two.
std::string unescaped(std::string_view cell);

// Under a decimal mark of '.' or ','. The other may group thousands, and so may a space or an apostrophe.
std::optional<double> number_in(std::string_view cell, char decimal);
// Empty, or NA and the like.
bool is_missing(std::string_view cell);

}  // namespace tenon::io
