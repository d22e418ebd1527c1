#include "ops/scatters.hpp"

#include <tenon/control.hpp>

#include <bit>

#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/tracing.hpp"

namespace tenon {
namespace {

Var rows_at(const Var& rows, const Var& places) { return emit(Gather{}, {rows, places}); }

// Base and values are matrices, with one of `places` for each row of the values. It only multiplies, so its derivatives
// hold at zeros too.
//
// The writes are sorted by place, which makes a run of them for each. A write then takes in the one 1 before it in
// its run, then the one 2 before, 4 before and so on, until the last of each run holds the whole of it:
//
//     places   0  0  0  2  2
//     values   5  2  3  4  7    ->    5  10  6  4  28    ->    5  10  30  4  28
//
// A plain scatter keeps those last writes.
Var multiplied_rows(const Var& base, const Var& values, const Var& places) {
  const Var order = argsort(places), sorted = rows_at(places, order), write = emit(Iota{places.dim(0)});
  const Var earlier_in_run = write - cummax(where(sorted != shifted(sorted, 0, false, -1.0), write, 0), 0);
  const Var longest = amax(concatenate({earlier_in_run, zeros({1}, i64)}));
  const auto is_unfinished = [&](const Vars& carry) { return carry[0] <= longest; };
  const auto doubled = [&](const Vars& carry) {
    const Var &distance = carry[0], &totals = carry[1];
    const Var with_earlier = totals * rows_at(totals, maximum(write - distance, 0));
    return Vars{2 * distance, where(expand_dims(earlier_in_run >= distance, 1), with_earlier, totals)};
  };
  const auto most_doublings = std::bit_width(static_cast<std::uint64_t>(most_of(places.dim(0))));
  const Var totals = while_loop(at_this_site(is_unfinished), at_this_site(doubled),
                                {ones({}, i64), rows_at(values, order)}, static_cast<std::int64_t>(most_doublings))[1];
  return emit(Scatter{false}, {base, rows_at(base, sorted) * totals, sorted});
}

}  // namespace

Var scatter_combined(Combine combine, const Var& base, const Var& values, const Vars& positions) {
  if (combine == Combine::sum) return emit(Scatter{true}, joined(Vars{base, values}, positions));
  if (combine != Combine::prod) return emit(ScatterExtremes{combine}, joined(Vars{base, values}, positions));
  const Dim writes = product_of(positions[0].shape()), width = product_of(part_of(base.shape(), positions.size()));
  const Var rows = reshaped(base, {product_of(part_of(base.shape(), 0, positions.size())), width});
  const Var places = reshaped(flat_positions(base.shape(), positions), {writes});
  return reshaped(multiplied_rows(rows, reshaped(values, {writes, width}), places), base.shape());
}

}  // namespace tenon
