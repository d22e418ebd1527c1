#include "autodiff/sparsity/bands.hpp"

#include <map>

#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::sparsity {
namespace {

// Few rows do not repay the extra kernels, and long ones are gathered as fast as they are stacked.
constexpr std::size_t least_rows = 64, longest_row = 8;

// A diagonal is often a sum of shifted vectors. A part of it is then taken from those, and the whole is never made.
Var part_of_sum(const Var& vector, std::int64_t first, std::int64_t end, int depth = 0) {
  constexpr int deepest = 4;
  const VarSpan x = operands_of(vector);
  if (first == 0 && vector.dim(0) == end) return vector;
  if (is_function(op_of(vector), Fn::add) && depth < deepest)
    return part_of_sum(x[0], first, end, depth + 1) + part_of_sum(x[1], first, end, depth + 1);
  const auto* embed = made_by<Embed>(vector);
  if (embed == nullptr || embed->region.steps[0] != 1) return narrowed(vector, 0, first, end - first);
  const std::int64_t shift = extent_of(embed->region.starts[0]);
  const std::int64_t from = std::max(first, shift), to = std::min(end, shift + extent_of(x[0].dim(0)));
  if (from >= to) return zeros({end - first}, vector.dtype());
  const Var inner = narrowed(x[0], 0, from - shift, to - from);
  return from == first && to == end ? inner : emit(Embed{{{from - first}, {to - from}, {1}}, {end - first}}, {inner});
}

// From just the stretch of each diagonal that is read.
Var gathered(const Vars& diagonals, std::span<const Place> places) {
  struct Stretch {
    std::int64_t first, end, start_in_all = 0;
  };
  std::map<std::size_t, Stretch> stretches;
  for (const auto [diagonal, position] : places) {
    Stretch& stretch = stretches.try_emplace(diagonal, Stretch{position, position}).first->second;
    stretch = {std::min(stretch.first, position), std::max(stretch.end, position + 1)};
  }
  Vars parts;
  for (std::int64_t length = 0; auto& [diagonal, stretch] : stretches) {
    parts.push_back(part_of_sum(diagonals[diagonal], stretch.first, stretch.end));
    stretch.start_in_all = std::exchange(length, length + stretch.end - stretch.first);
  }
  std::vector<std::int64_t> positions;
  for (const auto [diagonal, position] : places) {
    const Stretch& stretch = stretches[diagonal];
    positions.push_back(stretch.start_in_all + position - stretch.first);
  }
  return emit(Gather{}, {concatenate(parts), constant(Tensor::from(positions, {std::ssize(positions)}))});
}

}  // namespace

Var entries_at(const Vars& diagonals, std::span<const Place> places, std::size_t period) {
  if (period == 0 || period > longest_row) return gathered(diagonals, places);
  const auto repeats = [&](std::size_t i) {
    return i + period < places.size() && places[i + period].diagonal == places[i].diagonal &&
           places[i + period].position == places[i].position + 1;
  };
  std::size_t first = places.size() / 2, last = first;
  while (first > 0 && repeats(first - 1)) --first;
  while (repeats(last)) ++last;
  // The first and last rows of the run may be where a term of a sum begins or ends, so they are left out of it.
  first += period;
  const std::size_t rows = last > first ? (last - first) / period : 0;
  if (rows < least_rows || 2 * rows * period < places.size()) return gathered(diagonals, places);

  Vars columns;
  for (const auto [diagonal, position] : places.subspan(first, period))
    columns.push_back(part_of_sum(diagonals[diagonal], position, position + static_cast<std::int64_t>(rows)));
  return concatenate({gathered(diagonals, places.first(first)), reshape(stack(columns, 1), {-1}),
                      gathered(diagonals, places.subspan(first + rows * period))});
}

}  // namespace tenon::sparsity
