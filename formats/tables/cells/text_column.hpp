// Turns the cells of a column of text into codes, or into dates, once all of them are known.
#pragma once

#include "formats/tables/cells/labels.hpp"
#include "formats/tables/layout/layout.hpp"

namespace tenon::io {

// One column of a row-major matrix.
struct Strided {
  double* first;
  std::size_t size, stride;

  double& operator[](std::size_t row) const { return first[row * stride]; }
};

// Thrown for a cell whose line is still to be found.
struct BadLabel {
  std::string cell;
  std::string fault = {};  // Empty if it should have been a number.
};

// The fault of a date or time that cannot be read.
std::string date_fault();
// The fault of a time that has a zone where others have none, or the reverse.
std::string zone_fault(bool has_zone);

// The values start as ids in `labels`. Sets the column's kind and labels. `like` is its twin in another table, or null.
void encode_text(const Layout& layout, Labels labels, Strided values, const TableColumn* like, TableColumn& column,
                 std::vector<std::string>& notes);

}  // namespace tenon::io
