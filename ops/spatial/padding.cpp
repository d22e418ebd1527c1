#include "ops/spatial/padding.hpp"

#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

Margins for_every_axis(const Margins& margins, const Var& x) {
  return joined(Margins(x.shape().size() - margins.size()), margins);
}

// Applies only the widths that are negative.
Var cropped(const Var& x, const Margins& margins) {
  Region kept = Region::whole(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim start = max_of(0 - at(margins, axis).before, 0), cut = start + max_of(0 - at(margins, axis).after, 0);
    if (is_negative(x.dim(axis) - cut))
      fail<ShapeError>("{} elements cannot be cropped from axis {}, which has {}", str(cut), axis, str(x.dim(axis)));
    at(kept.starts, axis) = start;
    at(kept.lengths, axis) = x.dim(axis) - cut;
  }
  return kept.covers(x.shape()) ? x : emit(Window{kept}, {x});
}

Shape grown(Shape shape, const Margins& margins) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] + margins[axis].before + margins[axis].after;
  return shape;
}

Var padded_by_copies(const char* name, const Operand& x, const std::vector<std::pair<int, int>>& before_after,
                     nn::PadMode mode) {
  const Site site(name, x);
  if (before_after.size() != 1 && std::ssize(before_after) != x->rank())
    fail<ShapeError>("{} pairs of widths do not fit a rank of {}", before_after.size(), x->rank());
  Margins margins;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const auto [before, after] = at(before_after, before_after.size() == 1 ? 0 : axis);
    if (before < 0 || after < 0) fail<ShapeError>("a width cannot be negative; slice to crop");
    margins.push_back({before, after});
  }
  return padded(emit(Reshape{x->shape()}, {hardened(*x)}), margins, mode);
}

}  // namespace

Var padded(const Var& x, const Margins& margins, const Var& fill) {
  const Margins all = for_every_axis(margins, x);
  Var kept = cropped(x, all);
  Embed placed{Region::whole(kept.shape()), grown(x.shape(), all)};
  for (int axis = 0; axis < x.rank(); ++axis) at(placed.region.starts, axis) = max_of(at(all, axis).before, 0);
  if (placed.region.covers(placed.shape)) return kept;
  Var among_zeros = emit(placed, {kept});
  if (!is_set(fill) || uniform_value(fill) == 0) return among_zeros;

  // The mask has only the axes that grow.
  for (int axis = 0; axis < x.rank(); ++axis)
    if (at(all, axis) == Margin{}) at(placed.region.lengths, axis) = at(placed.shape, axis) = 1;
  return where(emit(placed, {ones(placed.region.lengths, boolean)}), among_zeros, as_dtype(fill, x.dtype()));
}

Var padded(const Var& x, const Margins& margins, nn::PadMode mode) {
  if (mode == nn::PadMode::zeros) return padded(x, margins);
  const Margins all = for_every_axis(margins, x);
  Var y = cropped(x, all);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = y.dim(axis), before = max_of(at(all, axis).before, 0), after = max_of(at(all, axis).after, 0);
    if (before == 0 && after == 0) continue;
    if (extent == 0) fail<ShapeError>("axis {} is empty, so it has nothing to pad with", axis);
    const auto copies = [&](const Dim& start, const Dim& count) {
      const Var sources = folded_positions(emit(Iota{count}) + start, extent, mode);
      // A name may turn out to be 0.
      return taken_along(y, axis, extent.known() ? sources : checked_positions(sources, extent, false));
    };
    y = emit(Concatenate{axis}, {copies(0 - before, before), y, copies(extent, after)});
  }
  return reshaped(y, grown(x.shape(), all));
}

Var folded_positions(const Var& positions, const Dim& extent, nn::PadMode mode) {
  if (mode == nn::PadMode::wrap) return mod(positions, extent);
  const Dim last = extent - 1;
  if (mode == nn::PadMode::reflect) return last - abs(mod(positions, 2 * last) - last);
  return clip(positions, 0, last);
}

Var taken_along(const Var& x, int axis, const Var& positions) {
  const auto place = static_cast<std::size_t>(axis);
  const Shape leading = part_of(x.shape(), 0, place), lines{product_of(leading)};
  const Shape places = joined(lines, positions.shape());
  const Var taken = emit(Gather{}, {reshaped(x, joined(lines, part_of(x.shape(), place))), positions_along(places, 0),
                                    expanded(positions, places)});
  return reshaped(taken, joined(leading, part_of(taken.shape(), 1)));
}

Var aligned_with(const Var& values, const Var& x, int axis) {
  return reshaped(values, joined(values.shape(), Shape(static_cast<std::size_t>(x.rank() - 1 - axis), 1)));
}

Var pad_edge(Operand x, const std::vector<std::pair<int, int>>& before_after) {
  return padded_by_copies("pad_edge", x, before_after, nn::PadMode::edge);
}

Var pad_reflect(Operand x, const std::vector<std::pair<int, int>>& before_after) {
  return padded_by_copies("pad_reflect", x, before_after, nn::PadMode::reflect);
}

Var pad_wrap(Operand x, const std::vector<std::pair<int, int>>& before_after) {
  return padded_by_copies("pad_wrap", x, before_after, nn::PadMode::wrap);
}

}  // namespace tenon
