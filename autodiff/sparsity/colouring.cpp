#include "autodiff/sparsity/colouring.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "core/function_ref.hpp"

namespace tenon::sparsity {
namespace {

// Whether an entry is read from the product that its column is in.
using IsRead = FunctionRef<bool(Index row, Index column)>;

std::vector<Index> in_order(std::size_t count) {
  std::vector<Index> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Gives each column in turn the first colour that it can take. Colours are tried 64 at a time, as the bits of a word
// for each row, so no step goes over the pairs of columns in a row.
Colouring coloured(const Pattern& by_column, std::vector<Index> waiting, IsRead is_read) {
  using Colours = std::uint64_t;
  constexpr Colours all = ~Colours{0};
  struct Row {
    Colours present = 0, read = 0;
  };
  Colouring colouring{std::vector(by_column.height(), no_colour)};
  std::erase_if(waiting, [&](Index column) {
    return std::ranges::none_of(by_column[column], [&](Index row) { return is_read(row, column); });
  });
  while (!waiting.empty()) {
    const std::size_t first_colour = colouring.count;
    std::vector<Row> rows(by_column.width);
    std::vector<Index> left;
    for (const Index column : waiting) {
      const std::span<const Index> entries = by_column[column];
      Colours taken = 0;
      for (auto row = entries.begin(); row != entries.end() && taken != all; ++row)
        taken |= is_read(*row, column) ? rows[*row].present : rows[*row].read;
      if (taken == all) {
        left.push_back(column);
        continue;
      }
      const auto bit = static_cast<std::size_t>(std::countr_one(taken));
      colouring.colours[column] = static_cast<Index>(first_colour + bit);
      colouring.count = std::max(colouring.count, first_colour + bit + 1);
      for (const Index row : entries) {
        rows[row].present |= Colours{1} << bit;
        if (is_read(row, column)) rows[row].read |= Colours{1} << bit;
      }
    }
    waiting = std::move(left);
  }
  return colouring;
}

// The ways to share a Jacobian's entries between the two modes.
enum class Split : std::uint8_t { forward, reverse, dense_rows_in_reverse, dense_columns_forward };

struct Sharing {
  const Pattern &by_row, &by_column;
  Split split;

  bool is_forward(Index row, Index column) const {
    constexpr std::size_t dense = 4;  // A line is dense if it is this many times as long as one that crosses it.
    if (split == Split::dense_rows_in_reverse) return by_row.length(row) <= dense * by_column.length(column);
    if (split == Split::dense_columns_forward) return by_column.length(column) > dense * by_row.length(row);
    return split == Split::forward;
  }

  // In halves of a forward product. The entries of a row that are read forwards need a colour each, and so do those of
  // a column in reverse. A reverse product is taken to cost half as much again, as it must keep its residuals. Using
  // both modes costs one product more, for the second pass over the graph.
  std::size_t least_cost() const {
    std::vector<std::size_t> forward(by_row.height() + 1), reverse(by_row.width + 1);
    for (Index row = 0; row < by_row.height(); ++row)
      for (const Index column : by_row[row]) ++(is_forward(row, column) ? forward[row] : reverse[column]);
    const std::size_t forwards = std::ranges::max(forward), reverses = std::ranges::max(reverse);
    return 2 * forwards + 3 * reverses + (forwards > 0 && reverses > 0 ? 2 : 0);
  }
};

Split split_for(const Pattern& by_row, const Pattern& by_column, SparseMode mode) {
  if (mode != SparseMode::automatic) return mode == SparseMode::forward ? Split::forward : Split::reverse;
  constexpr std::array splits{Split::forward, Split::reverse, Split::dense_rows_in_reverse,
                              Split::dense_columns_forward};
  std::vector<std::size_t> costs;
  for (const Split split : splits) costs.push_back(Sharing{by_row, by_column, split}.least_cost());
  return splits.at(static_cast<std::size_t>(std::ranges::min_element(costs) - costs.begin()));
}

}  // namespace

Compression compressed(const Pattern& pattern, SparseMode mode) {
  const Pattern by_column = pattern.transposed();
  const Sharing sharing{pattern, by_column, split_for(pattern, by_column, mode)};
  const auto forward = [&](Index row, Index column) { return sharing.is_forward(row, column); };
  const auto reverse = [&](Index column, Index row) { return !sharing.is_forward(row, column); };
  Compression made{coloured(by_column, in_order(pattern.width), forward),
                   coloured(pattern, in_order(pattern.height()), reverse),
                   {}};
  const std::size_t first_reverse = made.of_columns.count * pattern.height();
  for (Index row = 0; row < pattern.height(); ++row)
    for (const Index column : pattern[row])
      made.positions.push_back(static_cast<std::int64_t>(
          forward(row, column) ? made.of_columns.colours[column] * pattern.height() + row
                               : first_reverse + made.of_rows.colours[row] * pattern.width + column));
  return made;
}

Compression compressed_by_symmetry(const Pattern& pattern, const Pattern& wanted) {
  const auto comes_first = [&](Index a, Index b) {
    return pattern.length(a) != pattern.length(b) ? pattern.length(a) > pattern.length(b) : a < b;
  };
  const auto is_read = [&](Index row, Index column) { return !comes_first(row, column); };
  std::vector<Index> order = in_order(pattern.width);
  std::ranges::sort(order, comes_first);
  Compression made{coloured(pattern, std::move(order), is_read), {}, {}};
  for (Index row = 0; row < wanted.height(); ++row)
    for (const Index column : wanted[row]) {
      const auto [first, second] = std::minmax(row, column, comes_first);
      made.positions.push_back(static_cast<std::int64_t>(made.of_columns.colours[first] * pattern.height() + second));
    }
  return made;
}

}  // namespace tenon::sparsity
