// Tells a table's titles, header and data apart.
#pragma once

#include <tenon/io.hpp>

#include "formats/tables/cells/cells.hpp"

namespace tenon::io {

// Views of one list of rows. A row of units may lie between the header and the data.
struct Parts {
  Rows titles = {};
  const Row* header = nullptr;
  Rows data = {};
};

// That of most rows, without the empty cells at their ends.
std::size_t usual_width(Rows rows);

// It first removes the comments that are no part of the table, and gives a header that lacks it a cell for the index.
Parts parts_of(std::vector<Row>& rows, const TableOptions& options, char delimiter);

}  // namespace tenon::io
