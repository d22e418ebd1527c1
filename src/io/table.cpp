// CSV and TSV as people save them. Whatever could be read in two ways is refused.
#include <algorithm>
#include <map>

#include "core/array.hpp"
#include "io/cells.hpp"
#include "io/encoding.hpp"
#include "io/errors.hpp"
#include "io/formats.hpp"

namespace tenon::io {
namespace {

using Rows = std::span<const Row>;

bool is_number(std::string_view cell) { return number_in(cell, '.') || number_in(cell, ','); }
bool is_text(std::string_view cell) { return !is_missing(cell) && !is_number(cell); }
bool has_number(const Row& row) { return std::ranges::any_of(row.cells, is_number); }

std::size_t usual_width(Rows rows) {
  std::map<std::size_t, std::size_t> counts;
  for (const Row& row : rows) ++counts[std::max<std::size_t>(row.width(), 1)];
  // Of equals the widest, since titles are narrow.
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); })
      ->first;
}

// Two cells above may only be a title with a comma in it, so then the units must look the part.
bool holds_units(const Row& row, const Row& above) {
  const auto is_no_name = [](std::string_view cell) {
    return is_missing(cell) || cell.starts_with('(') || cell.starts_with('[');
  };
  return above.cells.size() == row.cells.size() && std::ranges::all_of(above.cells, is_text) &&
         (row.cells.size() > 2 || std::ranges::any_of(row.cells, is_no_name));
}

// Such as NA, 10%, <5 or #DIV/0!, which are no numbers but stand for some.
bool stands_for_value(std::string_view cell) {
  if (is_missing(cell)) return !cell.empty() && cell != "-";
  const std::size_t start = cell.find_first_not_of("<>=~$+-. ");
  const bool has_digit_first = start != std::string_view::npos && cell[start] >= '0' && cell[start] <= '9';
  const bool is_sheet_error = cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'));
  return is_sheet_error || (has_digit_first && !(cell.starts_with("1/") && cell.size() > 2 && cell[2] > '9'));
}

struct Parts {
  Rows titles;
  const Row* header;
  Rows data;
};

// The row that holds all the names that the user gave is the header, whatever follows it.
std::optional<Parts> parts_around(Rows rows, const std::vector<std::string>& names) {
  const auto place_in = [](const Row& row, const std::string& name) {
    return static_cast<std::size_t>(std::ranges::find(row.cells, name, unescaped) - row.cells.begin());
  };
  const auto header = std::ranges::find_if(rows, [&](const Row& row) {
    return std::ranges::all_of(names, [&](const std::string& name) { return place_in(row, name) < row.cells.size(); });
  });
  if (names.empty() || header == rows.end()) return std::nullopt;
  const auto below = header + 1;
  const bool has_units = below != rows.end() && holds_units(*below, *header) && !has_number(*below) &&
                         std::ranges::none_of(below->cells, stands_for_value) &&
                         std::ranges::any_of(names, [&](const std::string& name) {
                           return is_text(below->cells[place_in(*header, name)]);
                         });
  return Parts{{rows.begin(), header}, &*header, {below + (has_units ? 1 : 0), rows.end()}};
}

