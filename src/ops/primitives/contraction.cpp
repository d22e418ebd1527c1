#include "ops/primitives/contraction.hpp"

#include "core/array.hpp"
#include "ops/primitives/elementwise.hpp"

namespace tenon {

Var contracted(const Labelled& a, const Labelled& b, const Labels& result) {
  Labels seen;
  const auto renumbered = [&seen](Labels labels) {
    for (int& label : labels) {
      if (!contains(seen, label)) seen.push_back(label);
      label = position_in(seen, label);
    }
    return labels;
  };
  return emit(Contract{renumbered(a.labels), renumbered(b.labels), renumbered(result)}, {a.value, b.value});
}

Type Contract::infer(const Vars& x) const {
  if (x[0].dtype() == boolean) fail<TypeError>("products of booleans cannot be summed; cast them first");
  for (const int label : left) {
    const int a = position_in(left, label), b = position_in(right, label);
    if (contains(right, label) && x[0].dim(a) != x[1].dim(b))
      fail<ShapeError>("axis {} of left is {} but axis {} of right is {}", a, str(x[0].dim(a)), b, str(x[1].dim(b)));
  }
  Shape shape;
  for (const int label : result)
    shape.push_back(contains(left, label) ? x[0].dim(position_in(left, label)) : x[1].dim(position_in(right, label)));
  return {x[0].dtype(), shape};
}

void Contract::reference(const Tensors& x, const Tensor& y) const {
  const Labels labels = joined(left, right);
  const Extents sizes = joined(x[0].shape(), x[1].shape());
  Extents extents(labels.size(), 1);
  for (std::size_t i = 0; i < labels.size(); ++i) at(extents, labels[i]) = sizes[i];
  if (!labels.empty()) extents.resize(static_cast<std::size_t>(std::ranges::max(labels)) + 1);
  with_type(y.dtype(), [&]<class T>(T) {
    using Wide = std::conditional_t<std::floating_point<T>, double, T>;
    const Tensor totals = Tensor::zeros(y.shape(), detail::dtype_for<Wide>());
    for_each_index(extents, [&](const Extents& index) {
      const Wide a = element<T>(x[0], picked(index, left)), b = element<T>(x[1], picked(index, right));
      Wide& total = element<Wide>(totals, picked(index, result));
      total = scalar::wrapping_add(total, scalar::wrapping_multiply(a, b));
    });
    copy_elements(y, totals.astype(y.dtype()));
  });
}

Vars Contract::transpose(const Transposing& given) const {
  const Labelled cotangent{given.cotangents[0], result};
  if (sole_linear_operand(given, name()) == 0) return {contracted(cotangent, {given.x[1], right}, left), Var()};
  return {Var(), contracted({given.x[0], left}, cotangent, right)};
}

// An operand without lanes is not broadcast: the lanes just join the other one's free axes.
Var Contract::batch(const Batching& given) const {
  const auto labels = [](bool batched, const Labels& own) { return batched ? joined(Labels{-1}, own) : own; };
  return contracted({given.x[0], labels(given.batched[0], left)}, {given.x[1], labels(given.batched[1], right)},
                    labels(true, result));
}

Contract MatMul::as_contraction(int rank) {
  const Labels batch = axis_range(0, rank - 2);
  const int m = rank - 2, k = rank - 1, n = rank;
  return {joined(batch, {m, k}), joined(batch, {k, n}), joined(batch, {m, n})};
}

void MatMul::reference(const Tensors& x, const Tensor& y) {
  const Contract product = as_contraction(static_cast<int>(y.shape().size()));
  product.reference(x, y);
  for (std::size_t i = 2; i < x.size(); i += 2) {
    const Tensor term = y.clone();
    product.reference(part_of(x, i, 2), term);
    Apply{Fn::add}.reference({y, term}, y);
  }
}

}  // namespace tenon
