// The public functions that arrange elements.
#include "core/strides.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

void require_matrix(const Var& x) {
  if (x.rank() < 2) fail<ShapeError>("the rank must be at least 2, but is {}", x.rank());
}

// Column minus row.
Var diagonal_offsets(const Var& x) {
  require_matrix(x);
  const Shape plane{x.dim(-2), x.dim(-1)};
  return positions_along(plane, 1) - positions_along(plane, 0);
}

// Repeats an axis `outer` times as a whole, and each of its elements `inner` times.
Var repeated(const Var& x, int axis, const Dim& outer, const Dim& inner) {
  const auto around = [&](const Dim& before, const Dim& after) {
    const auto position = static_cast<std::size_t>(axis);
    return joined(joined(part_of(x.shape(), 0, position), {before, x.dim(axis), after}),
                  part_of(x.shape(), position + 1));
  };
  const Var spread = expanded(reshaped(x, around(1, 1)), around(outer, inner));
  return emit(Reshape{with_item(x.shape(), axis, outer * x.dim(axis) * inner)}, {spread});
}

}  // namespace

Var reshape(Operand x, Shape shape) {
  const Site site("reshape", x);
  const std::string asked = str(shape);
  if (std::ranges::count(shape, Dim(-1)) > 1) fail<ShapeError>("only one extent of {} may be -1", asked);
  if (const auto unknown = std::ranges::find(shape, Dim(-1)); unknown != shape.end()) {
    *unknown = 1;
    const Dim count = product_of(x->shape()), rest = product_of(shape);
    if (rest == 0) fail<ShapeError>("the -1 in {} could be any extent", asked);
    *unknown = floor_quotient(count, rest);
    if (count.known() && rest.known() && *unknown * rest != count)
      fail<ShapeError>("{} elements do not divide into {}", str(count), asked);
  }
  return emit(Reshape{std::move(shape)}, {*x});
}

Var transpose(Operand x) {
  const Site site("transpose", x);
  const AxisList axes = axis_range(0, x->rank());
  return emit(Transpose{{axes.rbegin(), axes.rend()}}, {*x});
}

Var transpose(Operand x, Axes order) {
  const Site site("transpose", x);
  const AxisList axes = axes_of(order, x->rank());
  if (std::ssize(axes) != x->rank()) fail<ShapeError>("the order lists {} axes of {}", axes.size(), x->rank());
  return emit(Transpose{axes}, {*x});
}

Var swapaxes(Operand x, int first, int second) {
  const Site site("swapaxes", x);
  AxisList order = axis_range(0, x->rank());
  std::swap(at(order, axis_of(first, *x)), at(order, axis_of(second, *x)));
  return emit(Transpose{order}, {*x});
}

Var expand_dims(Operand x, Axes axes) {
  const Site site("expand_dims", x);
  const std::optional<AxisList>& given = Access::list(axes);
  if (!given) fail<ShapeError>("the new axes must be listed");
  AxisList added = axes_of(axes, x->rank() + static_cast<int>(given->size()));
  std::ranges::sort(added);
  Shape shape = x->shape();
  for (const int axis : added) shape.insert(shape.begin() + axis, 1);
  return emit(Reshape{shape}, {*x});
}

Var squeeze(Operand x, Axes axes) {
  const Site site("squeeze", x);
  AxisList dropped = axes_of(axes, x->rank());
  if (!Access::list(axes)) std::erase_if(dropped, [&](int axis) { return x->dim(axis) != 1; });
  for (const int axis : dropped)
    if (x->dim(axis) != 1) fail<ShapeError>("axis {} has extent {}, not 1", axis, str(x->dim(axis)));
  return emit(Reshape{picked(x->shape(), other_axes(dropped, x->rank()))}, {*x});
}

Var broadcast_to(Operand x, Shape shape) {
  const Site site("broadcast_to", x);
  return emit(Broadcast{std::move(shape)}, {*x});
}

Var flip(Operand x, Axes axes) {
  const Site site("flip", x);
  Region region = Region::whole(x->shape());
  for (const int axis : axes_of(axes, x->rank())) {
    at(region.starts, axis) = x->dim(axis) - 1;
    at(region.steps, axis) = -1;
  }
  return emit(Window{region}, {*x});
}

Var roll(Operand x, std::int64_t shift, int axis) {
  const Site site("roll", x);
  axis = axis_of(axis, *x);
  const Dim extent = x->dim(axis), period = max_of(extent, 1);
  const Dim wrapped = shift - floor_quotient(shift, period) * period;
  return emit(Concatenate{axis},
              {narrowed(*x, axis, extent - wrapped, wrapped), narrowed(*x, axis, 0, extent - wrapped)});
}

