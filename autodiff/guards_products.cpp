// Guards for the products that add up their terms. A NaN in such a sum cannot be taken out afterwards, so the other
// factor is set to zero wherever it meets nothing but zeros.
#include "autodiff/guards.hpp"
#include "autodiff/masks.hpp"
#include "graph/traverse.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/linalg.hpp"
#include "ops/primitives/views.hpp"
#include "optim/contractions/products.hpp"

namespace tenon {
namespace {

double rough_size_of(const Shape& shape) {
  constexpr std::int64_t typical_named_extent = 64;
  double size = 1;
  for (const Dim& extent : shape) size *= static_cast<double>(extent.known().value_or(typical_named_extent));
  return size;
}

Var any_so_far(const Var& mask, const Cumulative& running_sum) {
  return masks::varies_along(mask, running_sum.axis) ? emit(running_sum, {as_dtype(mask, f32)}) > 0 : mask;
}

// The image, the filter and the response of one convolution.
class Roles {
 public:
  explicit Roles(const Node& node)
      : op_(*node.op->as<Convolve>()),
        shapes_(op_.all_three(std::vector{node.operands[0].shape(), node.operands[1].shape()}, node.types[0].shape)) {}

  ConvResult of_operand(std::size_t operand) const {
    return static_cast<ConvResult>(operand + (operand >= static_cast<std::size_t>(op_.result) ? 1 : 0));
  }

  // The elements of one role that share a product with those in the mask of another.
  Var reached(const Var& mask, ConvResult from, ConvResult to) const {
    if (!is_set(mask)) return {};
    if (from != ConvResult::filter && to != ConvResult::filter) return across_windows(mask, from, to);
    const ConvResult data = from == ConvResult::filter ? to : from;
    if (!op_.groups.known() || (data == ConvResult::image && op_.groups != 1)) return {};
    const Labels of_data{-1, data == ConvResult::response ? 0 : 1, -2, -3}, of_filter{0, 1, 2, 3};
    return from == data ? masks::relabelled(mask, of_data, of_filter) : masks::relabelled(mask, of_filter, of_data);
  }

  // The pixels that some window covers, if a stride may skip any.
  Var covered() const {
    if (op_.result != ConvResult::image || op_.sliding.stride == Extents{1, 1}) return {};
    const Shape places = joined(Shape{1, 1}, part_of(shape_of(ConvResult::response), 2));
    const Var window = full(1.0, {f32, joined(Shape{1, 1}, part_of(shape_of(ConvResult::filter), 2))});
    return emit(Convolve{ConvResult::image, op_.sliding, 1, op_.plane}, {window, full(1.0, {f32, places})}) > 0.5;
  }

 private:
  const Shape& shape_of(ConvResult role) const { return shapes_[static_cast<std::size_t>(role)]; }

  // Between the image and the response: one plane for each group, convolved with a window of ones.
  Var across_windows(const Var& mask, ConvResult from, ConvResult to) const {
    const Dim groups = masks::varies_along(mask, 1) ? op_.groups : 1;
    const auto by_group = [&](const Shape& shape) {
      return Shape{shape[0], groups, floor_quotient(shape[1], groups), shape[2], shape[3]};
    };
    const Var any = masks::any_along(reshaped(mask, by_group(mask.shape())), {2});
    if (!is_set(any)) return {};
    Var planes = reshaped(any, with_item(mask.shape(), 1, groups));
    if (masks::varies_along(planes, 2) || masks::varies_along(planes, 3)) {
      const Var window = full(1.0, {f32, joined(Shape{groups, 1}, part_of(shape_of(ConvResult::filter), 2))});
      const Var marks = conformed(planes, {f32, joined(part_of(planes.shape(), 0, 2), part_of(shape_of(from), 2))});
      const Convolve spread{to, op_.sliding, groups, part_of(shape_of(to), 2)};
      // Halfway, since a library's convolution may round.
      planes = emit(spread, to == ConvResult::response ? Vars{marks, window} : Vars{window, marks}) > 0.5;
    }
    if (groups == 1) return planes;
    const Shape channels = with_item(planes.shape(), 1, shape_of(to)[1]);
    return reshaped(expanded(expand_dims(planes, 2), by_group(channels)), channels);
  }

