#include "ops/primitives/contraction.hpp"

#include "core/array.hpp"
#include "core/strides.hpp"
#include "ops/guarding.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/products.hpp"
#include "ops/unrolling.hpp"

namespace tenon {
namespace {

double rough_size_of(const Shape& shape) {
  constexpr std::int64_t typical_named_extent = 64;
  double size = 1;
  for (const Dim& extent : shape) size *= static_cast<double>(extent.known().value_or(typical_named_extent));
  return size;
}

}  // namespace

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
  Extents extents(labels.empty() ? 0 : static_cast<std::size_t>(std::ranges::max(labels)) + 1, 1);
  for (std::size_t i = 0; i < labels.size(); ++i) at(extents, labels[i]) = sizes[i];
  const auto strides_by_label = [&](const Tensor& tensor, const Labels& own) {
    Extents strides(extents.size(), 0);
    for (std::size_t axis = 0; axis < own.size(); ++axis) at(strides, own[axis]) = tensor.strides()[axis];
    return strides;
  };
  with_type(y.dtype(), [&]<class T>(T) {
    using Wide = std::conditional_t<std::floating_point<T>, double, T>;
    const Tensor totals = Tensor::zeros(y.shape(), detail::dtype_for<Wide>());
    const Walk walk(extents,
                    {strides_by_label(x[0], left), strides_by_label(x[1], right), strides_by_label(totals, result)}, 1);
    const std::int64_t length = walk.extents.back(), rows = length == 0 ? 0 : count_of(walk.extents) / length;
    const std::int64_t a_step = walk.strides[0].back(), b_step = walk.strides[1].back(),
                       y_step = walk.strides[2].back();
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto offset = [&](std::size_t array) { return walk.offset(array, row, walk.extents.size() - 1); };
      const T *a = reinterpret_cast<const T*>(array_of(x[0]).data) + offset(0),
              *b = reinterpret_cast<const T*>(array_of(x[1]).data) + offset(1);
      Wide* total = reinterpret_cast<Wide*>(array_of(totals).data) + offset(2);
      for (std::int64_t i = 0; i < length; ++i)
        total[i * y_step] = scalar::wrapping_add(total[i * y_step],
                                                 scalar::wrapping_multiply(Wide{a[i * a_step]}, Wide{b[i * b_step]}));
    }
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

void Contract::check(const Form& form) const {
  form.operands(2);
  form.one_dtype();
  const Labels all = joined(joined(left, right), result);
  form.require(std::ssize(left) == form.x[0].rank() && std::ssize(right) == form.x[1].rank() &&
                   result.size() <= all.size() / 2 && all_within(all, 0, std::ssize(left) + std::ssize(right)) &&
                   are_distinct(left) && are_distinct(right) && are_distinct(result) &&
                   std::ranges::all_of(all, [&](int label) { return std::ranges::count(all, label) > 1; }),
               "a label for each axis, and each label in two or three of its lists");
}

void Contract::guard(Guarding& given) const {
  const std::optional<std::size_t> linear = given.sole_linear();
  if (!linear || given.supports[*linear].is_everywhere()) return;
  const Labels &own = *linear == 0 ? left : right, &others = *linear == 0 ? right : left;
  const Support& support = given.supports[*linear];
  Var& factor = given.x[1 - *linear];
  given.derive_result(*linear, [&](const Var& mask) { return masks::relabelled(mask, own, result); });
  const Guard needed = guard_for(hazard_of_factor(factor), Hazard::singular, support);
  const Var mask = mask_for(needed, support);
  // Where the mask is the same for all the terms of each sum, the result can be guarded instead, if that is smaller.
  const bool splits_sums =
      std::ranges::any_of(axes_with(those_not_in(own, result), own), std::bind_front(masks::varies_along, mask));
  const bool is_smaller = rough_size_of(factor.shape()) <= rough_size_of(given.node.types[0].shape);
  if (!is_best_left_unformed(factor) && (splits_sums || is_smaller)) {
    factor = masks::applied(masks::relabelled(mask, own, others), factor);
  } else {
    given.pending = needed;
  }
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

void MatMul::check(const Form& form) {
  form.at_least(2);
  form.one_dtype();
  const Vars& x = form.x;
  const int rank = x[0].rank();
  form.require(x.size() % 2 == 0 && rank >= 2 && std::ranges::count(x, rank, &Var::rank) == std::ssize(x),
               "pairs of matrices");
  for (std::size_t i = 2; i < x.size(); i += 2)
    form.require(infer(part_of(x, i, 2)) == infer(x), "products of one shape");
}

double MatMul::flops(const Node& node) {
  double depth = 0;
  for (std::size_t i = 0; i < node.operands.size(); i += 2) depth += element_count({node.operands[i].dim(-1)});
  return 2 * element_count(node.types[0].shape) * depth;
}

bool MatMul::unroll(Unrolling& given) {
  const int columns = static_cast<int>(given.shape(0).size()) - 1, rows = columns - 1;
  std::int64_t depth = 0;
  for (std::size_t left = 0; left < given.node.operands.size(); left += 2) depth += given.shape(left).back();
  return given.define(2 * depth, [&](const Extents& index) {
    ElementList products;
    for (std::size_t left = 0; left < given.node.operands.size(); left += 2) {
      const ElementList a = given.line(left, index, {columns}), b = given.line(left + 1, index, {rows});
      for (std::size_t k = 0; k < a.size(); ++k) products.push_back(given.apply(Fn::multiply, {a[k], b[k]}));
    }
    return given.combined(Combine::sum, products, given.result_dtype());
  });
}

AxisList MatMul::operand_axes(const Node& node, int axis) {
  const int columns = node.operands[0].rank() - 1, rows = columns - 1;
  AxisList axes;
  while (axes.size() < node.operands.size())
    axes.insert(axes.end(), {axis == columns ? shared_axis : axis, axis == rows ? shared_axis : axis});
  return axes;
}

}  // namespace tenon
