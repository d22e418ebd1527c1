// Elementwise work needs no unrolling: each point of the grid has one element of every value.
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/kernel/builder.hpp"
#include "runtime/kernel/lower.hpp"

namespace tenon::ir {
namespace {

// The three elementwise primitives are the IR's three instructions that compute.
Value value_of(const Op& op, Values operands, Builder& builder) {
  if (const Full* number = op.as<Full>()) return builder.constant(number->element());
  if (const Apply* function = op.as<Apply>()) return builder.apply(function->fn, std::move(operands));
  if (const Cast* cast = op.as<Cast>()) return builder.cast(operands[0], cast->dtype);
  return builder.select(operands[0], operands[1], operands[2]);
}

}  // namespace

Instance lower_elementwise(const Body& body, const Shape& grid, const std::vector<Shape>& strides,
                           const std::vector<std::optional<std::size_t>>& overwrites) {
  Builder builder;
  Values indices;
  for (const Dim& extent : grid) indices.push_back(builder.add_axis(builder.add_parameter(extent)));
  // The last stride decides which instructions read an array, so it is a constant if it can be.
  std::map<Dim, Value, ShapeOrder> outer_strides;
  const auto stride_for = [&](std::size_t axis, const Dim& stride) {
    if (grid[axis] == 1) return builder.integer(0);
    if (axis + 1 == grid.size() || stride == 0) return builder.extent(stride);
    if (!outer_strides.contains(stride)) outer_strides[stride] = builder.add_parameter(stride);
    return outer_strides[stride];
  };
  const auto add_array = [&](DType dtype, std::optional<std::size_t> overwritten) {
    Address address{builder.add_array(dtype, overwritten)};
    for (std::size_t axis = 0; axis < grid.size(); ++axis)
      address = builder.moved(address, indices[axis], stride_for(axis, strides[address.array][axis]));
    return address;
  };

  ValueMap<Address> sources;
  for (const Var& parameter : body.parameters) sources[parameter] = add_array(parameter.dtype(), {});
  ValueMap<Value> values;
  for (const NodePtr& node : topological_order(body.results))
    values[*node] =
        node->op->is<Input>() ? builder.load(sources[*node]) : value_of(*node->op, values[node->operands], builder);
  // Last, since a result may lie where an operand does.
  for (std::size_t i = 0; i < body.results.size(); ++i)
    builder.store(add_array(body.results[i].dtype(), overwrites[i]), values[body.results[i]]);
  return std::move(builder).finish();
}

Instance lower_elementwise(const PlannedNode& planned) {
  const Node& node = *planned.node;
  const Shape& shape = node.types[0].shape;
  std::vector<Shape> strides = planned.strides;
  for (std::size_t i = 0; i < node.types.size(); ++i) strides.push_back(planned.strides_of_output(i));
  const MergedAxes axes(shape, strides, 2);
  if (const Fused* fused = node.op->as<Fused>())
    return lower_elementwise(fused->body, axes.extents, axes.strides, planned.overwrites);
  const Vars parameters = placeholders_for(to_vars(node.operands));
  return lower_elementwise({parameters, outputs_of(make_node(node.op, parameters))}, axes.extents, axes.strides,
                           planned.overwrites);
}

}  // namespace tenon::ir
