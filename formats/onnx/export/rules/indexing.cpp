// Gathers, scatters, and the check on their positions.
#include <cmath>

#include "formats/onnx/export/rules/rules.hpp"
#include "ops/parts.hpp"

namespace tenon::onnx::exporting {
namespace {

// ONNX's gathers and scatters make the check themselves, but always count negative positions from the end.
Var left_to_reader(const Var& positions, const Dim& extent) {
  const Var narrow = under_broadcast(positions);
  const auto* check = made_by<CheckIndex>(narrow);
  if (check == nullptr || check->extent != extent) return positions;
  const Var& unchecked = operands_of(narrow)[0];
  return expanded(check->wraps ? unchecked : where(unchecked < 0, full(extent, {i64, {}}), unchecked),
                  positions.shape());
}

// As GatherND and ScatterND take them: along a last axis.
Var as_coordinates(const Vars& positions) {
  Vars columns;
  for (const Var& along_axis : positions) columns.push_back(reshaped(along_axis, joined(along_axis.shape(), {1})));
  return emit(Concatenate{positions[0].rank()}, columns);
}

// The axis on which GatherElements would do the same, since the positions on all others only count.
std::optional<int> sole_chosen_axis(const Var& x, const Vars& positions) {
  if (std::ssize(positions) != x.rank() || positions[0].rank() != x.rank()) return std::nullopt;
  AxisList chosen = axis_range(0, x.rank());
  std::erase_if(chosen, [&](int axis) {
    return counts_along(at(positions, axis), axis) && positions[0].dim(axis) == x.dim(axis);
  });
  return chosen.size() == 1 ? std::optional(chosen[0]) : std::nullopt;
}

// One Gather, if one list of positions chooses, and each of the others only counts along an axis on which that one
// does not vary. Otherwise an empty Var.
Var as_plain_gather(const Var& x, const Vars& positions) {
  const int rank = positions[0].rank();
  AxisList counted, choosing;  // Axes of the positions, and of x.
  for (const int axis : axis_range(0, static_cast<int>(positions.size()))) {
    const AxisList free = other_axes(counted, rank);
    const auto along = std::ranges::find_if(free, [&](int other) {
      return positions[0].dim(other) == x.dim(axis) && counts_along(at(positions, axis), other);
    });
    if (along == free.end()) choosing.push_back(axis);
    if (along != free.end()) counted.push_back(*along);
  }
  if (choosing.size() != 1) return {};
  const int axis = choosing[0];
  const Var narrow = under_broadcast(at(positions, axis));
  const Shape aligned = joined(Shape(static_cast<std::size_t>(rank - narrow.rank()), 1), narrow.shape());
  if (picked(aligned, counted) != Shape(counted.size(), 1)) return {};

  const AxisList own = other_axes(counted, rank);
  const Var table = reshaped(left_to_reader(narrow, x.dim(axis)), picked(aligned, own));
  const Var rows = taken(x, expanded(table, picked(positions[0].shape(), own)), axis);
  AxisList order = counted;
  order.insert(order.begin() + axis, own.begin(), own.end());
  return permuted(rows, Transpose::inverse(joined(order, axis_range(rank, rows.rank()))));
}

// A scatter's operands as matrices. The base has a row for each place; the values and places, one for each write.
struct RowWrites {
  Var rows, values, places;

  explicit RowWrites(const Vars& x) {
    const Var& base = x[0];
    const Vars positions = part_of(x, 2);
    const Dim writes = product_of(positions[0].shape()), width = product_of(part_of(base.shape(), positions.size()));
    rows = reshaped(base, {product_of(part_of(base.shape(), 0, positions.size())), width});
    values = reshaped(x[1], {writes, width});
    places = reshaped(flat_positions(base.shape(), positions), {writes, 1});
  }

  Dim count() const { return values.dim(0); }

