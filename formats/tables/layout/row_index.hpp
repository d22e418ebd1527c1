// The column of row labels that pandas and R write first, and give no name:
//
//     to_csv       write.csv      write.table
//     ,a,b         "","a","b"     "a" "b"
//     0,1.5,2      "1",1.5,2      "1" 1.5 2
#pragma once

#include "formats/tables/cells/cells.hpp"

namespace tenon::io {

// None, or what pandas and readr call such a column when they read it, and then write if they save it again.
bool is_name_of_index(std::string_view name);
// Every row has one, in any order, and they are no measurements.
bool holds_row_labels(Rows data, std::size_t column);

// Whether a row that starts with an empty cell could be a header beside a row index, and whether it clearly is one.
bool may_head_row_index(const Row& row, Rows below);
bool heads_row_index(const Row& row, Rows below);

// Whether the header is one cell short because it has none for the row index.
bool leaves_out_row_index(const Row& header, Rows below, char delimiter);

}  // namespace tenon::io
