// dot, matmul, outer and tensordot: each builds one Contract.
#include "ops/primitives/contraction.hpp"

namespace tenon {
namespace {

Var contract_axes(const Var& a, const Var& b, const AxisList& left, const AxisList& right) {
  const Vars x = promoted({a, b});
  const Labels left_labels = axis_range(0, a.rank());
  Labels right_labels = axis_range(a.rank(), a.rank() + b.rank());
  const Labels result = joined(other_axes(left, a.rank()), picked(right_labels, other_axes(right, b.rank())));
  for (std::size_t i = 0; i < left.size(); ++i) at(right_labels, right[i]) = left[i];
  return contracted({x[0], left_labels}, {x[1], right_labels}, result);
}

// The axis of `b` that meets the last of `a`.
int inner_axis(const Var& a, const Var& b) {
  const int axis = std::max(b.rank() - 2, 0);
  if (a.dim(-1) != b.dim(axis))
    fail<ShapeError>("left has {} {} but right has {} {}", str(a.dim(-1)), a.rank() > 1 ? "columns" : "elements",
                     str(b.dim(axis)), b.rank() > 1 ? "rows" : "elements");
  return axis;
}

}  // namespace

Var dot(Operand a, Operand b) {
  const Site site("dot", a, b);
  if (a->rank() == 0 || b->rank() == 0) return a * b;
  return contract_axes(*a, *b, {a->rank() - 1}, {inner_axis(*a, *b)});
}

Var matmul(Operand a, Operand b) {
  const Site site("matmul", a, b);
  if (a->rank() == 0 || b->rank() == 0) fail<ShapeError>("a scalar is no matrix; use *");
  if (a->rank() == 1 || b->rank() <= 2) return dot(a, b);
  inner_axis(*a, *b);
  const auto batch_of = [](const Var& x) { return part_of(x.shape(), 0, x.shape().size() - 2); };
  const Shape batch = broadcast_shapes(batch_of(*a), batch_of(*b));
  const int rank = static_cast<int>(batch.size()), m = rank, k = rank + 1, n = rank + 2;

  // A batch axis that stretches is dropped instead, so that the operand is never expanded.
  const auto labelled = [&](const Var& x, int rows, int columns) {
    const Labels labels = joined(axis_range(rank + 2 - x.rank(), rank), {rows, columns});
    AxisList kept = axis_range(0, x.rank());
    std::erase_if(
        kept, [&](int axis) { return axis < x.rank() - 2 && x.dim(axis) == 1 && at(batch, at(labels, axis)) != 1; });
    return Labelled{reshaped(x, picked(x.shape(), kept)), picked(labels, kept)};
  };
  Vars x = promoted({*a, *b});
  for (Var& side : x) side = matched_to(side, joined(batch, {side.dim(-2), side.dim(-1)}));
  const Labelled left = labelled(x[0], m, k);
  return contracted(left, labelled(x[1], k, n), joined(axis_range(0, rank), {m, n}));
}

Var outer(Operand a, Operand b) {
  const Site site("outer", a, b);
  const Var left = reshaped(*a, {product_of(a->shape())});
  return contract_axes(left, reshaped(*b, {product_of(b->shape())}), {}, {});
}

Var tensordot(Operand a, Operand b, int axes) {
  const Site site("tensordot", a, b);
  if (axes < 0 || axes > std::min(a->rank(), b->rank()))
    fail<ShapeError>("{} axes cannot be contracted between ranks {} and {}", axes, a->rank(), b->rank());
  return contract_axes(*a, *b, axis_range(a->rank() - axes, a->rank()), axis_range(0, axes));
}

Var tensordot(Operand a, Operand b, Axes left, Axes right) {
  const Site site("tensordot", a, b);
  const AxisList left_axes = axes_of(left, a->rank()), right_axes = axes_of(right, b->rank());
  if (left_axes.size() != right_axes.size())
    fail<ShapeError>("{} axes of left cannot pair with {} of right", left_axes.size(), right_axes.size());
  return contract_axes(*a, *b, left_axes, right_axes);
}

}  // namespace tenon