// Otherwise the header is the last row of text, as wide as the table, above the first full row of numbers.
Parts parts_of(Rows rows, const TableOptions& options) {
  if (options.header) return {{}, *options.header ? rows.data() : nullptr, rows.subspan(*options.header ? 1 : 0)};
  if (const std::optional<Parts> named = parts_around(rows, options.columns)) return *named;
  const std::size_t width = usual_width(rows);
  const auto is_data = [&](const Row& row) {
    return has_number(row) && (row.filled() >= width || !is_text(row.cells[0]));
  };
  const auto is_header = [&](const Row& row) {
    const bool spans_table = row.filled() > 1 ? row.filled() + 1 >= width : row.width() == width;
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
  // A title such as "Sales, 2024" can look like a row with a label.
  const auto unlabelled = std::find_if(first_data, rows.end(), [](const Row& row) { return is_number(row.cells[0]); });
  if (header == rows.rend() && unlabelled != rows.end()) header = header_above(unlabelled);
  if (header != rows.rend()) {
    const auto names = header + 1 != rows.rend() && holds_units(*header, header[1]) ? header + 1 : header;
    return {{rows.begin(), names.base() - 1}, &*names, {header.base(), rows.end()}};
  }
  const auto is_title = [](const Row& row) { return !has_number(row) && row.filled() == 1 && is_text(row.cells[0]); };
  const auto after_titles = std::ranges::find_if_not(rows, is_title);
  return {{rows.begin(), after_titles}, nullptr, {after_titles, rows.end()}};
}

// "price" above "1,5" may be a title over two columns, or the name of one.
void require_clear_commas(const Parts& parts) {
  const auto could_be_one_number = [](const Row& row) {
    return row.cells.size() == 2 && number_in(fmt::format("{},{}", row.cells[0], row.cells[1]), ',');
  };
  if (parts.header == nullptr && !parts.titles.empty() && parts.titles.back().cells.size() == 1 &&
      std::ranges::all_of(parts.data, could_be_one_number))
    fail("line {}, column 1: the comma may be a delimiter or a decimal mark; give the option `delimiter` or `decimal`",
         parts.data[0].line);
}

// "1 120" may be two cells, or one of over a thousand.
void require_no_spaces(Rows data) {
  for (const Row& row : data)
    if (row.cells[0].find(' ') != std::string_view::npos && row.cells[0][0] <= '9')
      fail("line {}, column 1: the space may be a delimiter or a mark for thousands; give the option `delimiter`",
           row.line);
}

class TableReader {
 public:
  TableReader(const Parts& parts, const TableOptions& options, char delimiter)
      : parts_(parts), options_(options), delimiter_(delimiter) {
    const Row& first = parts.header != nullptr ? *parts.header : parts.data[0];
    width_ = first.width();
    for (const Row& row : parts.data) width_ = std::max(width_, std::min(row.width(), first.cells.size()));
    for (const Row& row : parts.data)
      if (row.cells.size() < width_ || row.width() > width_)
        fail("line {}, column {}: this row has {} cells, but line {} has {}", row.line,
             std::min(row.cells.size(), width_) + 1, row.cells.size() < width_ ? row.cells.size() : row.width(),
             first.line, width_);
    for (std::size_t i = 0; i < width_ && parts.header != nullptr; ++i) {
      std::string_view name = first.cells[i];
      if (i == 0 && name.starts_with("# ")) name.remove_prefix(2);  // As NumPy writes a header.
      names_.push_back(unescaped(name));
    }
    choose_columns();
  }

  Table read() const {
    const char decimal = options_.decimal ? *options_.decimal : decimal_mark();
    Table table{{}, allocate_tensor({std::ssize(parts_.data), std::ssize(columns_)}, f64)};
    double* next = table.values.data<double>().data();
    for (const Row& row : parts_.data)
      for (const std::size_t column : columns_) *next++ = value_at(row, column, decimal);
    for (const std::size_t column : names_.empty() ? std::vector<std::size_t>() : columns_)
      table.names.push_back(names_[column]);
    return table;
  }

 private:
  void choose_columns() {
    for (const std::string& name : options_.columns) {
      if (const auto count = std::ranges::count(names_, name); count != 1) {
        std::string known;
        for (const std::string& other : names_) known += (known.empty() ? "" : ", ") + excerpt(other);
        fail("it has {} column called {}; {}", count == 0 ? "no" : "more than one", excerpt(name),
             known.empty() ? "it has no header" : "it has " + known);
      }
      columns_.push_back(static_cast<std::size_t>(std::ranges::find(names_, name) - names_.begin()));
    }
    // A sheet may have empty columns anywhere.
    for (std::size_t column = 0; column < width_ && options_.columns.empty(); ++column) {
      const auto is_blank = [&](const Row& row) { return row.cells[column].empty(); };
      if (!(names_.empty() || names_[column].empty()) || !std::ranges::all_of(parts_.data, is_blank))
        columns_.push_back(column);
    }
  }

  [[noreturn]] void refuse(const Row& row, std::size_t column, std::string_view fault) const {
    fail("line {}, column {}{}: {} {}", row.line, column + 1,
         names_.empty() ? "" : fmt::format(" ({})", excerpt(names_[column])),
         row.cells[column].empty() ? "the empty cell" : excerpt(row.cells[column]), fault);
  }

  // The first cell that makes sense under only one mark decides for the whole file.
  char decimal_mark() const {
    const Row* doubtful = nullptr;
    std::size_t doubtful_column = 0;
    for (const Row& row : parts_.data)
      for (const std::size_t column : columns_) {
        const std::string_view cell = row.cells[column];
        if (cell.find_first_of(".,") == std::string_view::npos) continue;
        const bool takes_point = number_in(cell, '.').has_value(), takes_comma = number_in(cell, ',').has_value();
        if (takes_point != takes_comma) return takes_point ? '.' : ',';
        // Semicolons are the sign of a country where 1.234 may be over a thousand.
        const bool is_doubtful = takes_point && (delimiter_ == ';' || cell.find(',') != std::string_view::npos);
        if (is_doubtful && doubtful == nullptr) std::tie(doubtful, doubtful_column) = std::pair(&row, column);
      }
    if (doubtful != nullptr)
      refuse(*doubtful, doubtful_column, "may have a decimal mark or a mark for thousands; give the option `decimal`");
    return '.';
  }

  double value_at(const Row& row, std::size_t column, char decimal) const {
    const std::string_view cell = row.cells[column];
    if (const std::optional<double> number = number_in(cell, decimal)) return *number;
    if (is_missing(cell) && options_.missing) return *options_.missing;
    if (is_missing(cell)) refuse(row, column, "is not a number; the option `missing` can give it one");
    if (std::ranges::none_of(parts_.data, [&](const Row& other) { return is_number(other.cells[column]); }) &&
        !names_.empty())
      refuse(row, column, "is not a number; the option `columns` can leave this column out");
    if (is_number(cell)) refuse(row, column, fmt::format("is not a number where the decimal mark is \"{}\"", decimal));
    const bool may_be_header = parts_.header == nullptr && &row == parts_.data.data() && !options_.header;
    refuse(row, column,
           may_be_header ? "is not a number; if this line is a header, give the option `header`" : "is not a number");
  }

  const Parts& parts_;
  const TableOptions& options_;
  char delimiter_;
  std::size_t width_ = 0;
  std::vector<std::string> names_;
  std::vector<std::size_t> columns_;
};

}  // namespace

