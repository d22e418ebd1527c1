// The positions of a sparse matrix's entries, in compressed rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenon::sparsity {

using Index = std::uint32_t;  // Of a row, a column or a colour.

struct Pattern {
  std::size_t width = 0;
  std::vector<std::size_t> starts = {0};  // Where each row starts in `columns`, and then where the last one ends.
  std::vector<Index> columns = {};        // Ascending within a row.

  std::size_t height() const { return starts.size() - 1; }
  std::size_t length(std::size_t row) const { return starts[row + 1] - starts[row]; }
  std::span<const Index> operator[](std::size_t row) const { return {columns.data() + starts[row], length(row)}; }
  // The columns that were added since the last call make a row.
  void end_row() { starts.push_back(columns.size()); }

  Pattern transposed() const;
  // With the mirror image of each entry too.
  Pattern symmetrised() const;
  Pattern lower_triangle() const;
};

}  // namespace tenon::sparsity
