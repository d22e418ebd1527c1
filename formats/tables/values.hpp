// Reads the data of a table straight into its tensor.
#pragma once

#include "formats/tables/layout/layout.hpp"
#include "formats/tables/splitting/text.hpp"

namespace tenon::io {

Table read_values(const Text& text, Layout& layout, std::vector<std::string>& notes);

}  // namespace tenon::io
