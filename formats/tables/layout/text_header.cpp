// Each cell of a row is held against the column below it, and gives evidence one way or the other:
//
//     length  sex  colour    a name: a word above numbers, or a new label in a column whose labels all recur
//     0.45    M    red       a value: a fraction above numbers, or a label that recurs
//     0.35    M    red
//
// The evidence is summed, roughly as the log of the odds that the row is a header.
#include "formats/tables/layout/text_header.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "formats/errors.hpp"
#include "formats/tables/cells/dates.hpp"
#include "formats/tables/cells/labels.hpp"
#include "formats/tables/cells/mixed_cells.hpp"
#include "formats/tables/layout/row_index.hpp"

namespace tenon::io {
namespace {

constexpr double word_above_numbers = 6, strong = 4, fair = 2;
// Between these it asks. A header takes more, since a row that is taken for one is lost.
constexpr double enough = 3, enough_for_data = -2;

bool is_value(std::string_view cell) { return is_number(cell) || looks_like_moment(cell); }
double value_of(std::string_view cell) { return number_in(cell, '.').value_or(number_in(cell, ',').value_or(NAN)); }

// The cells of one column that are not missing.
struct ColumnBelow {
  ColumnBelow(Rows rows, std::size_t column) {
    for (const Row& row : rows) {
      if (column >= row.cells.size()) continue;
      ++counts[row.cells[column]];
      if (!is_missing(row.cells[column])) cells.push_back(row.cells[column]);
    }
  }

  bool is_mostly(bool (*is_so)(std::string_view)) const {
    return 2 * std::ranges::count_if(cells, is_so) > std::ssize(cells);
  }

  std::vector<std::string_view> cells;
  std::map<std::string_view, int> counts;  // Of the missing ones too.
};

// Years and counts can be names, so a whole number shows little unless the column has others around it.
double evidence_of_value(std::string_view cell, const ColumnBelow& below) {
  if (!below.is_mostly(is_value)) return below.counts.contains(cell) ? -strong : 0;
  if (!is_number(cell)) return below.is_mostly(looks_like_moment) ? -strong : fair;
  if (!is_whole_number(cell) || cell.ends_with(".0")) return -strong;
  if (!below.is_mostly(is_whole_number)) return 0;
  const double size = std::abs(value_of(cell));
  const auto is_near = [&](std::string_view other) {
    const double other_size = std::abs(value_of(other));
    return other_size <= 2 * size + 2 && size <= 2 * other_size + 2;
  };
  return std::ranges::any_of(below.cells, is_near) ? -fair : 0;
}

double evidence_of_word(std::string_view cell, const ColumnBelow& below) {
  if (below.counts.contains(cell)) return -strong;
  if (below.cells.empty()) return 0;
  if (below.is_mostly(is_value)) return stands_for_value(cell) ? 0 : word_above_numbers;
  // It may be a slip, as "Red" above "red", or a name that happens to be a label too, as "A" above "a".
  const std::string spelling = folded(cell);
  if (std::ranges::any_of(below.counts, [&](const auto& entry) { return folded(entry.first) == spelling; })) return 0;
  const auto is_like_it = [&](std::string_view other) { return has_digit(other) == has_digit(cell); };
  if (below.cells.size() > 1 && !has_digit(cell) && std::ranges::none_of(below.cells, is_like_it)) return strong;
  // A row brings a new label about as often as a label occurs just once (Good and Turing's estimate).
  const auto once =
      std::ranges::count_if(below.cells, [&](std::string_view other) { return below.counts.at(other) == 1; });
  return std::min(strong, std::log(static_cast<double>(below.cells.size() + 1) / static_cast<double>(once + 1)));
}

// As in "country,2019,2020", or in the "0,1,2,class" that pandas writes.
bool counts_up(const Row& row) {
  std::vector<double> numbers;
  for (const std::string_view cell : row.cells) {
    if (!is_number(cell)) continue;
    if (!std::ranges::all_of(cell, is_digit)) return false;
    numbers.push_back(value_of(cell));
  }
  const auto is_year = [](double number) { return number >= 1800 && number <= 2200; };
  const auto is_no_step = [](double number, double next) { return next != number + 1; };
  return !numbers.empty() && (std::ranges::all_of(numbers, is_year) ||
                              (numbers.size() > 1 && std::ranges::adjacent_find(numbers, is_no_step) == numbers.end()));
}

bool is_marked(std::string_view cell, const TableOptions& options) {
  return std::ranges::find(options.missing_marks, cell) != options.missing_marks.end();
}

bool is_known_label(std::string_view cell, const TableOptions& options) {
  return std::ranges::any_of(options.like, [&](const TableColumn& column) {
    return std::ranges::find(column.labels, cell) != column.labels.end();
  });
}

// Positive for a header.
double evidence_for(const Row& row, Rows below, const TableOptions& options) {
  const bool may_be_numbered = counts_up(row);
  double sum = 0;
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    const std::string_view cell = row.cells[i];
    if (cell.empty() || (may_be_numbered && is_number(cell))) continue;
    const ColumnBelow column(below, i);
    if (is_marked(cell, options) || is_known_label(cell, options))
      sum -= strong;
    else if (is_missing(cell))
      sum -= column.counts.contains(cell) ? strong : fair;
    else
      sum += is_value(cell) ? evidence_of_value(cell, column) : evidence_of_word(cell, column);
  }
  // R quotes names, and leaves numbers bare.
  if (row.is_all_quoted && has_number(row) && std::ranges::none_of(below, &Row::is_all_quoted)) sum += strong;
  // A first column that counts from 1, and has no cell in this row, is R's row index.
  std::size_t count = 0;
  const auto is_next = [&](const Row& other) { return other.cells[0] == std::to_string(++count); };
  if (row.cells[0].empty() && below.size() > 1 && std::ranges::all_of(below, is_next)) sum += word_above_numbers;
  return sum > -strong && heads_row_index(row, below) ? std::max(sum, enough) : sum;
}

// Files that were joined end to end repeat their header, whose names then recur, but only in those few rows.
double evidence_despite_copies(const Row& row, Rows below, const TableOptions& options) {
  std::vector<Row> others(below.begin(), below.end());
  const std::size_t copies = std::erase_if(others, [&](const Row& other) { return other.cells == row.cells; });
  const bool may_be_joined =
      copies > 0 && 2 * copies < others.size() && below[0].cells != row.cells && has_only_names(row);
  const double without_copies = may_be_joined ? evidence_for(row, others, options) : 0;
  return without_copies >= enough ? without_copies : evidence_for(row, below, options);
}

// It holds all the names that the options ask for, or most of those of the table that it is like.
bool has_given_names(const Row& row, const TableOptions& options) {
  const auto has = [&](const std::string& name) {
    return !name.empty() && std::ranges::find(row.cells, name, unescaped) != row.cells.end();
  };
  std::vector<std::string> names = options.columns;
  for (const auto* list : {&options.drop_columns, &options.text_columns})
    for (const NameOrPosition& column : *list)
      if (const auto* name = std::get_if<std::string>(&column)) names.push_back(*name);
  if (!names.empty()) return std::ranges::all_of(names, has);
  return 2 * std::ranges::count_if(options.like, has, &TableColumn::name) > std::ssize(options.like);
}

Parts with_header(Rows rows, Rows::iterator header, const TableOptions& options) {
  return without_units({{rows.begin(), header}, &*header, {header + 1, rows.end()}}, options);
}

}  // namespace

