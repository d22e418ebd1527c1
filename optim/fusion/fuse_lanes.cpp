// Work on many short vectors becomes one kernel, with the lanes innermost.
//
// A vmap of a cross product over 30,000 pairs of 3-vectors is slices, products and a concatenation on [30000, 3]. Run
// op by op, each has rows of 3 elements or fewer, which fill no vector. But no op mixes two lanes. So the pass finds
// the one long axis of each value, joins the ops that keep that axis apart, and names its extent:
//
//     fused_lanes(a, b) { a[lanes, 3], b[lanes, 3] -> [lanes, 3] }
//
// The kernel unrolls that for one lane into 6 loads, 9 operations and 3 stores, and does 16 lanes with each. The pass
// looks only at shapes, so code that was batched by hand gains as much.
#include <numeric>

#include "core/never_destroyed.hpp"
#include "ops/build.hpp"
#include "ops/primitives/fused.hpp"
#include "optim/fusion/clusters.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// Rows longer than this fill vectors as they are.
constexpr std::int64_t longest_short_axis = 24;
constexpr std::int64_t least_lanes = 16;
// Of one lane. Longer runs are cut, which bounds the time taken to make a kernel's code.
constexpr double most_work = 8000;

// Rough cycles for each lane, for the choice between one kernel and many.
constexpr double cycles_per_operation = 1.0 / 12;  // In whole vectors.
constexpr double cycles_per_strided_element = 1.5;
constexpr double cycles_per_short_row = 6, cycles_per_launch = 150;
constexpr double least_gain = 1.5;

// The value's one axis that is not short; `shared_axis` if all are short; nothing if several are long, or it is empty.
std::optional<int> long_axis_of(const Shape& shape) {
  int found = shared_axis;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::int64_t extent = extent_of(at(shape, axis));
    if (extent == 0 || (extent > longest_short_axis && std::exchange(found, axis) != shared_axis)) return std::nullopt;
  }
  return found;
}

int lane_axis_of(const Shape& shape) { return long_axis_of(shape).value_or(shared_axis); }
std::int64_t lane_extent_of(const Shape& shape) { return extent_of(at(shape, lane_axis_of(shape))); }

bool keeps_lanes_apart(const Node& node) {
  if (node.operands.empty() || node.types.size() != 1) return false;
  const int axis = lane_axis_of(node.types[0].shape);
  const std::optional<AxisList> axes = axis != shared_axis ? node.op->operand_axes(node, axis) : std::nullopt;
  return axes && std::ranges::equal(*axes, node.operands, {}, {}, [](const Var& x) { return long_axis_of(x.shape()); });
}

double work_of(const Node& node) {
  return node.op->traits().view ? 0 : std::max(node.op->flops(node), element_count(node.types[0].shape));
}

// What it costs to start each of a node's rows, where those are short and it is not one flat loop.
double row_cycles_of(const Node& node) {
  const Shape& shape = node.op->reduced_axes().empty() ? node.types[0].shape : node.operands[0].shape();
  if (node.op->traits().elementwise || lane_axis_of(shape) + 1 == std::ssize(shape)) return 0;
  const auto row = static_cast<double>(extent_of(shape.back()));
  return element_count(shape) / row * std::min(cycles_per_short_row, 2 * row);
}

// The nearest value that is no view, or that comes from outside. Views are free to take again.
Var viewed_by(Var value, ValueMap<bool>& is_member) {
  while (is_member[value] && op_of(value).traits().view) value = Var(operands_of(value)[0]);
  return value;
}

// With results that are computed in it, each once.
Cluster without_escaping_views(Cluster cluster) {
  ValueMap<bool> is_member, is_listed;
  for (const NodePtr& member : cluster.members) is_member[*member] = true;
  Vars computed;
  for (const Var& value : cluster.escaping)
    if (const Var source = viewed_by(value, is_member); is_member[source] && !std::exchange(is_listed[source], true))
      computed.push_back(source);
  cluster.escaping = computed;
  return cluster;
}

