#include "learning/curvature/blocks/uses.hpp"

#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/spatial/padding.hpp"

namespace tenon::curvature {
namespace {

// Each list of axes becomes one axis.
Var merged(const Var& x, const AxisList& first, const AxisList& second, const AxisList& third) {
  const auto extent = [&](const AxisList& axes) { return product_of(picked(x.shape(), axes)); };
  return reshaped(permuted(x, joined(joined(first, second), third)), {extent(first), extent(second), extent(third)});
}

Arrangement merging(const AxisList& first, const AxisList& second, const AxisList& third) {
  return [=](const Var& x) { return merged(x, first, second, third); };
}

AxisList longer_than_one(AxisList axes, const Var& x) {
  std::erase_if(axes, [&](int axis) { return x.dim(axis) == 1; });
  return axes;
}

Reading read_contraction(const Contract& op, bool weight_is_left, const Var& data, const Var& output) {
  const Labels &of_weight = weight_is_left ? op.left : op.right, &of_data = weight_is_left ? op.right : op.left;
  Labels groups, out, rows, in = of_weight;
  for (const int label : op.result)
    (!contains(of_weight, label) ? rows : contains(of_data, label) ? groups : out).push_back(label);
  std::erase_if(in, [&](int label) { return contains(op.result, label); });
  const auto axes = [](const Labels& all, Labels some) {
    for (int& label : some) label = position_in(all, label);
    return some;
  };
  const Var inputs = merged(data, axes(of_data, groups), axes(of_data, in), axes(of_data, rows));
  const Arrangement rows_of = merging(axes(op.result, groups), axes(op.result, out), axes(op.result, rows));
  return {Use{output, inputs, rows_of, longer_than_one(axes(op.result, joined(groups, out)), output)},
          merging(axes(of_weight, groups), axes(of_weight, out), axes(of_weight, in))};
}

// From [channels, ...] to [groups, the rest of the channels and of `inner_axes` more, the rest].
Var in_groups(const Var& x, const Dim& groups, std::size_t inner_axes) {
  return reshaped(x, {groups, floor_quotient(product_of(part_of(x.shape(), 0, 1 + inner_axes)), groups),
                      product_of(part_of(x.shape(), 1 + inner_axes))});
}

// What each tap of the window meets at each of its places: [groups, channels * taps, batch * places].
Var patches_of(const Var& image, const Convolve& op, const Shape& filter, const Shape& response) {
  const auto& [stride, padding, dilation] = op.sliding;
  Var x = padded(moved_axis(image, 1, 0), {{padding[0], padding[0]}, {padding[1], padding[1]}});
  for (const std::size_t side : {1U, 0U}) {
    const std::size_t axis = x.shape().size() - 2 + side;
    Region region = Region::whole(x.shape());
    region.lengths[axis] = response[2 + side];
    region.steps[axis] = stride[side];
    Vars taps;
    for (std::int64_t tap = 0; tap < extent_of(filter[2 + side]); ++tap) {
      region.starts[axis] = tap * dilation[side];
      taps.push_back(emit(Window{region}, {x}));
    }
    x = stack(taps, 1);
  }
  return in_groups(x, op.groups, 2);
}

// In a transposed convolution, the patches are those of the gradient.
Reading read_convolution(const Convolve& op, const Shape& filter, const Var& data, const Var& output) {
  const Shape response = (op.result == ConvResult::response ? output : data).shape();
  const Arrangement patches = [=](const Var& image) { return patches_of(image, op, filter, response); };
  const Arrangement channels = [groups = op.groups](const Var& x) { return in_groups(moved_axis(x, 1, 0), groups, 0); };
  const Arrangement matrix = [groups = op.groups](const Var& weight) { return in_groups(weight, groups, 0); };
  if (op.result == ConvResult::response)
    return {Use{output, patches(data), channels, longer_than_one({1}, output)}, matrix};
  return {Use{output, channels(data), patches}, [=](const Var& weight) { return matrix_transpose(matrix(weight)); }};
}

Reading read_lookup(const Var& table, const Var& positions, const Var& output) {
  const Var chosen =
      reshaped(arange(table.dim(0)), {1, table.dim(0), 1}) == reshaped(positions, {product_of(positions.shape())});
  const Arrangement rows_of = merging({}, axis_range(positions.rank(), output.rank()), axis_range(0, positions.rank()));
  return {Use{output, as_dtype(chosen, output.dtype()), rows_of, std::nullopt, true},
          merging({}, axis_range(1, table.rank()), {0})};
}

Reading read_broadcast(const Var& operand, const Var& output) {
  const AxisList features = varying_axes(output), rows = other_axes(features, output.rank());
  return {
      Use{output, ones({1, 1, product_of(picked(output.shape(), rows))}, output.dtype()), merging({}, features, rows)},
      merging({}, axis_range(0, operand.rank()), {})};
}

}  // namespace

AxisList varying_axes(const Var& broadcast) {
  const Var& operand = operands_of(broadcast)[0];
  AxisList axes = longer_than_one(axis_range(0, operand.rank()), operand);
  for (int& axis : axes) axis += broadcast.rank() - operand.rank();
  return axes;
}

std::optional<Reading> read_as_layer(const NodePtr& node, std::size_t operand) {
  const VarSpan x = node->operands;
  const Var output = output_of(node);
  if (const auto* op = node->op->as<Contract>()) return read_contraction(*op, operand == 0, x[1 - operand], output);
  if (const auto* op = node->op->as<Convolve>();
      op != nullptr && op->result == (operand == 0 ? ConvResult::image : ConvResult::response))
    return read_convolution(*op, x[operand].shape(), x[1 - operand], output);
  if (node->op->is<Gather>() && x.size() == 2) return read_lookup(x[0], x[1], output);
  if (node->op->is<Broadcast>()) return read_broadcast(x[0], output);
  return std::nullopt;
}

}  // namespace tenon::curvature
