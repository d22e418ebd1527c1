#include "formats/tables/layout/table_parts.hpp"

#include <algorithm>
#include <map>

#include "formats/tables/cells/mixed_cells.hpp"
#include "formats/tables/layout/row_index.hpp"
#include "formats/tables/layout/text_header.hpp"

namespace tenon::io {
namespace {

// Two cells above may only be a title with a comma in it, and words in a comment may be any sentence. Then the units
// must look the part.
bool holds_units(const Row& row, const Row& above, char delimiter) {
  const auto is_no_name = [](std::string_view cell) {
    return is_missing(cell) || cell.starts_with('(') || cell.starts_with('[');
  };
  const bool may_be_title = above.cells.size() <= 2 || (above.is_comment && delimiter == ' ');
  return above.cells.size() == row.cells.size() && std::ranges::all_of(above.cells, is_text) &&
         (!may_be_title || std::ranges::any_of(row.cells, is_no_name));
}

// A word that comes again in its column is a value, such as the name of a class, and no unit.
bool has_word_that_recurs(const Row& row, Rows below) {
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    const auto has_it = [&](const Row& other) { return i < other.cells.size() && other.cells[i] == row.cells[i]; };
    if (is_text(row.cells[i]) && std::ranges::any_of(below, has_it)) return true;
  }
  return false;
}

std::size_t place_in(const Row& row, const std::string& name) {
  return static_cast<std::size_t>(std::ranges::find(row.cells, name, unescaped) - row.cells.begin());
}

bool has_names(const Row& row, const std::vector<std::string>& names) {
  return !names.empty() &&
         std::ranges::all_of(names, [&](const std::string& name) { return place_in(row, name) < row.cells.size(); });
}

// Keeps the comments above the table that could be its header, as np.savetxt writes it.
void remove_comments(std::vector<Row>& rows, const TableOptions& options, char delimiter) {
  const auto first = std::ranges::find(rows, false, &Row::is_comment);
  if (first == rows.end()) return rows.clear();
  // The last row shows what the data looks like. It is a copy, since the rows are about to move.
  const Row last = *std::find_if(rows.rbegin(), rows.rend(), [](const Row& row) { return !row.is_comment; });
  const auto fits = [&](const Row& row) {
    // Spaces at the end of a line are padding, and no empty cell.
    return row.width() == last.width() || (delimiter != ' ' && row.cells.size() == last.cells.size());
  };
  // In a first column of text, "# 1" is a cell like any other.
  const auto is_labelled_data = [&](const Row& row) { return is_text(last.cells[0]) && fits(row) && has_number(row); };
  // Where it makes up the count of names, "#" is one of them.
  if (options.delimiter == ' ' && first != rows.begin() && first[-1].width() + 1 == last.width())
    first[-1].cells.insert(first[-1].cells.begin(), "#");

  // A header that is said to be there is the nearest comment that fits, unless the first row has names.
  std::size_t stated_header_line = 0;
  if (options.header == true && !has_name_above_number(*first, last))
    for (const Row& row : Rows(rows.begin(), first))
      if (fits(row) && !is_labelled_data(row)) stated_header_line = row.line;

  const auto table = std::find_if(first, rows.end(), [&](const Row& row) {
    const bool is_plain_header = fits(row) && row.filled() > 1 && !has_number(row);
    return !row.is_comment && (is_plain_header || !is_text(row.cells[0]) || is_labelled_data(row));
  });
  const std::size_t table_line = table != rows.end() ? table->line : last.line;
  std::erase_if(rows, [&](const Row& row) {
    if (!row.is_comment || is_labelled_data(row)) return false;
    if (options.header) return row.line != stated_header_line;
    return row.line > table_line || !fits(row) || (has_number(row) && !has_names(row, options.columns));
  });
}

// The row that holds all the names that the user gave is the header, whatever follows it.
std::optional<Parts> parts_around(Rows rows, const std::vector<std::string>& names, char delimiter) {
  const auto header = std::ranges::find_if(rows, [&](const Row& row) { return has_names(row, names); });
  if (header == rows.end()) return std::nullopt;
  const auto below = header + 1;
  const bool has_units =
      below != rows.end() && holds_units(*below, *header, delimiter) && !has_number(*below) &&
      std::ranges::none_of(below->cells, stands_for_value) && !has_word_that_recurs(*below, {below + 1, rows.end()}) &&
      std::ranges::any_of(names,
                          [&](const std::string& name) { return is_text(below->cells[place_in(*header, name)]); });
  return Parts{{rows.begin(), header}, &*header, {below + (has_units ? 1 : 0), rows.end()}};
}

// Otherwise the header is the last row of text, as wide as the table, above the first full row of numbers.
Parts likely_parts(Rows rows, char delimiter) {
  const std::size_t width = usual_width(rows);
  const auto is_data = [&](const Row& row) {
    return has_number(row) && (row.filled() >= width || !is_text(row.cells[0]));
  };
  const auto is_header = [&](const Row& row) {
    const bool spans_table = row.filled() > 1 ? row.filled() + 1 >= width : row.width() == width;
    // In a single column, nothing else shows that such a first cell is a value.
    if (width == 1 && is_dressed_number(row.cells[0])) return false;
    return spans_table && !has_number(row) && std::ranges::any_of(row.cells, is_text);
  };
  const auto header_above = [&](Rows::iterator data) {
    const auto nearest = std::find_if(std::reverse_iterator(data), rows.rend(), is_header);
    const auto clearest = std::find_if(nearest, rows.rend(), [&](const Row& row) {
      return is_header(row) && std::ranges::none_of(row.cells, stands_for_value);
    });
    return clearest != rows.rend() ? clearest : nearest;
  };
  const auto first_data = std::ranges::find_if(rows, is_data);
  if (first_data == rows.end()) return {{}, rows.data(), rows.subspan(1)};
  auto header = header_above(first_data);
  const auto is_title = [&](const Row& row) {
    return !has_number(row) && row.filled() == 1 && is_text(row.cells[0]) &&
           !(width == 1 && is_dressed_number(row.cells[0]));
  };
  const auto after_titles = std::ranges::find_if_not(rows, is_title);
  if (header == rows.rend() && heads_row_index(*after_titles, {after_titles + 1, rows.end()}))
    return {{rows.begin(), after_titles}, &*after_titles, {after_titles + 1, rows.end()}};
  // A title such as "Sales, 2024" can look like a row with a label.
  const auto unlabelled = std::find_if(first_data, rows.end(), [](const Row& row) { return is_number(row.cells[0]); });
  if (header == rows.rend() && unlabelled != rows.end()) header = header_above(unlabelled);
  if (header != rows.rend()) {
    const auto names = header + 1 != rows.rend() && holds_units(*header, header[1], delimiter) ? header + 1 : header;
    return {{rows.begin(), names.base() - 1}, &*names, {header.base(), rows.end()}};
  }
  return {{rows.begin(), after_titles}, nullptr, {after_titles, rows.end()}};
}

}  // namespace

std::size_t usual_width(Rows rows) {
  std::map<std::size_t, std::size_t> counts;
  for (const Row& row : rows) ++counts[std::max<std::size_t>(row.width(), 1)];
  // Of equals the widest, since titles are narrow.
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); })
      ->first;
}

Parts parts_of(std::vector<Row>& rows, const TableOptions& options, char delimiter) {
  remove_comments(rows, options, delimiter);
  if (rows.empty()) return {};
  const Rows below = Rows(rows).subspan(1);
  if (options.header == false) return {.data = rows};
  if (leaves_out_row_index(rows[0], below, delimiter)) rows[0].cells.insert(rows[0].cells.begin(), "");
  if (options.header) return {.header = rows.data(), .data = below};
  const bool has_text = may_have_text(options);
  if (has_text && has_column_of_text(rows)) return parts_with_text(rows, options, delimiter);
  const std::optional<Parts> named = parts_around(rows, options.columns, delimiter);
  const Parts parts = named ? *named : likely_parts(rows, delimiter);
  return has_text ? without_units(parts, options) : parts;
}

}  // namespace tenon::io