// A reshape may have merged the lanes with a short axis, so their count is what divides every long extent.
std::int64_t lanes_of(const Cluster& cluster) {
  std::int64_t lanes = 0;
  for (const NodePtr& member : cluster.members) lanes = std::gcd(lanes, lane_extent_of(member->types[0].shape));
  for (const Var& input : cluster.inputs)
    if (lane_axis_of(input.shape()) != shared_axis) lanes = std::gcd(lanes, lane_extent_of(input.shape()));
  return lanes;
}

bool is_worth_fusing(const Cluster& cluster, double lanes) {
  double work = 0, apart = 0, strided = 0;
  for (const NodePtr& member : cluster.members) {
    work += work_of(*member);
    apart += row_cycles_of(*member) +
             (member->op->traits().view || member->op->traits().elementwise ? 0 : cycles_per_launch);
  }
  for (const Var& value : joined(cluster.inputs, cluster.escaping))
    if (lane_axis_of(value.shape()) != shared_axis) strided += element_count(value.shape());
  const double together = strided * cycles_per_strided_element + work * cycles_per_operation;
  return !cluster.escaping.empty() && work <= 2 * most_work * lanes && apart >= least_gain * together;
}

Body body_for_lanes(const Cluster& cluster, std::int64_t lanes) {
  const auto with_name = [&](Shape shape, int axis) {
    if (axis != shared_axis) at(shape, axis) = Dim(FusedLanes::name_of_lanes) * (extent_of(at(shape, axis)) / lanes);
    return shape;
  };
  Vars parameters;
  for (const Var& input : cluster.inputs)
    parameters.push_back(placeholder({input.dtype(), with_name(input.shape(), lane_axis_of(input.shape()))}));
  return cluster.body_over(parameters, [&](const NodePtr& node, Vars operands) {
    const Site site(node->origin);
    // Wherever an op's fields hold a shape, it has the result's axes.
    const std::shared_ptr<Op> op = node->op->clone();
    for (const Field& field : op->fields())
      if (Shape* const* shape = std::get_if<Shape*>(&field.value))
        **shape = with_name(**shape, lane_axis_of(node->types[0].shape));
    return outputs_of(make_node(op, std::move(operands), Typing::strong));
  });
}

}  // namespace

const Rewrites& lane_fusion_rules() {
  static const NeverDestroyed<Rewrites> rules{described(
      "fuse-lanes", Accuracy::rounding, "work on many short vectors becomes one kernel, with the lanes innermost")};
  return rules;
}

Vars fuse_lanes(const Vars& outputs, const RewriteContext& context) {
  if (!context.allows("fuse-lanes")) return outputs;
  const SortedGraph graph(outputs);
  // Nodes are numbered by the run that they fall in, from 1. The others have 0.
  ValueMap<std::int64_t> run;
  double work = 0, row_cycles = 0;
  for (const NodePtr& node : graph.order) {
    if (!keeps_lanes_apart(*node)) continue;
    work += work_of(*node) / static_cast<double>(lane_extent_of(node->types[0].shape));
    row_cycles += row_cycles_of(*node);
    run[*node] = 1 + static_cast<std::int64_t>(work / most_work);
  }
  if (row_cycles == 0) return outputs;

  bool has_fused = false;
  const auto fuses = [&](const Node& user, const Node& operand) { return run[user] != 0 && run[user] == run[operand]; };
  const auto make = [&](const Cluster& found, const Vars& operands) -> Vars {
    const Cluster cluster = without_escaping_views(found);
    const std::int64_t lanes = lanes_of(cluster);
    if (lanes < least_lanes || !is_worth_fusing(cluster, static_cast<double>(lanes))) {
      decline_for("fuse-lanes", "reading and writing each lane's elements one by one would cost more than it saves");
      return {};
    }
    const Vars made = emit_all(FusedLanes{body_for_lanes(cluster, lanes), lanes}, operands);
    if (!context.accepts("fuse-lanes", cluster.escaping.back(), made.back())) return {};
    has_fused = true;
    return substitute(found.escaping, joined(cluster.inputs, cluster.escaping), joined(operands, made));
  };
  const Vars fused = rebuild_clusters(graph, {fuses, {}, make, true});
  return has_fused ? fused : outputs;
}

}  // namespace tenon
