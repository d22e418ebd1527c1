// The choice of a rule, and the rule for ops that have none.
#include "autodiff/sparsity/rules.hpp"

#include "autodiff/batch_axes.hpp"
#include "autodiff/sparsity/positions.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/custom/custom_rop.hpp"
#include "ops/primitives/custom/linear_solve.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/orthogonal/orthogonal.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::sparsity {
namespace {

SketchRule own_rule(const Node& node, Sets& sets) {
  const Op& op = *node.op;
  if (op.is<Full>())
    return [set = op.as<Full>()->value == Scalar(0.0) || op.as<Full>()->value == Scalar(Dim(0)) ? zero : fixed](
               Sketches&, std::span<Sketch> y) { y[0] = Sketch(set); };
  // Its value is zero, but derivatives of the sparse values must find their entries in the pattern.
  if (op.is<Vanishing>()) return [](Sketches& x, std::span<Sketch> y) { y[0] = std::move(x[0]); };
  if (op.is<CustomRop>())
    return [](Sketches& x, std::span<Sketch> y) { std::ranges::move(std::span(x).first(y.size()), y.begin()); };
  if (op.traits().elementwise) return elementwise_rule(node, sets);
  if (op.traits().view) return view_rule(node, sets);
  if (op.is<Embed>()) return embed_rule(node, sets);
  if (op.is<Concatenate>()) return concatenate_rule(node, sets);
  if (op.is<Gather>()) return gather_rule(node, sets);
  if (op.is<Scatter>()) return scatter_rule(node, sets);
  if (op.is<Reduce>()) return reduce_rule(node, sets);
  if (op.is<Cumulative>()) return cumulative_rule(node, sets);
  if (op.is<Recurrence>()) return recurrence_rule(node, sets);
  if (op.is<Solve>()) return solve_rule(node, sets);
  if (op.is<LeastSquares>()) return least_squares_rule(node, sets);
  if (op.is<Contract>()) return contract_rule(node, sets);
  if (op.is<Convolve>()) return convolve_rule(node, sets);
  if (op.is<Branch>() || op.definition() != nullptr) return branch_rule(node, sets);
  if (op.is<Loop>()) return loop_rule(node, sets);
  if (op.is<LinearSolve>()) return linear_solve_rule(node, sets);
  return {};
}

// Which elements of one operand meet in each element of one result.
struct Mixing {
  Mixing(const Node& node, int operand, const Shape& result, int batch_axes)
      : merging(at(node.operands, operand).shape(), {}), extents(sketched_extents(result)), strides(result.size(), 0) {
    const Shape& shape = at(node.operands, operand).shape();
    AxisList own_axes;  // For each axis of the result.
    for (int axis = 0; axis < std::ssize(result); ++axis) {
      int own = axis < batch_axes ? axis : shared_axis;
      if (own == shared_axis && node.types.size() == 1)
        if (const std::optional<AxisList> axes = node.op->operand_axes(node, axis)) own = at(*axes, operand);
      const bool lines_up = own != shared_axis && at(shape, own) == at(result, axis) && !contains(own_axes, own);
      own_axes.push_back(lines_up ? own : shared_axis);
    }
    merging = Merging(shape, other_axes(own_axes, static_cast<int>(shape.size())));
    for (std::size_t axis = 0; axis < result.size(); ++axis)
      if (own_axes[axis] != shared_axis) strides[axis] = at(merging.strides, own_axes[axis]);
  }

  Sketch operator()(const Sketch& x, Sets& sets) const {
    if (x.is_uniform()) return Sketch(x.read(sets)[0]);
    return picked_from(added_into(x, merging.positions(), merging.count, sets), positions_of(extents, strides), sets);
  }

  Merging merging;
  Extents extents, strides;  // Of the result, as a view of the merged operand.
};

}  // namespace

SketchRule mixing_rule(const Node& node, Sets& sets) {
  return [&node, &sets, batch_axes = std::optional<int>()](Sketches& x, std::span<Sketch> y) mutable {
    for (std::size_t result = 0; result < y.size(); ++result) {
      const Type& type = node.types[result];
      y[result] = Sketch(fixed);
      for (int operand = 0; is_float(type.dtype) && operand < std::ssize(x); ++operand) {
        if (!at(x, operand).varies()) continue;
        if (!batch_axes) batch_axes = count_batch_axes(node);
        const Mixing mixing(node, operand, type.shape, *batch_axes);
        y[result] = Sketch::sum(std::move(y[result]), mixing(at(x, operand), sets), sketched_count(type.shape), sets);
      }
    }
  };
}

SketchRule rule_for(const Node& node, Sets& sets) {
  SketchRule rule = own_rule(node, sets);
  if (!rule) rule = mixing_rule(node, sets);
  return rule;
}

}  // namespace tenon::sparsity
