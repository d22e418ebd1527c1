// Tables as people and programs save them. Whatever could be read in two ways is refused.
//
// The first rows settle the delimiter, the header and the columns (`Layout`), and `read_values` then streams the data.
#include <algorithm>

#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"
#include "formats/tables/cells/dates.hpp"
#include "formats/tables/layout/text_header.hpp"
#include "formats/tables/splitting/delimiters.hpp"
#include "formats/tables/splitting/splitter.hpp"
#include "formats/tables/values.hpp"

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
    if (row.cells[0].find(' ') != std::string_view::npos && row.cells[0][0] <= '9' && !looks_like_moment(row.cells[0]))
      fail(
          "line {}, column 1: the space may be a delimiter or a mark for thousands; give the option `delimiter`, as a "
          "space for several cells or as a comma for one",
          row.line);
}

// The start of the text, from which the layout is worked out.
struct Head {
  std::string lines;
  bool is_whole;

  std::vector<Row> rows(std::optional<char> delimiter) const {
    return rows_in(lines, delimiter.value_or('\t'), is_whole);
  }
};

Head head_of(const Text& text, std::optional<char> delimiter) {
  constexpr std::ptrdiff_t least_rows = 50;
  for (std::size_t bytes = 1U << 16U;; bytes *= 2) {
    Head head{{}, bytes >= text.size()};
    std::size_t offset = 0;
    text.append(head.lines, offset, bytes);
    if (head.is_whole) return head;
    head.lines.resize(whole_lines_of(head.lines).size());
    const std::vector<Row> rows = head.rows(delimiter ? delimiter : likely_delimiter(head.lines));
    if (std::ranges::count(rows, false, &Row::is_comment) >= least_rows) return head;
  }
}

// Excel's way to name the delimiter. Its line is left blank, so the others keep their numbers.
std::optional<char> take_sep_line(Text& text) {
  std::string start;
  std::size_t offset = 0;
  text.append(start, offset, 6);
  if (!start.starts_with("sep=") || start.find_first_of("\r\n") != 5) return std::nullopt;
  text.skip(5);
  return start[4];
}

// Without one, the text is one column.
std::optional<char> guessed_delimiter(const Head& head, const TableOptions& options) {
  std::optional<char> delimiter = likely_delimiter(head.lines);
  if (delimiter && may_have_text(options)) delimiter = most_regular_delimiter(head.lines, *delimiter);
  if (delimiter == ',' && options.decimal == ',' && head.lines.find('"') == std::string::npos) delimiter.reset();
  if (!delimiter && are_cut_by_spaces(head.rows(delimiter))) return ' ';
  if (delimiter == '\t' && may_have_text(options) && mix_spaces_with_tabs(head.rows(delimiter))) return ' ';
  return delimiter;
}

// `is_certain` says that the delimiter is no mere guess.
Table table_in(const Text& text, const Head& head, std::optional<char> delimiter, bool is_certain,
               const TableOptions& options, bool is_named_tsv, std::vector<std::string>& notes) {
  const char cut_at = delimiter.value_or('\t');
  std::vector<Row> rows = head.rows(delimiter);
  if (rows.size() > 3 && may_hold_totals(rows.back())) rows.pop_back();  // It does not show what the data looks like.
  const Parts parts = parts_of(rows, options, cut_at);
  if (parts.data.empty()) fail("it has no rows of numbers");
  if (!delimiter) require_no_spaces(parts.data);
  if (!is_certain && delimiter == ',' && has_doubtful_commas(parts, is_named_tsv)) {
    if (options.decimal == ',') return table_in(text, head, std::nullopt, true, options, is_named_tsv, notes);
    fail(
        "line {}, column 1: the comma may be a delimiter or a decimal mark; give it as the option `delimiter` or "
        "`decimal`",
        parts.data[0].line);
  }
  Layout layout(parts, options, cut_at);
  return read_values(text, layout, notes);
}

}  // namespace

Table read_table(Reader& reader, const TableOptions& options, bool is_named_tsv, std::vector<std::string>& notes) {
  if (options.decimal && options.decimal != '.' && options.decimal != ',')
    fail("the decimal mark must be \".\" or \",\"");
  if (!options.columns.empty() && !options.positions.empty())
    fail("columns are picked by name or by position, not both");
  if (is_npz(reader)) fail("it is a zip file, such as a workbook; save the sheet as CSV");
  Text text(reader);
  const std::optional<char> in_file = take_sep_line(text), stated = options.delimiter ? options.delimiter : in_file;
  if (stated == '\n' || stated == '\r' || stated == '"') fail("a line break or a quote cannot be the delimiter");
  const Head head = head_of(text, stated);
  return table_in(text, head, stated ? stated : guessed_delimiter(head, options), stated.has_value(), options,
                  is_named_tsv, notes);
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