Table read_table(Reader& reader, const TableOptions& options, bool is_named_tsv) {
  if (options.decimal && options.decimal != '.' && options.decimal != ',')
    fail("the decimal mark must be \".\" or \",\"");
  if (is_npz(reader)) fail("it is a zip file, such as a workbook; save the sheet as CSV");
  std::string text = as_utf8(reader.read_rest("its lines"));
  if (text.ends_with('\x1A')) text.pop_back();  // The end of a file, under DOS.
  std::optional<char> delimiter = options.delimiter;
  // Excel's way to name the delimiter. Its line is left blank, so the others keep their numbers.
  if (text.starts_with("sep=") && text.find_first_of("\r\n") == 5) {
    delimiter = delimiter.value_or(text[4]);
    text.erase(0, 5);
  }
  const bool is_stated = delimiter.has_value();
  if (!is_stated) delimiter = likely_delimiter(text);
  if (!is_stated && delimiter == ',' && options.decimal == ',' && text.find('"') == std::string::npos)
    delimiter.reset();
  if (delimiter == '\n' || delimiter == '\r' || delimiter == '"')
    fail("a line break or a quote cannot be the delimiter");

  const std::vector<Row> rows = rows_of(text, delimiter.value_or('\t'));
  const Parts parts = rows.empty() ? Parts() : parts_of(rows, options);
  if (parts.data.empty()) fail("it has no rows of numbers");
  if (!delimiter) require_no_spaces(parts.data);
  if (!is_stated && delimiter == ',') {
    require_clear_commas(parts);
    if (is_named_tsv && parts.header == nullptr && parts.data[0].cells.size() == 2)
      fail("line {}, column 1: in a TSV file the comma may be a decimal mark; give the option `delimiter` or `decimal`",
           parts.data[0].line);
  }
  return TableReader(parts, options, delimiter.value_or('\t')).read();
}

void write_table(Sink out, const Tensor& tensor, char delimiter) {
  const Extents& shape = tensor.shape();
  if (shape.size() > 2 || tensor.size() == 0)
    fail<ShapeError>("a table has rows and columns, but the shape is {}", str(shape));
  const std::int64_t columns = shape.size() == 2 ? shape[1] : 1;
  with_type(tensor.dtype(), [&]<class T>(T) {
    std::int64_t written = 0;
    for (const T value : tensor.to(Device::cpu()).clone().template data<T>())
      out(fmt::format("{}{}", +value, ++written % columns == 0 ? '\n' : delimiter));
  });
}

}  // namespace tenon::io
