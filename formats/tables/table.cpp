// Tables as people and programs save them. Whatever could be read in two ways is refused.
#include <algorithm>

#include "core/array.hpp"
#include "formats/encoding.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"
#include "formats/tables/row_index.hpp"
#include "formats/tables/table_parts.hpp"

namespace tenon::io {
namespace {

// "price" above "1,5" may be a title over two columns, or the name of one. So may "1,5" alone in a TSV file.
bool has_doubtful_commas(const Parts& parts, bool is_named_tsv) {
  const auto could_be_one_number = [](const Row& row) {
    return row.cells.size() == 2 && number_in(fmt::format("{},{}", row.cells[0], row.cells[1]), ',');
  };
  if (parts.header != nullptr) return false;
  if (is_named_tsv && parts.data[0].cells.size() == 2) return true;
  return !parts.titles.empty() && parts.titles.back().cells.size() == 1 &&
         std::ranges::all_of(parts.data, could_be_one_number);
}

// "1 120" may be two cells, or one of over a thousand.
void require_no_spaces(Rows data) {
  for (const Row& row : data)
    if (row.cells[0].find(' ') != std::string_view::npos && row.cells[0][0] <= '9')
      fail(
          "line {}, column 1: the space may be a delimiter or a mark for thousands; give the option `delimiter`, as a "
          "space for several cells or as a comma for one",
          row.line);
}

class TableReader {
 public:
  TableReader(const Parts& parts, std::span<const EmptyRow> empty_rows, const TableOptions& options, char delimiter)
      : parts_(parts), empty_rows_(empty_rows), options_(options), delimiter_(delimiter) {
    const Row& first = parts.header != nullptr ? *parts.header : parts.data[0];
    width_ = first.width();
    for (const Row& row : parts.data) width_ = std::max(width_, std::min(row.width(), first.cells.size()));
    for (const Row& row : parts.data)
      if (row.cells.size() < width_ || row.width() > width_)
        fail("line {}, column {}: this row has {} cells, but line {} has {}", row.line,
             std::min(row.cells.size(), width_) + 1, row.cells.size() < width_ ? row.cells.size() : row.width(),
             first.line, width_);
    for (std::size_t i = 0; i < width_ && parts.header != nullptr; ++i) names_.push_back(unescaped(first.cells[i]));
    find_row_index();
    choose_columns();
  }

  Table read() const {
    const char decimal = options_.decimal ? *options_.decimal : decimal_mark();
    const std::vector<std::size_t> gaps = lines_of_missing_rows();
    Table table{{},
                allocate_tensor({std::ssize(parts_.data) + std::ssize(gaps), std::ssize(columns_)}, f64),
                !index_columns_.empty()};
    double* next = table.values.data<double>().data();
    auto gap = gaps.begin();
    for (const Row& row : parts_.data) {
      for (; gap != gaps.end() && *gap < row.line; ++gap)
        next = std::fill_n(next, columns_.size(), options_.missing.value_or(0));
      for (const std::size_t column : columns_) *next++ = value_at(row, column, decimal);
    }
    for (const std::size_t column : names_.empty() ? std::vector<std::size_t>() : columns_)
      table.names.push_back(names_[column]);
    return table;
  }

 private:
  // A sheet may have empty columns anywhere.
  bool is_blank(std::size_t column) const {
    return (names_.empty() || names_[column].empty()) &&
           std::ranges::all_of(parts_.data, [&](const Row& row) { return row.cells[column].empty(); });
  }

  bool is_index(std::size_t column) const { return std::ranges::binary_search(index_columns_, column); }

  // It has several columns if it has several levels, or if the file was read and saved again. The last column is data.
  void find_row_index() {
    for (std::size_t column = 0; column + 1 < names_.size(); ++column) {
      if (is_blank(column)) continue;
      if (!is_name_of_index(names_[column]) || !holds_row_labels(parts_.data, column)) return;
      index_columns_.push_back(column);
    }
  }

