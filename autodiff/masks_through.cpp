// Masks through the ops that move and add up elements. For most, that is the op itself, on booleans.
#include "autodiff/masks.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::masks {
namespace {

// In a shape that it broadcasts to. Numbers stay numbers, so that other masks can recognise them.
Var stretched(const Var& mask, const Shape& shape) {
  const std::optional<double> known = is_set(mask) ? uniform_value(mask) : 1;
  return known ? full(*known, {boolean, shape}) : expanded(mask, shape);
}

// Leaves an axis of a region with one element.
void collapse(Region& region, int axis) {
  at(region.starts, axis) = 0;
  at(region.lengths, axis) = 1;
  at(region.steps, axis) = 1;
}

Var through_slice(Region region, const Var& mask) {
  if (!is_set(mask) || uniform_value(mask)) return mask;
  for (int axis = 0; axis < mask.rank(); ++axis)
    if (!varies_along(mask, axis)) collapse(region, axis);
  // set_at takes back the block that it put in.
  if (const auto* embed = made_by<Embed>(mask); embed != nullptr && embed->region.starts == region.starts &&
                                                embed->region.lengths == region.lengths &&
                                                embed->region.steps == region.steps)
    return of_condition(operands_of(mask)[0]);
  return region.covers(mask.shape()) ? mask : emit(Window{region}, {mask});
}

Var through_embed(Embed op, const Var& mask) {
  for (int axis = 0; axis < std::ssize(op.shape); ++axis) {
    if (varies_along(mask, axis) || at(op.region.lengths, axis) != at(op.shape, axis)) continue;
    collapse(op.region, axis);
    at(op.shape, axis) = 1;
  }
  return op.region.covers(op.shape) ? mask : emit(op, {stretched(mask, op.region.lengths)});
}

Var through_concatenate(const Node& node, int axis, const Vars& of_parts) {
  if (std::ranges::none_of(of_parts, is_set)) return {};
  Shape across(node.types[0].shape.size(), 1);
  for (const Var& mask : of_parts)
    if (is_set(mask)) across = broadcast_shapes(across, with_item(mask.shape(), axis, 1));
  Vars parts;
  for (std::size_t i = 0; i < of_parts.size(); ++i)
    parts.push_back(stretched(of_parts[i], with_item(across, axis, node.operands[i].dim(axis))));
  return emit(Concatenate{axis}, parts);
}

Var through_gather(const Node& node, const Var& mask) {
  if (!is_set(mask)) return {};
  const Vars positions = part_of(node.operands, 1);
  const Shape rest = part_of(mask.shape(), positions.size());
  if (product_of(part_of(mask.shape(), 0, positions.size())) == 1)
    return tenon::reshaped(mask, joined(Shape(positions[0].shape().size(), 1), rest));
  const Shape table = joined(part_of(node.operands[0].shape(), 0, positions.size()), rest);
  return emit(Gather{}, joined(Vars{expanded(mask, table)}, positions));
}

Var through_scatter(const Node& node, const Scatter& op, const Var& of_base, const Var& of_values) {
  if (!is_set(of_base) && (op.adds || !is_set(of_values))) return {};
  const Vars positions = part_of(node.operands, 2);
  const Shape& writes = positions[0].shape();
  Shape rest(node.types[0].shape.size() - positions.size(), 1);
  if (is_set(of_base)) rest = part_of(of_base.shape(), positions.size());
  if (is_set(of_values)) rest = broadcast_shapes(rest, part_of(of_values.shape(), writes.size()));
  const Var base = stretched(of_base, joined(part_of(node.types[0].shape, 0, positions.size()), rest));
  return emit(op, joined(Vars{base, stretched(of_values, joined(writes, rest))}, positions));
}

Var through_cumsum(const Node& node, const Cumulative& op, const Var& mask) {
  if (!op.exclusive && !varies_along(mask, op.axis)) return mask;
  const Var known = spelled_out(mask, node.operands[0].rank());
  const Shape lines = with_item(known.shape(), op.axis, node.operands[0].dim(op.axis));
  return emit(op, {conformed(known, {f32, lines})}) > 0;
}

}  // namespace

Var through(const Node& node, const Vars& of_operands) {
  const Op& op = *node.op;
  const Var& mask = of_operands[0];
  const Shape &from = node.operands[0].shape(), &to = node.types[0].shape;
  if (const auto* slice = op.as<Window>()) return through_slice(slice->region, mask);
  if (const auto* embed = op.as<Embed>()) return through_embed(*embed, mask);
  if (const auto* joining = op.as<Concatenate>()) return through_concatenate(node, joining->axis, of_operands);
  if (op.is<Gather>()) return through_gather(node, mask);
  if (const auto* scatter = op.as<Scatter>()) return through_scatter(node, *scatter, mask, of_operands[1]);
  if (const auto* running = op.as<Cumulative>(); running != nullptr && running->combine == Combine::sum)
    return through_cumsum(node, *running, mask);
  if (!is_set(mask)) return {};
  if (const auto* total = op.as<Reduce>(); total != nullptr && total->combine == Combine::sum)
    return any_along(mask, total->axes);
  if (const auto* transpose = op.as<Transpose>()) return permuted(mask, transpose->order);
  if (op.is<Reshape>()) return reshaped(mask, from, to);
  if (op.is<Broadcast>()) return tenon::reshaped(mask, joined(Shape(to.size() - from.size(), 1), mask.shape()));
  return op.is<Vanishing, StopGradient>() ? mask : Var();
}

}  // namespace tenon::masks
