// A CSV file that grows by a row at a time. Its first column counts the rows, so that a run can take it up again.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/logs/growing_file.hpp"

namespace tenon::io {

class CsvLog {
 public:
  // Keeps the rows of the file whose counts are at most `rows_done`. A file that has other columns, or none of whose
  // rows would be kept, is another run's: it is renamed, as steps.csv to steps.1.csv.
  CsvLog(const std::filesystem::path& path, const std::vector<std::string>& columns, std::int64_t rows_done);

  void add_row(std::int64_t count, std::span<const double> values);
  void flush() { file_.flush(); }

 private:
  GrowingFile file_;
};

}  // namespace tenon::io