  // Not ScatterND, with which ONNX Runtime's threads lose sums at repeated places.
  Var reduced_into(const Var& base, const Var& terms, const char* reduction) const {
    return onnx_op("ScatterElements", {base, expanded(places, terms.shape()), terms}, type_of(base),
                   {{"reduction", reduction}});
  }
};

}  // namespace

bool counts_along(const Var& positions, int axis) {
  if (positions.dim(axis) == 1 && uniform_value(positions) == 0) return true;
  const Var narrow = under_broadcast(positions), line = under_reshape(narrow);
  const Shape ones(positions.shape().size(), 1);
  if (joined(part_of(ones, narrow.shape().size()), narrow.shape()) != with_item(ones, axis, positions.dim(axis)))
    return false;
  const auto* folded = made_by<Constant>(line);
  if (folded == nullptr) return made_by<Iota>(line) != nullptr;
  return std::ranges::all_of(folded->value.data<std::int64_t>(),
                             [next = std::int64_t{0}](std::int64_t position) mutable { return position == next++; });
}

Var as_gather_along_axis(const Var& transposed, Lowering& lowering) {
  const Var& rows = operands_of(transposed)[0];
  if (made_by<Gather>(rows) == nullptr || operands_of(rows).size() != 2 || !lowering.is_used_once(rows)) return {};
  const Var &table = operands_of(rows)[0], &positions = operands_of(rows)[1];
  const auto* moved = made_by<Transpose>(table);
  if (moved == nullptr || !std::ranges::is_sorted(part_of(moved->order, 1))) return {};
  const int axis = moved->order[0], count = positions.rank();
  const AxisList back =
      joined(joined(axis_range(count, count + axis), axis_range(0, count)), axis_range(count + axis, rows.rank()));
  if (made_by<Transpose>(transposed)->order != back) return {};
  return taken(operands_of(table)[0], left_to_reader(positions, table.dim(0)), axis);
}

Var lower(const CheckIndex& op, const Given& given) {
  const Var &x = given.x[0], extent = full(op.extent, {i64, {}});
  const Var positions = op.wraps ? where(x < 0, x + extent, x) : x;
  return failing_if(positions, (positions < 0) | (positions >= extent), "an index is out of range");
}

Var lower(const Gather&, const Given& given) {
  const Var& x = given.x[0];
  const Vars positions = part_of(given.x, 1);
  if (positions.size() == 1) return taken(x, left_to_reader(positions[0], x.dim(0)), 0);
  if (Var plain = as_plain_gather(x, positions); is_set(plain)) return plain;
  if (const std::optional<int> axis = sole_chosen_axis(x, positions))
    return onnx_op("GatherElements", {x, left_to_reader(at(positions, *axis), x.dim(*axis))}, type_of(given.y),
                   {{"axis", *axis}});
  return onnx_op("GatherND", {x, as_coordinates(positions)}, type_of(given.y));
}

Var lower(const Scatter& op, const Given& given) {
  const RowWrites writes(given.x);
  if (writes.count() == 0) return given.x[0];
  if (op.adds)
    return wrapped_to(writes.reduced_into(widened(writes.rows), widened(writes.values), "add"), given.y.dtype());
  Var values = writes.values;
  // ONNX does not say which of several writes to a place wins, so each brings the value of the last.
  if (writes.count() != 1 && !are_distinct(part_of(given.x, 2))) {
    const Dim places = writes.rows.dim(0);
    const Var last_write =
        writes.reduced_into(zeros_of({i64, {places, 1}}), positions_along({writes.count(), 1}, 0), "max");
    values = taken(values, taken(reshaped(last_write, {places}), reshaped(writes.places, {writes.count()}), 0), 0);
  }
  return onnx_op("ScatterND", {writes.rows, writes.places, values}, type_of(writes.rows));
}

Var lower(const ScatterExtremes& op, const Given& given) {
  const RowWrites writes(given.x);
  if (writes.count() == 0) return given.x[0];
  const Var extremes =
      writes.reduced_into(widened(writes.rows), widened(writes.values), op.combine == Combine::max ? "max" : "min");
  if (!is_float(given.y.dtype())) return plain_cast(extremes, given.y.dtype());
  // ONNX leaves open what they make of a NaN.
  const Var has_nan = writes.reduced_into(widened(isnan(writes.rows)), widened(isnan(writes.values)), "max") > 0;
  return where(has_nan, NAN, extremes);
}

}  // namespace tenon::onnx::exporting
