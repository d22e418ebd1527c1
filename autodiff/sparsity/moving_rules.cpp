// The rules of ops that only move elements.
#include "autodiff/sparsity/positions.hpp"
#include "autodiff/sparsity/rules.hpp"
#include "core/strides.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::sparsity {
namespace {

// The elements that a gather or a scatter reaches in its first operand. An axis whose positions are not constants may
// be reached anywhere, so it is merged. A sort along rows thus mixes each row, but keeps the rows apart.
class Indexing {
 public:
  Indexing(const Node& node, std::size_t first_positions)
      : shape_(node.operands[0].shape()),
        first_positions_(first_positions),
        axes_(node.operands.size() - first_positions),
        picks_(sketched_count(node.operands[first_positions].shape())),
        run_(sketched_count(part_of(shape_, axes_))),
        merging_(shape_, {}) {}

  // For each element that is read or written, its position in what `merging()` leaves.
  Positions positions(const Sketches& x) {
    AxisList unknown;
    for (std::size_t axis = 0; axis < axes_; ++axis)
      if (x[first_positions_ + axis].constant() == nullptr || !shape_[axis].known())
        unknown.push_back(static_cast<int>(axis));
    if (unknown != unknown_axes_) merging_ = Merging(shape_, unknown_axes_ = unknown);
    if (merging_.count == 0) return {};

    require_room(picks_ * run_, sizeof(std::size_t));
    Positions all(picks_ * run_);
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = i % run_;
    for (std::size_t axis = 0; axis < axes_; ++axis) {
      if (contains(unknown, static_cast<int>(axis))) continue;
      const Elements<std::int64_t> along = as_dense(*x[first_positions_ + axis].constant()).data<std::int64_t>();
      for (std::size_t i = 0; i < all.size(); ++i)
        all[i] += static_cast<std::size_t>(std::clamp<std::int64_t>(along[i / run_], 0, merging_.extents[axis] - 1) *
                                           merging_.strides[axis]);
    }
    return all;
  }
  // These two follow the last call of `positions`.
  bool is_exact() const { return unknown_axes_.empty(); }
  const Merging& merging() const { return merging_; }

 private:
  Shape shape_;
  std::size_t first_positions_, axes_, picks_, run_;
  AxisList unknown_axes_;
  Merging merging_;
};

}  // namespace

SketchRule view_rule(const Node& node, Sets& sets) {
  const Shape &from = node.operands[0].shape(), &to = node.types[0].shape;
  const std::optional<View> view = node.op->view(sketched_view(from), from);
  if (!view || node.types.size() != 1) return {};
  if (is_known(from) && is_known(to) && product_of(from) == product_of(to) && view->offset == 0 && view->is_dense(to))
    return [](Sketches& x, std::span<Sketch> y) { y[0] = std::move(x[0]); };
  std::optional<Positions> positions = positions_in_view(to, *view);
  if (!positions) return {};
  return [positions = std::move(*positions), &sets](Sketches& x, std::span<Sketch> y) {
    y[0] = picked_from(x[0], positions, sets);
  };
}

SketchRule embed_rule(const Node& node, Sets& sets) {
  const Embed& op = *node.op->as<Embed>();
  std::optional<Positions> positions =
      positions_in_view(node.operands[0].shape(), op.region.within(sketched_view(op.shape)));
  if (!positions) return {};
  return
      [positions = std::move(*positions), count = sketched_count(op.shape), &sets](Sketches& x, std::span<Sketch> y) {
        y[0] = Sketch(zero);
        if (count > 0) y[0].add(entries_of(x[0], positions, sets), count, sets);
      };
}

SketchRule concatenate_rule(const Node& node, Sets& sets) {
  const int axis = node.op->as<Concatenate>()->axis;
  const Shape& shape = node.types[0].shape;
  View place = sketched_view(shape);
  std::vector<Positions> places;
  for (const Var& part : node.operands) {
    std::optional<Positions> positions = positions_in_view(part.shape(), place);
    if (!positions) return {};
    places.push_back(std::move(*positions));
    place.offset = place.offset + part.dim(axis) * at(place.strides, axis);
  }
  return [places = std::move(places), count = sketched_count(shape), &sets](Sketches& x, std::span<Sketch> y) {
    y[0] = Sketch(zero);
    for (std::size_t i = 0; count > 0 && i < x.size(); ++i) y[0].add(entries_of(x[i], places[i], sets), count, sets);
  };
}

SketchRule gather_rule(const Node& node, Sets& sets) {
  return [indexing = Indexing(node, 1), &sets](Sketches& x, std::span<Sketch> y) mutable {
    const Positions positions = indexing.positions(x);
    const Merging& merging = indexing.merging();
    if (!indexing.is_exact() && !x[0].is_uniform()) x[0] = added_into(x[0], merging.positions(), merging.count, sets);
    y[0] = picked_from(x[0], positions, sets);
  };
}

SketchRule scatter_rule(const Node& node, Sets& sets) {
  const bool adds = node.op->as<Scatter>()->adds;
  const std::size_t count = sketched_count(node.types[0].shape);
  return [indexing = Indexing(node, 2), adds, count, &sets](Sketches& x, std::span<Sketch> y) mutable {
    const Positions positions = indexing.positions(x);
    const Merging& merging = indexing.merging();
    y[0] = std::move(x[0]);
    if (!indexing.is_exact()) {
      Sketch anywhere = added_into(x[1], positions, merging.count, sets);
      if (!anywhere.is_uniform()) anywhere = picked_from(anywhere, merging.positions(), sets);
      y[0] = Sketch::sum(std::move(y[0]), std::move(anywhere), count, sets);
    } else if (adds) {
      y[0].add(entries_of(x[1], positions, sets), count, sets);
    } else {
      y[0].overwrite(entries_of(x[1], positions, sets), count, sets);
    }
  };
}

}  // namespace tenon::sparsity