  const Convolve& op_;
  std::vector<Shape> shapes_;
};

}  // namespace

Guards::Linear Guards::visit_contraction(const NodePtr& node, std::size_t operand) {
  const Contract& op = *node->op->as<Contract>();
  const Labels &own = operand == 0 ? op.left : op.right, &others = operand == 0 ? op.right : op.left;
  Vars operands = settled(node->operands);
  Var& factor = operands[1 - operand];
  const Support given = support_of(node->operands[operand]);
  const Support support = mapped(node->operands.subspan(operand, 1),
                                 [&](const Vars& mask) { return masks::relabelled(mask[0], own, op.result); });
  const Guard guard = guard_for(hazard_of_factor(factor), Hazard::singular, given);
  const Var mask = mask_for(guard, given);
  // Where the mask is the same for all the terms of each sum, the result can be guarded instead, if that is smaller.
  const bool splits_sums =
      std::ranges::any_of(axes_with(those_not_in(own, op.result), own), std::bind_front(masks::varies_along, mask));
  const bool guards_factor = !is_best_left_unformed(factor) &&
                             (splits_sums || rough_size_of(factor.shape()) <= rough_size_of(node->types[0].shape));
  if (guards_factor) factor = masks::applied(masks::relabelled(mask, own, others), factor);
  return {remake_if_changed(node, operands)[0], support, guards_factor ? Guard::none : guard};
}

Guards::Linear Guards::visit_convolution(const NodePtr& node, std::size_t operand) {
  const Roles roles(*node);
  const ConvResult own = roles.of_operand(operand), result = node->op->as<Convolve>()->result;
  Vars operands = settled(node->operands);
  Var& factor = operands[1 - operand];
  const Support given = support_of(node->operands[operand]);
  const Var mask = mask_for(guard_for(hazard_of_factor(factor), Hazard::singular, given), given);
  factor = masks::applied(roles.reached(mask, own, roles.of_operand(1 - operand)), factor);
  const auto reached = [&](const Vars& masks) { return roles.reached(masks[0], own, result); };
  Support support = mapped(node->operands.subspan(operand, 1), reached);
  if (own == ConvResult::response) support.active = masks::both(support.active, roles.covered());
  return {remake_if_changed(node, operands)[0], support};
}

// Each column of the right side stands alone, so the result can be guarded.
Guards::Linear Guards::visit_solve(const NodePtr& node) {
  const int rows = node->operands.back().rank() - 2;
  const Solve* op = node->op->as<Solve>();
  const Support support = mapped(node->operands.last(1), [&](const Vars& mask) {
    if (op == nullptr || op->part == Solve::Part::whole) return masks::any_along(mask[0], {rows});
    return any_so_far(mask[0], {Combine::sum, rows, op->part == Solve::Part::upper});
  });
  const Hazard hazard = hazard_of_factor(node->operands[node->operands.size() - 2]);
  return {remake_if_changed(node, settled(node->operands))[0], support, guard_for(hazard, Hazard::singular, support)};
}

// In y[i] = a[i] y[i - 1] + b[i], the factor a[i] meets only zeros until b has had an element that may not be.
Guards::Linear Guards::visit_recurrence(const NodePtr& node) {
  const Recurrence& op = *node->op->as<Recurrence>();
  const auto so_far = [&](const Var& mask, bool exclusive) {
    return any_so_far(mask, {Combine::sum, op.axis, op.reverse, exclusive});
  };
  Vars operands = settled(node->operands);
  const Support given = support_of(node->operands[1]);
  const Var mask = mask_for(guard_for(hazard_of_factor(operands[0]), Hazard::argument, given), given);
  operands[0] = masks::applied(so_far(mask, true), operands[0]);
  return {remake_if_changed(node, operands)[0],
          mapped(node->operands.last(1), [&](const Vars& masks) { return so_far(masks[0], false); })};
}

}  // namespace tenon
