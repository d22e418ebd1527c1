#include "autodiff/sparsity/positions.hpp"

#include "core/strides.hpp"

namespace tenon::sparsity {

// From the last axis outwards, each step along an axis repeats the positions so far.
Positions positions_of(const Extents& extents, const Extents& strides, std::int64_t offset) {
  const auto count = static_cast<std::size_t>(count_of(extents));
  require_room(count, sizeof(std::size_t));
  Positions positions(count, static_cast<std::size_t>(offset));
  for (std::size_t axis = extents.size(), done = 1; count > 0 && axis-- > 0;) {
    const std::size_t end = done * static_cast<std::size_t>(extents[axis]);
    for (std::size_t i = done; i < end; ++i)
      positions[i] = positions[i - done] + static_cast<std::size_t>(strides[axis]);
    done = end;
  }
  return positions;
}

std::optional<Positions> positions_in_view(const Shape& shape, const View& view) {
  if (!view.offset.known() || !is_known(view.strides)) return std::nullopt;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    if (!shape[axis].known() && view.strides[axis] != 0) return std::nullopt;
  return positions_of(sketched_extents(shape), extents_of(view.strides), extent_of(view.offset));
}

View sketched_view(const Shape& shape) { return {0, Merging(shape, {}).strides}; }

Merging::Merging(const Shape& shape, const AxisList& merged_axes) : extents(sketched_extents(shape)) {
  Extents left = extents;
  for (const int axis : merged_axes) at(left, axis) = 1;
  count = static_cast<std::size_t>(count_of(left));
  strides = dense_strides(left);
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    if (contains(merged_axes, axis) || !at(shape, axis).known()) at(strides, axis) = 0;
}

Sketch picked_from(const Sketch& x, const Positions& positions, Sets& sets) {
  const Sketch::Reader source = x.read(sets);
  if (x.is_uniform()) return Sketch(source[0]);
  if (positions.size() == 1) return Sketch(source[positions[0]]);
  std::vector<SetId> y(positions.size());
  for (std::size_t i = 0; i < y.size(); ++i) y[i] = source[positions[i]];
  return Sketch(std::move(y));
}

Sketch added_into(const Sketch& x, const Positions& positions, std::size_t count, Sets& sets) {
  const Sketch::Reader terms = x.read(sets);
  std::vector<SetId> y = filled(count, zero);
  for (std::size_t i = 0; i < positions.size(); ++i) y[positions[i]] = sets.either(y[positions[i]], terms[i]);
  return Sketch(std::move(y));
}

std::vector<Sketch::Entry> entries_of(const Sketch& x, const Positions& positions, Sets& sets) {
  const Sketch::Reader terms = x.read(sets);
  std::vector<Sketch::Entry> entries(positions.size());
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i] = {positions[i], terms[i]};
  return entries;
}

}  // namespace tenon::sparsity