Var tile(Operand x, Extents repeats) {
  const Site site("tile", x);
  if (std::ranges::any_of(repeats, [](std::int64_t count) { return count < 0; }))
    fail<ShapeError>("the repeats {} cannot be negative", str(repeats));
  const std::size_t rank = std::max(repeats.size(), x->shape().size());
  repeats.insert(repeats.begin(), rank - repeats.size(), 1);
  Var tiled = emit(Reshape{joined(Shape(rank - x->shape().size(), 1), x->shape())}, {*x});
  for (int axis = 0; axis < tiled.rank(); ++axis)
    if (at(repeats, axis) != 1) tiled = repeated(tiled, axis, at(repeats, axis), 1);
  return tiled;
}

Var repeat(Operand x, Dim count, int axis) {
  const Site site("repeat", x);
  if (is_negated(count)) fail<ShapeError>("the count {} cannot be negative", str(count));
  return repeated(*x, axis_of(axis, *x), 1, count);
}

Var concatenate(const Vars& parts, int axis, Location where) {
  const Site site("concatenate", where, parts);
  if (parts.empty()) fail<ShapeError>("there is nothing to join");
  axis = axis_of(axis, parts[0]);
  Vars alike = promoted(parts);
  Shape across = parts[0].shape();
  for (const Var& part : parts)
    if (part.rank() == parts[0].rank()) std::ranges::transform(across, part.shape(), across.begin(), simpler_extent);
  for (Var& part : alike)
    if (part.rank() == parts[0].rank()) part = matched_to(part, with_item(across, axis, part.dim(axis)));
  return emit(Concatenate{axis}, alike);
}

Var stack(const Vars& parts, int axis, Location where) {
  const Site site("stack", where, parts);
  Vars rows;
  for (const Var& part : parts) {
    if (part.shape() != parts[0].shape())
      fail<ShapeError>("the shapes {} and {} differ", str(parts[0].shape()), str(part.shape()));
    rows.push_back(expand_dims(part, axis));
  }
  return concatenate(rows, axis);
}

Vars split(Operand x, int parts, int axis) {
  const Site site("split", x);
  axis = axis_of(axis, *x);
  const Dim extent = x->dim(axis);
  if (parts < 1 || extent.known().value_or(0) % parts != 0)
    fail<ShapeError>("an extent of {} does not divide into {} equal parts", str(extent), parts);
  // If a named extent turns out not to divide, this reshape says so.
  const Dim length = extent / parts;
  const Var whole = reshaped(*x, with_item(x->shape(), axis, length * parts));
  Vars pieces;
  for (int part = 0; part < parts; ++part) pieces.push_back(narrowed(whole, axis, length * part, length));
  return pieces;
}

Var pad(Operand x, const std::vector<std::pair<int, int>>& before_after, double value) {
  const Site site("pad", x);
  if (before_after.size() != 1 && std::ssize(before_after) != x->rank())
    fail<ShapeError>("{} pairs of widths do not fit a rank of {}", before_after.size(), x->rank());
  Var padded = emit(Reshape{x->shape()}, {*x});
  for (int axis = 0; axis < x->rank(); ++axis) {
    const auto [before, after] = at(before_after, before_after.size() == 1 ? 0 : axis);
    if (before < 0 || after < 0) fail<ShapeError>("a width cannot be negative; slice to crop");
    const auto edge = [&](int width) { return full(value, {x->dtype(), with_item(padded.shape(), axis, width)}); };
    if (before > 0 || after > 0) padded = emit(Concatenate{axis}, {edge(before), padded, edge(after)});
  }
  return padded;
}

Var tril(Operand x, int offset) {
  const Site site("tril", x);
  return where(diagonal_offsets(*x) <= offset, x, false);
}

Var triu(Operand x, int offset) {
  const Site site("triu", x);
  return where(diagonal_offsets(*x) >= offset, x, false);
}

Var diagonal(Operand x) {
  const Site site("diagonal", x);
  require_matrix(*x);
  const Var positions = emit(Iota{min_of(x->dim(0), x->dim(1))});
  return moved_axis(emit(Gather{}, {hardened(*x), positions, positions}), 0, x->rank() - 2);
}

Var trace(Operand x) {
  const Site site("trace", x);
  return sum(diagonal(x), -1);
}

}  // namespace tenon
