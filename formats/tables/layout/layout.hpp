// Which lines and columns of a table are read, as its first rows show, and how to say what is wrong with a cell.
#pragma once

#include "formats/tables/layout/table_parts.hpp"

namespace tenon::io {

// A cell that outlives its row.
struct Place {
  std::size_t line, column;
  std::string cell;
};

class Layout {
 public:
  // The parts are those of the first rows, and have some data.
  Layout(const Parts& parts, const TableOptions& options, char delimiter);

  const TableOptions& options() const { return options_; }
  char delimiter() const { return delimiter_; }
  Rows first_rows() const { return parts_.data; }
  // The positions of those that are read.
  const std::vector<std::size_t>& columns() const { return columns_; }
  // Empty if there is no header.
  const std::vector<std::string>& names() const { return names_; }
  std::size_t width() const { return width_; }
  bool has_row_index() const { return !index_columns_.empty(); }
  bool is_said_to_be_text(std::size_t column) const { return is_among(options_.text_columns, column); }

  // Whether a row that is not empty is data. It gives a comment that is data its "#" back.
  bool accepts(Row& row) const;
  // Whether an empty row stands for missing values, provided that data follows.
  bool is_gap(const Row& row) const;
  // Refuses a ragged row or a second header. If the row fills a column that seemed blank, the layout is out of date
  // until `choose_columns`.
  void check(const Row& row);
  bool is_out_of_date() const { return is_out_of_date_; }
  void choose_columns();

  // Such as: column 2 ("age")
  std::string name_of(std::size_t column) const;
  [[noreturn]] void refuse(const Place& place, std::string_view fault) const;
  // Says which option would let the cell be read.
  [[noreturn]] void refuse_as_number(const Place& place, bool encodes) const;

 private:
  const Row& first_row() const { return parts_.header != nullptr ? *parts_.header : parts_.data[0]; }
  bool is_blank(std::size_t column) const;
  bool is_index(std::size_t column) const;
  bool is_among(const std::vector<NameOrPosition>& list, std::size_t column) const;
  std::size_t position_of(const NameOrPosition& column) const;
  std::string advice_on(const Place& place, bool encodes) const;

  Parts parts_;
  const TableOptions& options_;
  char delimiter_;
  std::size_t width_ = 0;
  std::vector<std::string> names_;
  std::vector<std::size_t> blank_columns_, index_columns_, columns_;
  bool is_out_of_date_ = false, refuses_second_header_ = false;
};

// What to do about a column that is neither numbers nor clearly text.
inline constexpr std::string_view column_advice =
    "the option `text_columns` reads the column as text, and the option `drop_columns` leaves it out";

}  // namespace tenon::io