  // Empty rows below the data are a sheet's padding, and so are those above it if there is no header.
  std::vector<std::size_t> lines_of_missing_rows() const {
    if (!options_.missing) return {};
    const Row& first = parts_.data.front();
    // The row before the first is the header, or its units.
    const std::size_t top = parts_.header != nullptr ? std::prev(&first)->line : first.line;
    std::vector<std::size_t> lines;
    for (const auto& [line, cell_count] : empty_rows_) {
      // A blank line is a row only where the other rows have one cell too.
      const bool is_row = cell_count == 1 ? first.cells.size() == 1 && line > first.line : cell_count >= width_;
      if (is_row && line > top && line < parts_.data.back().line) lines.push_back(line);
    }
    return lines;
  }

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
    for (std::size_t column = 0; column < width_ && options_.columns.empty(); ++column)
      if (!is_blank(column) && !(options_.drop_row_index && is_index(column))) columns_.push_back(column);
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
        // Nobody groups thousands before an exponent.
        if (takes_point && cell.find_first_of("eE") != std::string_view::npos) return cell[cell.find_first_of(".,")];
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
    if (is_number(cell)) refuse(row, column, fmt::format("is not a number where the decimal mark is \"{}\"", decimal));
    refuse(row, column, "is not a number" + advice_on(row, column));
  }

  // Names an option only where following it cannot turn a header into data, or data into a header.
  std::string advice_on(const Row& row, std::size_t column) const {
    const std::string_view cell = row.cells[column];
    const bool may_be_header = parts_.header == nullptr && &row == parts_.data.data() && !options_.header;
    const char* give_header =
        parts_.titles.empty() ? "give the option `header`" : "remove the titles above it and give the option `header`";
    if (may_be_header && column == 0 && may_head_row_index(row, parts_.data.subspan(1)))
      return fmt::format("; this line may be a header beside a row index, so {} to say whether it is", give_header);
    if (&row == parts_.data.data() && parts_.header != nullptr && width_ > 1 &&
        std::ranges::count(row.cells, "-") == std::ssize(row.cells))
      return "; if this line of dashes is only a rule or stands for units, remove it";
    if (is_missing(cell)) return "; the option `missing` can give it one";
    const auto has_number_here = [&](const Row& other) { return is_number(other.cells[column]); };
    if (std::ranges::none_of(parts_.data, has_number_here)) {
      if (is_index(column) && options_.columns.empty())
        return "; it names the row, and the option `drop_row_index` leaves such names out";
      return names_.size() > 1 ? "; the option `columns` can leave this column out" : "";
    }
    // Text among fractions is more likely a slip in the first row of data.
    const auto is_fraction = [](std::string_view other) { return is_number(other) && !is_whole_number(other); };
    if (may_be_header && !stands_for_value(cell) && (column == 0 || std::ranges::none_of(row.cells, is_fraction)))
      return fmt::format("; if this line is a header, {}", give_header);
    return "";
  }

  const Parts& parts_;
  std::span<const EmptyRow> empty_rows_;
  const TableOptions& options_;
  char delimiter_;
  std::size_t width_ = 0;
  std::vector<std::string> names_;
  std::vector<std::size_t> index_columns_, columns_;
};

// `is_certain` says that the delimiter is no mere guess. Without one, the text is one column, or has spaces.
Table table_in(std::string_view text, std::optional<char> delimiter, bool is_certain, const TableOptions& options,
               bool is_named_tsv) {
  const char cut_at = delimiter.value_or('\t');
  Sheet sheet = sheet_of(text, cut_at);
  const auto read_again = [&](std::optional<char> better) {
    sheet = {};
    return table_in(text, better, true, options, is_named_tsv);
  };
  if (!delimiter && are_cut_by_spaces(sheet.rows)) return read_again(' ');
  const Parts parts = parts_of(sheet.rows, options, cut_at);
  if (parts.data.empty()) fail("it has no rows of numbers");
  if (!delimiter) require_no_spaces(parts.data);
  if (!is_certain && delimiter == ',' && has_doubtful_commas(parts, is_named_tsv)) {
    if (options.decimal == ',') return read_again(std::nullopt);
    fail(
        "line {}, column 1: the comma may be a delimiter or a decimal mark; give it as the option `delimiter` or "
        "`decimal`",
        parts.data[0].line);
  }
  return TableReader(parts, sheet.empty_rows, options, cut_at).read();
}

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
  return table_in(text, delimiter, is_stated, options, is_named_tsv);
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
