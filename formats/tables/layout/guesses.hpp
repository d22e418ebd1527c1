// What a table's columns are taken to hold, before a pass over all its rows.
#pragma once

#include <set>

#include "formats/tables/layout/layout.hpp"

namespace tenon::io {

struct Guesses {
  explicit Guesses(const TableOptions& options)
      : encodes(options.encode || !options.like.empty()), decimal(options.decimal) {}

  // That of most of its first cells. Dates whose order is in doubt are text until all of them are known.
  TableColumn::Kind kind_of(const Layout& layout, std::size_t column, const TableColumn* like) const;

  bool encodes;
  std::optional<char> decimal;
  std::set<std::size_t> found_text;  // The columns in which an earlier pass came upon text.
};

// For each column that is read, its twin in the option `like`, or null.
std::vector<const TableColumn*> twins_in_like(const Layout& layout);

}  // namespace tenon::io
