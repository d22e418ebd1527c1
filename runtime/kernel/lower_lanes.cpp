// The body of a FusedLanes node, unrolled for one lane. The grid counts the lanes, so they are innermost
// whatever order the axes have in memory.
#include "core/strides.hpp"
#include "ops/primitives/fused.hpp"
#include "runtime/kernel/lower.hpp"
#include "runtime/kernel/unroller.hpp"

namespace tenon::ir {

std::optional<Instance> lower_lanes(const PlannedNode& planned) {
  const Node& node = *planned.node;
  const FusedLanes& op = *node.op->as<FusedLanes>();
  const Body one_lane = op.body_for_one_lane();
  Builder builder;
  Values lane;  // Its position on each axis of the grid.
  for (const Dim& count : op.lanes) lane.push_back(builder.add_axis(builder.add_parameter(count)));
  const auto add_array = [&](const Var& of_all_lanes, const Var& of_one, const Shape& strides) {
    const Shape& shape = of_one.shape();
    Address first{builder.add_array(of_one.dtype())};
    for (std::size_t axis = 0, named = 0; axis < shape.size(); ++axis)
      if (!of_all_lanes.shape()[axis].known())
        first = builder.moved(first, lane.at(named++), builder.extent(shape[axis] * strides[axis]));
    return Unrolled::in_memory(of_one.dtype(), shape, strides, first);
  };

  Unrolleds operands;
  for (std::size_t i = 0; i < planned.strides.size(); ++i)
    operands.push_back(add_array(op.body.parameters[i], one_lane.parameters[i], planned.strides[i]));
  // The pass that made the node has bounded its size.
  Unroller unroller(builder, max_elements);
  const Unrolleds results = unroller.results_of(one_lane, operands);
  for (std::size_t i = 0; i < results.size(); ++i)
    unroller.copy(add_array(op.body.results[i], one_lane.results[i], View::dense(node.types[i].shape).strides),
                  results[i]);
  return unroller.has_given_up() ? std::nullopt : std::optional(std::move(builder).finish());
}

}  // namespace tenon::ir
