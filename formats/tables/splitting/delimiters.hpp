// Works out what stands between the cells of a table.
#pragma once

#include "formats/tables/cells/cells.hpp"

namespace tenon::io {

// The comma, semicolon, tab or bar that stands between the cells of most lines, if one does.
std::optional<char> likely_delimiter(std::string_view text);
// For rows in which none of those stands: whether spaces do. Not if they could all be marks for thousands.
bool are_cut_by_spaces(Rows lines);
// For a table whose text may hold another delimiter in most lines, as "7,Comedy|Drama" does.
char most_regular_delimiter(std::string_view text, char likely);
// For rows that are cut at tabs: whether spaces stand between their first numbers, so that tabs are only more space.
bool mix_spaces_with_tabs(Rows rows);

}  // namespace tenon::io
