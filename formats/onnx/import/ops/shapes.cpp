// Ops that only arrange elements.
#include "formats/onnx/import/ops/formulas.hpp"
#include "formats/onnx/import/translations.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::onnx {
namespace {

Var reshape_of(const Call& call) {
  const Var& x = call[0];
  Shape shape = call.extents(1);
  for (int axis = 0; axis < std::ssize(shape) && !call.flag("allowzero"); ++axis)
    if (at(shape, axis) == 0) at(shape, axis) = x.dim(axis);
  if (std::ranges::count(shape, Dim(-1)) == 0) equate(product_of(shape), product_of(x.shape()));
  return reshape(x, shape);
}

Var flatten(const Call& call) {
  const int rank = call[0].rank();
  return flattened_at(call[0], call.integer("axis", 1) == rank ? rank : call.axis(rank, 1));
}

Var squeeze_of(const Call& call) {
  const Var& x = call[0];
  std::optional<AxisList> axes = call.axes_from("axes", 1);
  if (!axes) {
    // A rank cannot wait for a call, so a named extent stays even if it turns out to be 1.
    axes = axis_range(0, x.rank());
    std::erase_if(*axes, [&](int axis) { return x.dim(axis) != 1; });
  }
  Var narrow = x;
  for (const int axis : *axes) narrow = agreeing(narrow, axis, 1);
  return squeeze(narrow, *axes);
}

Var unsqueeze(const Call& call) {
  const std::optional<AxisList> axes = call.axes_from("axes", 1);
  if (!axes) refuse("it has no axes");
  return expand_dims(call[0], *axes);
}

Var transpose_of(const Call& call) {
  const std::optional<AxisList> order = call.axes_from("perm", 1);
  return order ? transpose(call[0], *order) : transpose(call[0]);
}

Var expand(const Call& call) {
  const Shape shape = call.extents(1);
  prepare_broadcast(call[0].shape(), shape);
  return expanded(call[0], broadcast_shapes(call[0].shape(), shape));
}

Var tile_of(const Call& call) {
  const Var& x = call[0];
  const Shape repeats = call.extents(1);
  if (repeats.size() != x.shape().size()) refuse("it has {} repeats for {} axes", repeats.size(), x.rank());
  Shape single, repeated, joined_up;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (at(repeats, axis) != 1) {
      single.emplace_back(1);
      repeated.push_back(at(repeats, axis));
    }
    single.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
    joined_up.push_back(at(repeats, axis) * x.dim(axis));
  }
  return reshaped(expanded(reshaped(x, single), repeated), joined_up);
}

Values split_of(const Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  const Dim extent = call[0].dim(axis);
  const std::size_t parts = call.output_count();
  if (parts == 0 || call.integer("num_outputs", static_cast<std::int64_t>(parts)) != static_cast<std::int64_t>(parts))
    refuse("it has the wrong number of outputs");
  Shape lengths = call.extents_from("split", 1).value_or(Shape());
  if (lengths.empty()) {
    // Only the last part may be shorter.
    lengths.assign(parts, (extent + (parts - 1)) / parts);
    lengths.back() = extent - lengths[0] * (parts - 1);
  }
  return values_of(split_into(call[0], axis, lengths));
}

// Between [batch, channels * b * b, H, W] and [batch, channels, H * b, W * b].
Var move_blocks(const Call& call, bool to_space) {
  const Var& x = call.of_rank(0, 4);
  const std::int64_t block = call.count("blocksize");
  const Dim batch = x.dim(0), channels = to_space ? x.dim(1) / (block * block) : x.dim(1);
  const Dim height = to_space ? x.dim(2) : x.dim(2) / block, width = to_space ? x.dim(3) : x.dim(3) / block;
  const Shape in_space{batch, channels, height, block, width, block};
  const bool channel_is_outermost = call.text("mode", "DCR") == "CRD";
  const AxisList to_depth = channel_is_outermost ? AxisList{0, 1, 3, 5, 2, 4} : AxisList{0, 3, 5, 1, 2, 4};
  if (!to_space)
    return reshaped(permuted(reshaped(x, in_space), to_depth), {batch, channels * block * block, height, width});
  const Var spread = permuted(reshaped(x, picked(in_space, to_depth)), Transpose::inverse(to_depth));
  return reshaped(spread, {batch, channels, height * block, width * block});
}

Var triangle(const Call& call) {
  const Var& x = call[0];
  const Shape plane{x.dim(-2), x.dim(-1)};
  const Var offsets = positions_along(plane, 1) - positions_along(plane, 0);
  const Var diagonal = call.has(1) ? reshaped(call[1], {}) : scalar(0.0, i64);
  return where(call.flag("upper", true) ? offsets >= diagonal : offsets <= diagonal, x, zeros_like(x));
}

}  // namespace

Translations shape_ops() {
  return {
      {"Identity", [](const Call& call) { return Values{call.value(0)}; }},
      {"Reshape", reshape_of, "allowzero"},
      {"Flatten", flatten, "axis"},
      {"Squeeze", squeeze_of, "axes"},
      {"Unsqueeze", unsqueeze, "axes"},
      {"Transpose", transpose_of, "perm"},
      {"Expand", expand},
      {"Tile", tile_of},
      {"Concat", [](const Call& call) { return concatenated(call.tensors(), call.axis(call[0].rank())); }, "axis"},
      {"Split", split_of, "axis split num_outputs"},
      {"DepthToSpace", [](const Call& call) { return move_blocks(call, true); }, "blocksize mode=DCR|CRD"},
      {"SpaceToDepth", [](const Call& call) { return move_blocks(call, false); }, "blocksize mode=DCR|CRD"},
      {"Trilu", triangle, "upper"},
  };
}

}  // namespace tenon::onnx
