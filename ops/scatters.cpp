// The writes are sorted by place, which makes a run of them for each. A write then takes in the one 1 before it in
// its run, then the one 2 before, 4 before and so on, until the last of each run holds the whole of it:
//
//     places   0  0  0  2  2
//     values   5  1  3  4  7    ->    5  5  3  4  7    ->    5  5  5  4  7      (for the maximum)
//
// A plain scatter keeps those last writes. So there is a pass over whole rows for each doubling of the longest run.
#include "ops/scatters.hpp"

#include <tenon/control.hpp>

#include <bit>

#include "ops/custom_rules.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

Var combined(Combine combine, const Var& a, const Var& b) {
  return combine == Combine::max ? maximum(a, b) : combine == Combine::min ? minimum(a, b) : a * b;
}

Var rows_at(const Var& rows, const Var& places) { return emit(Gather{}, {rows, places}); }

// Base and values are matrices, with one of `places` for each row of the values.
Var combined_rows(Combine combine, const Var& base, const Var& values, const Var& places) {
  const Var order = argsort(places), sorted = rows_at(places, order), write = emit(Iota{places.dim(0)});
  const Var earlier_in_run = write - cummax(where(sorted != shifted(sorted, 0, false, -1.0), write, 0), 0);
  const Var longest = amax(concatenate({earlier_in_run, zeros({1}, i64)}));
  const Origin origin = Site::origin();  // A loop takes its callbacks for the user's.
  const auto is_unfinished = [&](const Vars& carry) {
    const Site site(origin);
    return carry[0] <= longest;
  };
  const auto doubled = [&](const Vars& carry) {
    const Site site(origin);
    const Var &distance = carry[0], &totals = carry[1];
    const Var with_earlier = combined(combine, totals, rows_at(totals, maximum(write - distance, 0)));
    return Vars{2 * distance, where(expand_dims(earlier_in_run >= distance, 1), with_earlier, totals)};
  };
  const auto most_doublings = std::bit_width(static_cast<std::uint64_t>(most_of(places.dim(0))));
  const Var totals = while_loop(is_unfinished, doubled, {ones({}, i64), rows_at(values, order)},
                                static_cast<std::int64_t>(most_doublings))[1];
  return emit(Scatter{false}, {base, combined(combine, rows_at(base, sorted), totals), sorted});
}

// The mean tangent of the elements that equal each extreme. The operands are base, values and places.
Var tangent_of_extremes(const Vars& x, const Var& extremes, const Vars& dx) {
  const Var &places = x[2], base_wins = gate(x[0] == extremes), value_wins = gate(x[1] == rows_at(extremes, places));
  const auto total = [&](const Var& of_base, const Var& of_values) {
    return emit(Scatter{true}, {of_base, of_values, places});
  };
  return total(where(base_wins, dx[0], 0), where(value_wins, dx[1], 0)) /
         total(as_dtype(base_wins, extremes.dtype()), as_dtype(value_wins, extremes.dtype()));
}

}  // namespace

Var scatter_combined(Combine combine, const Var& base, const Var& values, const Vars& positions) {
  if (combine == Combine::sum) return emit(Scatter{true}, joined(Vars{base, values}, positions));
  Var places = positions[0];
  for (int axis = 1; axis < std::ssize(positions); ++axis) places = places * base.dim(axis) + at(positions, axis);
  const Dim writes = product_of(places.shape()), width = product_of(part_of(base.shape(), positions.size()));
  const Vars operands{reshaped(base, {product_of(part_of(base.shape(), 0, positions.size())), width}),
                      reshaped(values, {writes, width}), reshaped(places, {writes})};
  const auto scattered = [&](const Vars& x) { return combined_rows(combine, x[0], x[1], x[2]); };
  const bool has_ties = combine != Combine::prod && is_float(base.dtype());
  return reshaped(has_ties ? with_rop(scattered, tangent_of_extremes, operands) : scattered(operands), base.shape());
}

}  // namespace tenon
