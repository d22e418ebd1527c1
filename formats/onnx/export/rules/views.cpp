// The ops that only arrange elements, but for Broadcast and Reshape, which the writer knows.
#include "formats/onnx/export/rules/rules.hpp"

namespace tenon::onnx::exporting {
namespace {

constexpr std::int64_t to_the_end = std::numeric_limits<std::int64_t>::max(), to_the_start = -to_the_end - 1;

// A bound that is a fixed distance before a named end is a negative number, which needs no Shape.
Dim as_bound(const Dim& position, const Dim& extent) {
  const std::optional<std::int64_t> from_end = (position - extent).known();
  if (position.known() || !from_end) return position;
  return *from_end < 0 ? *from_end : to_the_end;
}

Var positions_in(const Region& region, int axis) {
  const Var counts = emit(Iota{at(region.lengths, axis)});
  return counts * at(region.steps, axis) + full(at(region.starts, axis), type_of(counts));
}

}  // namespace

Var lower(const Transpose& op, const Given& given) {
  const Var& x = given.x[0];
  if (std::ranges::is_sorted(op.order)) return x;
  return onnx_op("Transpose", {x}, type_of(given.y), {{"perm", Extents(op.order.begin(), op.order.end())}});
}

Var lower(const Window& op, const Given& given) {
  Var x = given.x[0];
  Shape starts, ends, steps;
  AxisList axes;
  for (const int axis : axis_range(0, x.rank())) {
    const Dim extent = x.dim(axis), &start = at(op.region.starts, axis), &length = at(op.region.lengths, axis);
    const std::int64_t step = length == 1 ? 1 : at(op.region.steps, axis);
    const Dim end = start + length * step;
    if (op.region.axis_if_whole(given.x[0].shape(), axis)) continue;
    // Going backwards, an end of -1 would mean the last element.
    if (step < 0 && !end.known()) {
      x = taken(x, positions_in(op.region, axis), axis);
      continue;
    }
    axes.push_back(axis);
    starts.push_back(as_bound(start, extent));
    ends.push_back(step < 0 && is_negative(end) ? to_the_start : as_bound(end, extent));
    steps.emplace_back(step);
  }
  if (axes.empty()) return x;
  Vars operands{x, extent_list(starts), extent_list(ends), axis_list(axes)};
  if (steps != Shape(steps.size(), 1)) operands.push_back(extent_list(steps));
  return onnx_op("Slice", operands, type_of(given.y));
}

// An axis with a step is scattered, and the others are padded.
Var lower(const Embed& op, const Given& given) {
  Var x = given.x[0];
  Shape before(op.shape.size(), 0), after = before;
  for (const int axis : axis_range(0, x.rank())) {
    const Dim &extent = at(op.shape, axis), &length = at(op.region.lengths, axis);
    if (at(op.region.steps, axis) == 1 || length == 1) {
      // An empty region may start beyond the end.
      const Dim &start = at(op.region.starts, axis), room = extent - length;
      at(before, axis) = is_nonempty({length}) ? start : min_of(start, room);
      at(after, axis) = room - at(before, axis);
      continue;
    }
    const Var rows = moved_axis(x, axis, 0), base = zeros_of({x.dtype(), with_item(rows.shape(), 0, extent)});
    const Var places = reshaped(positions_in(op.region, axis), {length, 1});
    x = moved_axis(onnx_op("ScatterND", {base, places, rows}, type_of(base)), 0, axis);
  }
  const Shape pads = joined(before, after);
  return pads == Shape(pads.size(), 0) ? x : onnx_op("Pad", {x, extent_list(pads)}, type_of(given.y));
}

Var lower(const Concatenate& op, const Given& given) {
  Vars parts = given.x;
  std::erase_if(parts, [&](const Var& part) { return part.dim(op.axis) == 0; });
  return parts.size() == 1 ? parts[0] : onnx_op("Concat", parts, type_of(given.y), {{"axis", op.axis}});
}

Var lower(const Iota& op, const Given& given) {
  const Type number{i64, {}};
  return onnx_op("Range", {full(0.0, number), full(op.count, number), full(1.0, number)}, type_of(given.y));
}

}  // namespace tenon::onnx::exporting
