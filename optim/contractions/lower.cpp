#include "core/never_destroyed.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/norm.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"
#include "ops/products.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// One group for each label; it is empty where the operand lacks that label.
std::vector<Labels> one_by_one(const Labels& labels, const Labelled& x) {
  std::vector<Labels> groups;
  for (const int label : labels) groups.push_back(those_in({label}, x.labels));
  return groups;
}

// Transposes and reshapes around one matmul. The views then fold into its strides.
Var lower_contraction(const Var& value, Lens) {
  const Contract& op = *made_by<Contract>(value);
  Labelled a{operands_of(value)[0], op.left}, b{operands_of(value)[1], op.right};
  const Labels batch = those_in(those_in(op.result, a.labels), b.labels), free = those_not_in(op.result, batch);
  // (A B)^T is B^T A^T, so a transposed result costs nothing.
  if (!free.empty() && contains(b.labels, free.front()) && contains(a.labels, free.back())) std::swap(a, b);
  const Labels rows = those_in(free, a.labels), columns = those_in(free, b.labels);
  const Labels summed = those_not_in(a.labels, op.result);

  if (count_with(summed, a) == 1) {
    const auto aligned = [&](const Labelled& x) {
      const Var spread = grouped_as(x, joined(one_by_one(op.result, x), {summed}));
      return reshaped(spread, part_of(spread.shape(), 0, op.result.size()));
    };
    const Var left = aligned(a);
    return left * aligned(b);
  }
  const Var left = grouped_as(a, joined(one_by_one(batch, a), {rows, summed}));
  const Var right = grouped_as(b, joined(one_by_one(batch, b), {summed, columns}));
  return ungrouped(emit(MatMul{}, {left, right}), joined(joined(batch, rows), columns), {value, op.result});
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

Var lower_norm(const Var& value, Lens) {
  const Norm* op = made_by<Norm>(value);
  return op != nullptr ? op->lowered(operands_of(value)[0]) : Var();
}

Var lower_resolvent(const Var& value, Lens) { return Resolvent::lowered(value.operands()); }
Var lower_gram_resolvent(const Var& value, Lens) { return GramResolvent::lowered(value.operands()); }

}  // namespace

const Rewrites& lowering_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"lower-contraction", Accuracy::rounding, "contract", lower_contraction,
       "a contraction is transposes, reshapes and one matmul"},
      {"lower-norm", Accuracy::rounding, "", lower_norm, "a norm is the root of a sum of scaled squares"},
      {"lower-resolvent", Accuracy::rounding, "resolvent", lower_resolvent,
       "the motion of eigenvectors is two matmuls, weighted by the gaps between their values"},
      {"lower-gram-resolvent", Accuracy::rounding, "gram_resolvent", lower_gram_resolvent,
       "the motion of singular vectors is matmuls, weighted by the gaps between their values"},
      {"split-reduction", Accuracy::rounding, "", split_reduction,
       "a reduction over axes that are not neighbours is several"},
  };
  return rules;
}

}  // namespace tenon
