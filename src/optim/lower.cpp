#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "optim/rules.hpp"

namespace tenon {
namespace {

Labels those_of(Labels labels, const auto& keep) {
  std::erase_if(labels, std::not_fn(keep));
  return labels;
}

// The axes that carry these labels, in their order.
AxisList axes_with(const Labels& wanted, const Labels& own) {
  AxisList axes;
  for (const int label : wanted) axes.push_back(position_in(own, label));
  return axes;
}

Shape extents_with(const Labels& wanted, const Labelled& x) {
  return picked(x.value.shape(), axes_with(wanted, x.labels));
}

Var as_matrices(const Labelled& x, const Labels& batch, const Labels& rows, const Labels& columns) {
  const Shape matrix{product_of(extents_with(rows, x)), product_of(extents_with(columns, x))};
  return reshaped(permuted(x.value, axes_with(joined(joined(batch, rows), columns), x.labels)),
                  joined(extents_with(batch, x), matrix));
}

// The operand's axes in the order of `all`, with an extent of 1 for the labels that it lacks.
Var aligned_with(const Labelled& x, const Labels& all) {
  Shape shape;
  for (const int label : all)
    shape.push_back(contains(x.labels, label) ? x.value.dim(position_in(x.labels, label)) : 1);
  const Labels own = those_of(all, [&](int label) { return contains(x.labels, label); });
  return reshaped(permuted(x.value, axes_with(own, x.labels)), shape);
}

// Transposes and reshapes around one matmul. The views then fold into its strides.
Var lower_contraction(const Var& value, Lens) {
  const Contract& op = *made_by<Contract>(value);
  Labelled a{operands_of(value)[0], op.left}, b{operands_of(value)[1], op.right};
  const auto in_both = [&](int label) { return contains(a.labels, label) && contains(b.labels, label); };
  const Labels batch = those_of(op.result, in_both), free = those_of(op.result, std::not_fn(in_both));
  // (A B)^T is B^T A^T, so a transposed result costs nothing.
  if (!free.empty() && contains(b.labels, free.front()) && contains(a.labels, free.back())) std::swap(a, b);
  const Labels rows = those_of(free, [&](int label) { return contains(a.labels, label); });
  const Labels columns = those_of(free, [&](int label) { return contains(b.labels, label); });
  const Labels summed = those_of(a.labels, [&](int label) { return !contains(op.result, label); });
  if (product_of(extents_with(summed, a)) == 1) {
    const Labels all = joined(op.result, summed);
    return reshaped(aligned_with(a, all) * aligned_with(b, all), value.shape());
  }

  const Var left = as_matrices(a, batch, rows, summed);
  const Var product = emit(MatMul{}, {left, as_matrices(b, batch, summed, columns)});
  const Labels order = joined(joined(batch, rows), columns);
  return permuted(reshaped(product, extents_with(order, {value, op.result})), axes_with(op.result, order));
}

// A kernel reduces one run of neighbouring axes.
Var split_reduction(const Var& value, Lens) {
  const Reduce* op = made_by<Reduce>(value);
  if (op == nullptr) return {};
  const auto gap = std::ranges::adjacent_find(op->axes, [](int axis, int next) { return next != axis + 1; });
  if (gap == op->axes.end()) return {};
  const Var partial = reduced(op->combine, operands_of(value)[0], {op->axes.begin(), gap + 1});
  return reduced(op->combine, partial, {gap + 1, op->axes.end()});
}

}  // namespace

const Rewrites& lowering_rules() {
  static const Rewrites rules{
      {"lower-contraction", Accuracy::rounding, "contract", lower_contraction},
      {"split-reduction", Accuracy::rounding, "", split_reduction},
  };
  return rules;
}

}  // namespace tenon
