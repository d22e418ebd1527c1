#include "formats/tables/splitting/splitter.hpp"

#include <algorithm>

#include "formats/errors.hpp"

namespace tenon::io {
namespace {

constexpr std::size_t block_bytes = 1U << 16U, none = std::string_view::npos;

bool is_line_end(char c) { return c == '\n' || c == '\r'; }

// Few cells have anything to trim.
inline std::string_view quickly_trimmed(std::string_view cell) {
  const auto is_visible_ascii = [](char c) { return c > ' ' && c <= '~'; };
  return cell.empty() || (is_visible_ascii(cell.front()) && is_visible_ascii(cell.back())) ? cell : trimmed(cell);
}

}  // namespace

bool starts_with_comment(std::string_view text) {
  if (!take(text, "#")) return false;
  const std::size_t next = std::min(text.find_first_not_of(' '), text.size());
  if (next == text.size() || is_line_end(text[next])) return true;
  return next > 0 && delimiters.find(text[next]) == none;
}

Splitter::Splitter(char delimiter) : delimiter_(delimiter) {
  for (const char c : {delimiter, '\n', '\r'}) ends_cell_[static_cast<unsigned char>(c)] = true;
  if (delimiter == ' ') ends_cell_['\t'] = true;
}

void Splitter::feed(std::string_view lines, bool are_last) {
  at_ = lines.data();
  end_ = at_ + lines.size();
  are_last_ = are_last;
}

inline std::string_view Splitter::until_delimiter() {
  const char *start = at_, *stop = at_;
  while (stop != end_ && !ends_cell_[static_cast<unsigned char>(*stop)]) ++stop;
  at_ = stop;
  return {start, stop};
}

bool Splitter::next(Row& row) {
  if (at_ == end_) return false;
  const char* start = at_;
  row.line = line_;
  row.cells.clear();
  row.is_first_quoted = false;
  row.is_all_quoted = true;
  row.is_comment = *at_ == '#' && starts_with_comment(rest());
  if (row.is_comment) {
    add_comment(row);
  } else if (!add_cells(row)) {
    at_ = start;
    line_ = row.line;
    return false;
  }
  if (at_ == end_) return true;
  // The first is what a text file on Windows makes of the second.
  at_ += *at_ == '\n' ? 1 : rest().starts_with("\r\r\n") ? 3 : rest().starts_with("\r\n") ? 2 : 1;
  ++line_;
  return true;
}

bool Splitter::add_cells(Row& row) {
  for (;; ++at_) {
    while (at_ != end_ && (*at_ == ' ' || (*at_ == '\t' && delimiter_ == ' '))) ++at_;
    if (at_ != end_ && *at_ == '"') {
      if (!add_quoted_cell(row)) return false;
    } else {
      row.is_all_quoted = false;
      const std::string_view cell = quickly_trimmed(until_delimiter());
      row.cells.emplace_back(cell.data(), cell.size());
    }
    if (at_ == end_ || is_line_end(*at_)) return true;
  }
}

bool Splitter::add_quoted_cell(Row& row) {
  if (row.cells.empty()) row.is_first_quoted = true;
  const char *open = at_, *close = at_ + 1;
  std::size_t feeds = 0, returns = 0;
  for (; close != end_; ++close) {
    if (*close > '"') continue;
    feeds += *close == '\n' ? 1U : 0U;
    returns += *close == '\r' ? 1U : 0U;
    if (*close != '"') continue;
    if (close + 1 == end_ || close[1] != '"') break;
    ++close;
  }
  if (close == end_ && row.is_comment) {
    row.cells.push_back(trimmed(until_delimiter()));
    return true;
  }
  if (close == end_ && !are_last_) return false;
  at_ = close == end_ ? end_ : close + 1;
  const bool ends_at_quote = quickly_trimmed(until_delimiter()).empty();
  // A title may only start with a quotation. But a stray quote must not swallow the rows up to the next one.
  if (close == end_ || (!ends_at_quote && feeds + returns > 0))
    fail("line {}, column {}: the quotes are not closed", line_, row.cells.size() + 1);
  line_ += std::max(feeds, returns);
  row.cells.push_back(ends_at_quote ? quickly_trimmed({open + 1, close}) : std::string_view(open, at_));
  return true;
}

// It ends with its line, whatever quotes it opens.
void Splitter::add_comment(Row& row) {
  const std::string_view text(at_, std::find_if(at_, end_, is_line_end));
  at_ += text.size();
  if (text == "#") return row.cells.push_back(text);  // It may name a single column.
  // NumPy writes the header as it is given, so names above spaces often have commas between them.
  Splitter words(delimiter_ == ' ' && text.find(',') != none ? ',' : delimiter_);
  words.feed(text.substr(1), true);
  words.add_cells(row);
}

bool RowStream::next(Row& row) {
  while (!splitter_.next(row)) {
    if (offset_ == text_.size()) return false;
    block_.erase(0, fed_ - splitter_.rest().size());
    // It doubles for a long row, which is then not split too often.
    text_.append(block_, offset_, std::max(block_bytes, block_.size()));
    const bool is_last = offset_ == text_.size();
    const std::string_view lines = is_last ? std::string_view(block_) : whole_lines_of(block_);
    fed_ = lines.size();
    splitter_.feed(lines, is_last);
  }
  return true;
}

bool is_empty(const Row& row, bool is_below_one_cell) {
  if (!row.cells[0].empty()) return row.cells[0][0] == '`' && row.cells.size() == 1 && row.cells[0].starts_with("```");
  return row.filled() == 0 && !(row.is_first_quoted && row.cells.size() == 1 && is_below_one_cell);
}

std::vector<Row> rows_in(std::string_view lines, char delimiter, bool are_last) {
  Splitter splitter(delimiter);
  splitter.feed(lines, are_last);
  std::vector<Row> rows;
  std::size_t bytes = 0;
  for (Row row; splitter.next(row);) {
    if (is_empty(row, !rows.empty() && rows.back().cells.size() == 1)) continue;
    bytes += sizeof(Row) + row.cells.size() * sizeof(std::string_view);
    require_memory(static_cast<std::int64_t>(bytes), "its cells");
    rows.push_back(row);
  }
  return rows;
}

}  // namespace tenon::io