bool may_have_text(const TableOptions& options) {
  return options.encode || !options.like.empty() || !options.positions.empty() || !options.drop_columns.empty() ||
         !options.text_columns.empty();
}

bool has_column_of_text(Rows rows) {
  // Titles and headers are in the upper half.
  const Rows lower = rows.subspan(rows.size() / 2);
  for (std::size_t i = 0; i < rows.back().cells.size(); ++i)
    if (ColumnBelow(lower, i).is_mostly(is_text)) return true;
  return false;
}

bool has_only_names(const Row& row) { return std::ranges::count_if(row.cells, is_text) > 1 && !has_number(row); }

Parts without_units(Parts parts, const TableOptions& options) {
  if (parts.header == nullptr || parts.data.size() < 2) return parts;
  const Row& row = parts.data[0];
  bool has_unit = false;
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    const std::string_view cell = row.cells[i];
    if (cell.empty()) continue;
    const ColumnBelow below(parts.data.subspan(1), i);
    const bool is_above_values = below.is_mostly(is_value);
    const bool looks_the_part = cell == "-" || cell.starts_with('(') || cell.starts_with('[');
    if (is_value(cell) || is_marked(cell, options) || below.counts.contains(cell) || stands_for_value(cell) ||
        !(looks_the_part || (is_above_values && is_text(cell) && !is_dressed_number(cell))))
      return parts;
    has_unit = has_unit || is_above_values;
  }
  if (has_unit) parts.data = parts.data.subspan(1);
  return parts;
}

Parts parts_with_text(Rows rows, const TableOptions& options, char delimiter) {
  const auto named = std::ranges::find_if(rows, [&](const Row& row) { return has_given_names(row, options); });
  if (named != rows.end()) return with_header(rows, named, options);

  if (rows.size() == 1 && !has_number(rows[0]) && options.like.empty()) return {};
  const auto evidence_at = [&](Rows::iterator row) {
    return evidence_despite_copies(*row, {row + 1, rows.end()}, options);
  };
  const std::size_t width = usual_width(rows);
  const auto spans_table = [&](const Row& row) {
    return row.cells.size() >= width && (2 * row.filled() > width || (row.cells[0].empty() && row.width() >= width));
  };
  if (auto header = std::ranges::find_if(rows, spans_table); header != rows.end() && evidence_at(header) >= enough) {
    // Names for groups of columns leave gaps, which the row of names below them fills.
    const auto next = header + 1;
    if (next != rows.end() && !has_number(*next) && next->filled() > header->filled() && !header->cells[0].empty() &&
        evidence_at(next) >= enough)
      header = next;
    return with_header(rows, header, options);
  }

  auto first = rows.begin();
  const auto is_title = [&](Rows::iterator row) {
    return width > 1 && row->filled() == 1 && is_text(row->cells[0]) &&
           (row->cells.size() < width || row[1].line > row->line + 1 || evidence_at(row) >= strong);
  };
  while (first + 1 != rows.end() && is_title(first)) ++first;
  if (first != rows.begin() && delimiter == ' ' && !options.delimiter)
    fail(
        "line {}: this may be a title above columns between spaces, or the name of one column; give the option "
        "`delimiter`, as a space for several cells or as a comma for one",
        first[-1].line);
  if (evidence_at(first) > enough_for_data)
    fail("line {}: it may be a header or a row of data; {}give the option `header` to say whether it is a header",
         first->line, first == rows.begin() ? "" : "remove the titles above it and ");
  return {{rows.begin(), first}, nullptr, {first, rows.end()}};
}

}  // namespace tenon::io
