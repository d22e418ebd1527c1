#include "autodiff/sparsity/pattern.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::sparsity {

Pattern Pattern::transposed() const {
  Pattern other{height(), std::vector<std::size_t>(width + 1), std::vector<Index>(columns.size())};
  for (const Index column : columns) ++other.starts[column + 1];
  std::partial_sum(other.starts.begin(), other.starts.end(), other.starts.begin());
  std::vector<std::size_t> next = other.starts;
  for (Index row = 0; row < height(); ++row)
    for (const Index column : (*this)[row]) other.columns[next[column]++] = row;
  return other;
}

Pattern Pattern::symmetrised() const {
  const Pattern mirror = transposed();
  Pattern both{width};
  for (std::size_t row = 0; row < height(); ++row) {
    std::ranges::set_union((*this)[row], mirror[row], std::back_inserter(both.columns));
    both.end_row();
  }
  return both;
}

Pattern Pattern::lower_triangle() const {
  Pattern lower{width};
  for (std::size_t row = 0; row < height(); ++row) {
    const std::span<const Index> all = (*this)[row];
    lower.columns.insert(lower.columns.end(), all.begin(), std::ranges::upper_bound(all, row));
    lower.end_row();
  }
  return lower;
}

}  // namespace tenon::sparsity
