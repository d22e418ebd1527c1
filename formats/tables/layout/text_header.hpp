// Finds the header of a table that has columns of text, where a row of words may as well be data.
#pragma once

#include "formats/tables/layout/table_parts.hpp"

namespace tenon::io {

// Whether the options allow for text in columns that they do not name.
bool may_have_text(const TableOptions& options);
bool has_column_of_text(Rows rows);
// Several words, and no number.
bool has_only_names(const Row& row);

// Refuses a first row that could as well be a header as not.
Parts parts_with_text(Rows rows, const TableOptions& options, char delimiter);
// Leaves out a first row of data that has only units or dashes.
Parts without_units(Parts parts, const TableOptions& options);

}  // namespace tenon::io
