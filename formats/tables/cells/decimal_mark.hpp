// Reads numbers while finding their decimal mark. The first cell that makes sense under only one mark decides for the
// whole file, and until then the mark is taken to be a point.
#pragma once

#include "formats/tables/layout/layout.hpp"

namespace tenon::io {

class DecimalMark {
 public:
  DecimalMark(std::optional<char> known, char delimiter)
      : mark_(known.value_or('.')), is_known_(known), delimiter_(delimiter) {}

  // False if the cell is no number.
  bool read(const Row& row, std::size_t column, double& number) {
    const std::string_view cell = row.cells[column];
    if (!is_known_)
      for (const char c : cell)
        if (c == '.' || c == ',') {
          learn_from(row, column);
          break;
        }
    if (read_plain_number(cell, mark_, number)) return true;
    const std::optional<double> dressed = number_in(cell, mark_);
    number = dressed.value_or(0);
    return dressed.has_value();
  }

  char mark() const { return mark_; }
  // Whether it turned out to be a comma after some cells were read as if it were a point.
  bool has_misread() const { return has_guessed_ && mark_ == ','; }
  // Refuses a cell that could mean two things, if no other has shown the mark.
  void require_no_doubt(const Layout& layout) const;

 private:
  void learn_from(const Row& row, std::size_t column);

  char mark_;
  bool is_known_, has_guessed_ = false;
  char delimiter_;
  std::optional<Place> doubtful_;
};

}  // namespace tenon::io
