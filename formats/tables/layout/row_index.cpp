#include "formats/tables/layout/row_index.hpp"

#include <algorithm>

namespace tenon::io {
namespace {

// R quotes row names, even those that are numbers, and leaves numbers bare.
bool have_quoted_labels(Rows rows) {
  return std::ranges::all_of(rows, &Row::is_first_quoted) && !std::ranges::all_of(rows, &Row::is_all_quoted);
}

// One row is too few to show a count.
bool are_numbered_from(std::size_t first, Rows rows) {
  return rows.size() > 1 &&
         std::ranges::all_of(rows, [&](const Row& row) { return row.cells[0] == std::to_string(first++); });
}

// The empty cells that the row starts with: one for each level of an index.
std::size_t corner_of(const Row& row) {
  return static_cast<std::size_t>(std::ranges::find_if_not(row.cells, &std::string_view::empty) - row.cells.begin());
}

// The row has no other empty cell, and nor have the columns below the corner.
bool has_empty_corner(const Row& row, Rows below) {
  const std::size_t corner = corner_of(row);
  const auto has_labels = [&](const Row& other) {
    return other.cells.size() == row.cells.size() &&
           std::ranges::none_of(std::span(other.cells).first(corner), &std::string_view::empty);
  };
  return corner > 0 && corner + row.filled() == row.cells.size() && !below.empty() &&
         std::ranges::all_of(below, has_labels);
}

// As pandas names the columns of a plain array.
bool has_numbered_columns(const Row& row) {
  for (std::size_t i = corner_of(row), number = 0; i < row.cells.size(); ++i, ++number)
    if (row.cells[i] != std::to_string(number)) return false;
  return true;
}

// Such as years above measurements. A program writes every value of a column of floats with a point, even 2.0.
bool has_integers_above_floats(const Row& row, Rows below) {
  const auto has_point = [](std::string_view cell) { return cell.find('.') != std::string_view::npos; };
  for (std::size_t i = corner_of(row); i < row.cells.size(); ++i) {
    const auto is_float = [&](const Row& other) { return has_point(other.cells[i]); };
    const auto is_float_or_missing = [&](const Row& other) { return is_float(other) || is_missing(other.cells[i]); };
    if (!is_whole_number(row.cells[i]) || has_point(row.cells[i]) || std::ranges::count_if(below, is_float) < 2 ||
        !std::ranges::all_of(below, is_float_or_missing))
      return false;
  }
  return row.filled() > 1;
}

}  // namespace

bool is_name_of_index(std::string_view name) {
  constexpr std::string_view unnamed = "Unnamed: ";
  return name.empty() || name == "...1" || (name.starts_with(unnamed) && is_number(name.substr(unnamed.size())));
}

bool holds_row_labels(Rows data, std::size_t column) {
  const auto is_label = [&](const Row& row) {
    const std::string_view cell = row.cells[column];
    return is_whole_number(cell) || (!cell.empty() && !is_number(cell));
  };
  // R tells repeated rows apart as "3" and "3.1".
  return std::ranges::all_of(data, is_label) || (column == 0 && have_quoted_labels(data));
}

bool may_head_row_index(const Row& row, Rows below) {
  const auto could_be_name = [](std::string_view cell) {
    return cell.empty() || is_whole_number(cell) || is_text(cell);
  };
  return has_empty_corner(row, below) && std::ranges::all_of(row.cells, could_be_name);
}

bool heads_row_index(const Row& row, Rows below) {
  if (!has_empty_corner(row, below) || !holds_row_labels(below, 0)) return false;
  const bool is_as_r_writes = row.is_all_quoted && have_quoted_labels(below);
  const bool has_named_rows = std::ranges::all_of(below, [](const Row& other) { return is_text(other.cells[0]); });
  return has_numbered_columns(row) || are_numbered_from(0, below) || is_as_r_writes || has_named_rows ||
         has_integers_above_floats(row, below) ||
         std::ranges::any_of(below, [&](const Row& other) { return has_name_above_number(row, other); });
}

bool leaves_out_row_index(const Row& header, Rows below, char delimiter) {
  const std::size_t width = header.cells.size() + 1;
  if (header.filled() < header.cells.size() ||
      !std::ranges::all_of(below, [&](const Row& row) { return row.cells.size() == width; }) ||
      std::ranges::none_of(below, [&](const Row& row) { return row.width() == width; }))
    return false;
  if (header.is_all_quoted && have_quoted_labels(below)) return true;
  // Without quotes, one name may be a title, and one comma too many may be a decimal mark.
  return width > 2 && delimiter != ',' && std::ranges::all_of(header.cells, is_text) &&
         (are_numbered_from(0, below) || are_numbered_from(1, below));
}

}  // namespace tenon::io
