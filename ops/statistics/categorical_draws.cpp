// A class is drawn by looking up a uniform number in the running sum of the weights. A row is summed once, however many
// draws share it, and each of them takes a binary search.
#include <tenon/random.hpp>

#include "ops/build.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// A running sum that is taken in vectors may round differently from one element to the next. This one never falls, and
// never rises at a weight of 0.
Var thresholds_of(const Var& weights) { return cummax(where(weights > 0, cumsum(weights, -1), 0), -1); }

}  // namespace

Var Rng::categorical(Operand logits, Shape shape) {
  const Site site("categorical", {{"logits", logits}});
  if (logits->rank() == 0 || logits->dim(-1) == 0) fail<ShapeError>("the last axis must hold at least one class");
  const Dim classes = logits->dim(-1);
  const Shape batch = part_of(logits->shape(), 0, logits->shape().size() - 1);
  if (broadcast_shapes(batch, shape) != shape)
    fail<ShapeError>("rows of logits in the shape {} do not broadcast to {}", str(batch), str(shape));
  // Along a shared axis, all the draws have one row.
  const Shape padded = joined(Shape(shape.size() - batch.size(), 1), batch);
  const AxisList axes = axis_range(0, static_cast<int>(shape.size()));
  AxisList own, shared;
  for (const int axis : axes) (at(padded, axis) == 1 ? shared : own).push_back(axis);

  const Dim row_count = product_of(picked(shape, own));
  const Var rows = reshaped(as_dtype(emit(StopGradient{}, {hardened(*logits)}), f64), {row_count, classes});
  const Var greatest = amax(rows, -1, keepdims), thresholds = thresholds_of(exp(rows - greatest));
  const Var targets = uniform({row_count, product_of(picked(shape, shared))}, f64) * amax(thresholds, -1, keepdims);
  const Var drawn = where(isfinite(greatest), searchsorted(thresholds, targets, {.right = true}), classes);

  const AxisList order = joined(own, shared);
  AxisList back;
  for (const int axis : axes) back.push_back(position_in(order, axis));
  return permuted(reshaped(drawn, picked(shape, order)), back);
}

}  // namespace tenon
