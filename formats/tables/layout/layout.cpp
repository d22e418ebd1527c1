#include "formats/tables/layout/layout.hpp"

#include <algorithm>

#include "formats/errors.hpp"
#include "formats/tables/cells/dates.hpp"
#include "formats/tables/layout/row_index.hpp"
#include "formats/tables/layout/text_header.hpp"

namespace tenon::io {

Layout::Layout(const Parts& parts, const TableOptions& options, char delimiter)
    : parts_(parts), options_(options), delimiter_(delimiter), width_(first_row().width()) {
  // Files that were joined end to end have one, whose names would pass for labels.
  refuses_second_header_ =
      parts.header != nullptr && !options.header && may_have_text(options) && has_only_names(*parts.header);
  // A sheet may have empty columns anywhere.
  for (std::size_t column = 0; column < first_row().cells.size(); ++column)
    if (first_row().cells[column].empty()) blank_columns_.push_back(column);
  for (const Row& row : parts.data) check(row);
  choose_columns();
}

bool Layout::is_blank(std::size_t column) const { return std::ranges::binary_search(blank_columns_, column); }
bool Layout::is_index(std::size_t column) const { return std::ranges::binary_search(index_columns_, column); }

bool Layout::is_among(const std::vector<NameOrPosition>& list, std::size_t column) const {
  return std::ranges::any_of(list, [&](const NameOrPosition& other) { return position_of(other) == column; });
}

bool Layout::accepts(Row& row) const {
  if (row.line < parts_.data[0].line) return false;
  if (!row.is_comment) return true;
  // In a first column of text, "# 1" is a cell like any other.
  const Row& last = parts_.data.back();
  const bool fits = row.width() == last.width() || (delimiter_ != ' ' && row.cells.size() == last.cells.size());
  const bool has_labels = last.is_comment || is_text(last.cells[0]);
  if (!has_labels || !fits || !(has_number(row) || (width_ > 1 && !has_number(last)))) return false;
  if (!may_have_text(options_)) return true;
  const char* hash = row.cells[0].data();
  while (*hash != '#') --hash;
  row.cells[0] = {hash, row.cells[0].data() + row.cells[0].size()};
  return true;
}

// Empty rows below the data are a sheet's padding, and so are those above it if there is no header.
bool Layout::is_gap(const Row& row) const {
  if (!options_.missing || row.is_comment) return false;
  const Row& first = parts_.data[0];
  // A blank line is a row only where the other rows have one cell too.
  if (row.cells.size() == 1) return first.cells.size() == 1 && row.line > first.line;
  // The row before the first is the header, or its units.
  return row.cells.size() >= width_ && row.line > (parts_.header != nullptr ? std::prev(&first)->line : first.line);
}

void Layout::check(const Row& row) {
  if (refuses_second_header_ && row.cells == parts_.header->cells)
    fail(
        "line {}: it repeats the header; remove it, or if it is data, give the option `header` to say whether line {} "
        "is a header",
        row.line, parts_.header->line);
  const auto is_filled = [&](std::size_t column) { return column < row.cells.size() && !row.cells[column].empty(); };
  if (!blank_columns_.empty() && std::erase_if(blank_columns_, is_filled) > 0) {
    width_ = std::max(width_, std::min(row.width(), first_row().cells.size()));
    is_out_of_date_ = true;
  }
  if (row.cells.size() == width_ || (row.cells.size() > width_ && row.width() <= width_)) return;
  const bool has_run_of_tabs = delimiter_ == '\t' && row.filled() == first_row().filled();
  fail("line {}, column {}: this row has {} cells, but line {} has {}{}", row.line,
       std::min(row.cells.size(), width_) + 1, row.cells.size() < width_ ? row.cells.size() : row.width(),
       first_row().line, width_,
       has_run_of_tabs ? "; if several tabs count as one, give the option `delimiter` as a space" : "");
}

std::size_t Layout::position_of(const NameOrPosition& column) const {
  if (const int* position = std::get_if<int>(&column)) {
    const auto width = static_cast<std::int64_t>(width_);
    if (*position < -width || *position >= width)
      fail("it has {} columns, so none at position {} when they count from 0", width, *position);
    return static_cast<std::size_t>(*position < 0 ? *position + width : *position);
  }
  const auto& name = std::get<std::string>(column);
  if (const auto count = std::ranges::count(names_, name); count != 1) {
    std::string known;
    for (const std::string& other : names_) known += (known.empty() ? "" : ", ") + excerpt(other);
    fail("it has {} column called {}; {}", count == 0 ? "no" : "more than one", excerpt(name),
         known.empty() ? "it has no header" : "it has " + known);
  }
  return static_cast<std::size_t>(std::ranges::find(names_, name) - names_.begin());
}

void Layout::choose_columns() {
  for (const Row& row : parts_.data) check(row);
  is_out_of_date_ = false;
  names_.clear();
  for (std::size_t i = 0; i < width_ && parts_.header != nullptr; ++i)
    names_.push_back(unescaped(parts_.header->cells[i]));

  // An index has several columns if it has several levels, or if the file was read and saved again. The last is data.
  index_columns_.clear();
  for (std::size_t column = 0; column + 1 < names_.size(); ++column) {
    if (is_blank(column)) continue;
    if (!is_name_of_index(names_[column]) || !holds_row_labels(parts_.data, column)) break;
    index_columns_.push_back(column);
  }

  columns_.clear();
  for (const std::string& name : options_.columns) columns_.push_back(position_of(name));
  for (const int position : options_.positions) columns_.push_back(position_of(position));
  if (columns_.empty())
    for (std::size_t column = 0; column < width_; ++column)
      if (!is_blank(column) && !(options_.drop_row_index && is_index(column))) columns_.push_back(column);
  for (const NameOrPosition& column : options_.drop_columns) std::erase(columns_, position_of(column));
}

std::string Layout::name_of(std::size_t column) const {
  return fmt::format("column {}{}", column + 1,
                     column < names_.size() ? fmt::format(" ({})", excerpt(names_[column])) : "");
}

void Layout::refuse(const Place& place, std::string_view fault) const {
  fail("line {}, {}: {} {}", place.line, name_of(place.column),
       place.cell.empty() ? "the empty cell" : excerpt(place.cell), fault);
}

void Layout::refuse_as_number(const Place& place, bool encodes) const {
  refuse(place, "is not a number" + advice_on(place, encodes));
}

// Names an option only where following it cannot turn a header into data, or data into a header.
std::string Layout::advice_on(const Place& place, bool encodes) const {
  const std::size_t column = place.column;
  const Row& first = parts_.data[0];
  // Beside text, the first row has been weighed already.
  const bool may_be_header = parts_.header == nullptr && place.line == first.line && !options_.header &&
                             !(encodes && has_column_of_text(parts_.data));
  const char* give_header =
      parts_.titles.empty() ? "give the option `header`" : "remove the titles above it and give the option `header`";
  if (may_be_header && column == 0 && may_head_row_index(first, parts_.data.subspan(1)))
    return fmt::format("; this line may be a header beside a row index, so {} to say whether it is", give_header);
  if (place.line == first.line && parts_.header != nullptr && width_ > 1 &&
      std::ranges::count(first.cells, "-") == std::ssize(first.cells))
    return "; if this line of dashes is only a rule or stands for units, remove it";
  if (is_missing(place.cell) || std::ranges::count(options_.missing_marks, place.cell) > 0)
    return "; the option `missing` can give it one";
  const auto has_number_here = [&](const Row& other) { return is_number(other.cells[column]); };
  if (!encodes && std::ranges::none_of(parts_.data, has_number_here)) {
    if (is_index(column) && options_.columns.empty())
      return "; it names the row, and the option `drop_row_index` leaves such names out";
    const bool is_amount = stands_for_value(place.cell) && !looks_like_moment(place.cell);
    return std::string(is_amount ? "" : "; with `encode`, load_table reads text and dates as numbers") +
           (names_.size() > 1 ? "; the option `columns` can leave this column out" : "");
  }
  // Text among fractions is more likely a slip in the first row of data.
  const auto is_fraction = [](std::string_view other) { return is_number(other) && !is_whole_number(other); };
  if (may_be_header && !stands_for_value(place.cell) && (column == 0 || std::ranges::none_of(first.cells, is_fraction)))
    return fmt::format("; if this line is a header, {}", give_header);
  if (!encodes) return "";
  return fmt::format(
      "; write it as a bare number, with no unit, or give it as the option `missing_marks` if it stands for a missing "
      "value. Otherwise {}",
      column_advice);
}

}  // namespace tenon::io
