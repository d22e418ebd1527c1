#include "formats/logs/csv_log.hpp"

#include <charconv>

#include "formats/errors.hpp"
#include "formats/reader.hpp"

namespace tenon::io {
namespace {

namespace fs = std::filesystem;

// A spreadsheet would run a cell that starts like a formula, quoted or not, unless an apostrophe comes first.
std::string cell_for(const std::string& text) {
  const std::string guarded = text.find_first_of("=+-@\t\r\n") == 0 ? '\'' + text : text;
  if (guarded.find_first_of(",;\"\t\r\n") == std::string::npos) return guarded;
  std::string cell = "\"";
  for (const char c : guarded) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string header_for(const std::vector<std::string>& columns) {
  std::string header;
  for (const std::string& column : columns) header += (header.empty() ? "" : ",") + cell_for(column);
  return header + '\n';
}

// The length of the first whole rows whose counts are at most `last`.
std::size_t length_of_rows(std::string_view rows, std::int64_t last) {
  std::size_t length = 0;
  for (std::size_t end = rows.find('\n'); end != std::string_view::npos; end = rows.find('\n', length)) {
    std::int64_t count = 0;
    if (std::from_chars(&rows[length], &rows[end], count).ec != std::errc() || count > last) break;
    length = end + 1;
  }
  return length;
}

void set_aside(const fs::path& path) {
  for (int number = 1;; ++number) {
    const fs::path free = fs::path(path).replace_extension(fmt::format("{}.csv", number));
    if (!exists(free)) return rename(path, free);
  }
}

// Whether the file is there afterwards.
bool cut_back(const fs::path& path, const std::string& header, std::int64_t rows_done) try {
  if (!exists(path)) return false;
  std::string text;
  read_file(path, [&](Reader& reader) { text = reader.read_rest("its rows"); });
  const std::size_t kept =
      text.starts_with(header) ? length_of_rows(std::string_view(text).substr(header.size()), rows_done) : 0;
  const bool is_continued = kept > 0 || text == header;
  is_continued ? resize_file(path, header.size() + kept) : set_aside(path);
  return is_continued;
} catch (const fs::filesystem_error& error) {
  fail("{}: {}", path.string(), error.code().message());
}

}  // namespace

CsvLog::CsvLog(const fs::path& path, const std::vector<std::string>& columns, std::int64_t rows_done) : file_(path) {
  const std::string header = header_for(columns);
  if (!cut_back(path, header, rows_done)) file_.add(header);
}

void CsvLog::add_row(std::int64_t count, std::span<const double> values) {
  std::string row = std::to_string(count);
  for (const double value : values) row += fmt::format(",{}", value);
  file_.add(row + '\n');
}

}  // namespace tenon::io
