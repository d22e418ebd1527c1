// Cuts delimited text into rows of cells.
#pragma once

#include <array>

#include "formats/tables/cells/cells.hpp"
#include "formats/tables/splitting/text.hpp"

namespace tenon::io {

// In order of preference. A comma comes last, since it may be a decimal mark.
inline constexpr std::string_view delimiters = "\t;|,";

// As NumPy writes a header or a footer. A lone "#" before a delimiter is the name of a column.
bool starts_with_comment(std::string_view text);

class Splitter {
 public:
  // A space as the delimiter stands for any run of spaces and tabs.
  explicit Splitter(char delimiter);

  // Goes on in these whole lines. Unless they are the last, quotes that are open at their end may close later.
  void feed(std::string_view lines, bool are_last);
  // Overwrites the row. False if no whole one is left.
  bool next(Row& row);
  std::string_view rest() const { return {at_, end_}; }

 private:
  bool add_cells(Row& row);
  bool add_quoted_cell(Row& row);
  void add_comment(Row& row);
  std::string_view until_delimiter();

  char delimiter_;
  std::array<bool, 256> ends_cell_{};
  const char *at_ = nullptr, *end_ = nullptr;
  bool are_last_ = true;
  std::size_t line_ = 1;
};

// Every row of a text, a block at a time.
class RowStream {
 public:
  RowStream(const Text& text, char delimiter) : text_(text), splitter_(delimiter) {}
  // The cells last until the next call.
  bool next(Row& row);

 private:
  const Text& text_;
  Splitter splitter_;
  std::string block_;
  std::size_t offset_ = 0, fed_ = 0;
};

// A blank line, one of bare delimiters, or the fence that Markdown puts around a table. In a table of one column, ""
// is how a missing value differs from a blank line.
bool is_empty(const Row& row, bool is_below_one_cell);
// Those that are not empty.
std::vector<Row> rows_in(std::string_view lines, char delimiter, bool are_last);

}  // namespace tenon::io
