// Ops that read parts of a tensor.
#include "ops/primitives/indexing.hpp"

#include "core/strides.hpp"
#include "formats/onnx/import/translations.hpp"
#include "ops/parts.hpp"

namespace tenon::onnx {
namespace {

// ONNX counts a bound from the end if its value is negative, and Tenon if its form is. This finds a form for the value.
Dim bound_in(const Var& x, int axis, const Dim& bound) {
  if (bound.known()) return std::clamp(extent_of(bound), -max_elements, max_elements);
  if (is_nonnegative(bound)) return bound;
  // Where an extent of x is 0, no bound matters.
  Meanings positive;
  for (const std::string& name : names_in(bound))
    if (std::ranges::count(x.shape(), Dim(name)) > 0) positive.emplace(name, Dim(name) + 1);
  const Dim in_use = with_meanings(bound, positive);
  if (is_nonnegative(in_use) || (is_negative(in_use) && is_negated(bound))) return bound;
  return bound + x.dim(axis) * min_of(max_of(0 - bound, 0), 1);
}

// A slice that starts where data says, as x[i : i + 4] does in a loop. One that does not fit is an IndexError.
Var sliding_slice(const Var& x, int axis, const Var& start, const Dim& length) {
  const Var first = where(start + length < 0, start + x.dim(axis), start);
  return take(x, checked_positions(first + arange(max_of(length, 0)), x.dim(axis), false), axis);
}

std::optional<Var> slice_by_data(const Call& call, const AxisList& axes, const Extents& steps) {
  if (!call.has(1) || (call.folded_shape(call[1]) && call.folded_shape(call[2]))) return std::nullopt;
  const Var starts = as_dtype(call.of_rank(1, 1), i64);
  const std::optional<Shape> lengths = call.folded_shape(as_dtype(call[2], i64) - starts);
  if (!lengths || lengths->size() != axes.size() || steps != Extents(axes.size(), 1)) return std::nullopt;
  Var x = call[0];
  for (std::size_t i = 0; i < axes.size(); ++i) x = sliding_slice(x, axes[i], starts[i], (*lengths)[i]);
  return x;
}

Var slice_of(const Call& call) {
  Var x = call[0];
  const std::optional<std::int64_t> count =
      call.has(1) ? call.of_rank(1, 1).dim(0).known() : std::ssize(call.integers("starts"));
  if (!count || *count > x.rank()) refuse("it has more starts than axes");
  const AxisList axes = axes_of(call.axes_from("axes", 3).value_or(axis_range(0, static_cast<int>(*count))), x.rank());
  const Extents steps = call.has(4) ? call.integers(4) : Extents(axes.size(), 1);
  if (const std::optional<Var> part = slice_by_data(call, axes, steps)) return *part;

  const Shape starts = call.extents_from("starts", 1).value_or(Shape());
  const Shape ends = call.extents_from("ends", 2).value_or(Shape());
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
    refuse("its starts, ends, axes and steps differ in number");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Slice slice{bound_in(x, axes[i], starts[i]), bound_in(x, axes[i], ends[i]), steps[i]};
    // Exporters write a huge number for "to the end".
    const Dim beyond = steps[i] > 0 ? *slice.stop : 0 - *slice.stop;
    if (is_nonnegative(beyond - std::numeric_limits<std::int32_t>::max()) && !x.dim(axes[i]).known())
      slice.stop.reset();
    const Dim one_at_most = min_of(x.dim(axes[i]), 1);
    x = subscripted(x, axes[i], slice);
    // x[:1] and x[-1:] must broadcast, which min(n, 1) does not. A call with n = 0 is then refused.
    if (!one_at_most.known() && x.dim(axes[i]) == one_at_most) x = reshaped(x, with_item(x.shape(), axes[i], 1));
  }
  return x;
}

// One known position is a view.
Var gather(const Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  const std::optional<Shape> position =
      call[1].rank() == 0 && is_integer(call[1].dtype()) ? call.folded(call[1]) : std::nullopt;
  if (position && position->front().known()) return subscripted(call[0], axis, position->front());
  return take(call[0], call[1], axis);
}

// On the other axes, the positions may cover only the start of the data.
Var gather_elements(const Call& call) {
  Var x = call[0];
  const Var& positions = call.of_rank(1, x.rank());
  const int axis = call.axis(x.rank(), 0);
  for (const int other : other_axes({axis}, x.rank()))
    if (x.dim(other) != positions.dim(other)) x = narrowed(x, other, 0, positions.dim(other));
  return take_along_axis(x, positions, axis);
}

// The last axis of the positions holds an index into the axes after the batch's.
Var gather_by_index(const Call& call) {
  const Var &x = call[0], &indices = call[1];
  const int batch_axes = as_axis(call.integer("batch_dims", 0));
  const std::optional<std::int64_t> depth = indices.dim(-1).known();
  if (!depth || *depth < 1 || batch_axes < 0 || batch_axes >= indices.rank() || batch_axes + *depth > x.rank())
    refuse("its indices of {} do not fit its data of {}", str(indices.shape()), str(x.shape()));
  const Shape places = picked(indices.shape(), axis_range(0, indices.rank() - 1));
  Vars operands{x};
  for (int axis = 0; axis < batch_axes; ++axis) {
    equate(x.dim(axis), indices.dim(axis));
    operands.push_back(checked_positions(positions_along(places, axis), x.dim(axis), false));
  }
  for (int i = 0; i < *depth; ++i)
    operands.push_back(checked_positions(indices[{ellipsis, i}], x.dim(batch_axes + i), true));
  return emit(Gather{}, operands);
}

Var reverse_sequence(const Call& call) {
  const Var& x = call[0];
  const int time = axis_of(as_axis(call.integer("time_axis", 0)), x),
            batch = axis_of(as_axis(call.integer("batch_axis", 1)), x);
  const Shape ones(x.shape().size(), Dim(1));
  const Var lengths = reshaped(agreeing(call.of_rank(1, 1), 0, x.dim(batch)), with_item(ones, batch, x.dim(batch)));
  const Var steps = positions_along(with_item(ones, time, x.dim(time)), time);
  return take_along_axis(x, where(steps < lengths, lengths - 1 - steps, steps), time);
}

// Writes into a cache of keys or values, from a place that each example gives.
Var write_to_cache(const Call& call) {
  const Var& cache = call[0];
  const int axis = call.axis(cache.rank(), -2);
  if (axis == 0) refuse("its axis cannot be the batch's");
  const Var update = agreeing(call.of_rank(1, cache.rank()), with_item(cache.shape(), axis, call[1].dim(axis)));
  const Shape places{cache.dim(0), update.dim(axis)};
  Var steps = positions_along(places, 1);
  if (call.has(2)) steps += expand_dims(agreeing(call.of_rank(2, 1), 0, cache.dim(0)), 1);
  if (call.text("mode", "linear") == "circular") steps = mod(steps, cache.dim(axis));
  const Var written =
      set_at(moved_axis(cache, axis, 1), {positions_along(places, 0), steps}, moved_axis(update, axis, 1));
  return moved_axis(written, 1, axis);
}

}  // namespace

Translations indexing_ops() {
  return {
      {"Slice", slice_of, "starts ends axes"},
      {"Gather", gather, "axis"},
      {"GatherElements", gather_elements, "axis"},
      {"GatherND", gather_by_index, "batch_dims"},
      {"ReverseSequence", reverse_sequence, "batch_axis time_axis"},
      {"TensorScatter", write_to_cache, "axis mode=linear|circular"},
  };
}

}  // namespace tenon::onnx
