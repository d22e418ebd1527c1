// Work on many short vectors becomes one kernel, with the lanes innermost.
//
// A vmap of a cross product over 30,000 pairs of 3-vectors is slices, products and a concatenation on [30000, 3]. Run
// op by op, each has rows of 3 elements or fewer, which fill no vector. But no op mixes two lanes. So the pass finds
// the long axis of each value, joins the ops that keep that axis apart, and names its extent:
//
//     fused_lanes(a, b) { a[lanes0, 3], b[lanes0, 3] -> [lanes0, 3] }
//
// The kernel unrolls that for one lane into 6 loads, 9 operations and 3 stores, and does 16 lanes with each. The pass
// looks only at shapes, so code that was batched by hand gains as much. Nested vmaps give values several long axes,
// and each gets a name.
#include <numeric>

#include "core/never_destroyed.hpp"
#include "ops/build.hpp"
#include "ops/primitives/contraction.hpp"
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
constexpr double cycles_per_short_row = 6, cycles_per_small_product = 100, cycles_per_launch = 150;
constexpr double least_gain = 1.5;

// A size cannot be unrolled, however small it is.
bool is_long(const Dim& extent) { return !extent.known() || extent_of(extent) > longest_short_axis; }

AxisList long_axes_of(const Shape& shape) {
  AxisList axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    if (is_long(at(shape, axis))) axes.push_back(axis);
  return axes;
}

Shape long_extents_of(const Shape& shape) { return picked(shape, long_axes_of(shape)); }

// Whether each operand has the result's long axes, in their order, or else none and is shared by all lanes.
bool keeps_lanes_apart(const Node& node) {
  if (node.operands.empty() || node.types.size() != 1 || !is_nonempty(node.types[0].shape)) return false;
  const AxisList long_axes = long_axes_of(node.types[0].shape);
  std::vector<AxisList> sources(node.operands.size());
  for (const int axis : long_axes) {
    const std::optional<AxisList> axes = node.op->operand_axes(node, axis);
    if (!axes) return false;
    for (std::size_t i = 0; i < sources.size(); ++i)
      if ((*axes)[i] != shared_axis) sources[i].push_back((*axes)[i]);
  }
  const auto fits = [&](const AxisList& axes, const Var& operand) {
    return (axes.empty() || axes.size() == long_axes.size()) && is_nonempty(operand.shape()) &&
           axes == long_axes_of(operand.shape());
  };
  return !long_axes.empty() && std::ranges::equal(sources, node.operands, fits);
}

double work_of(const Node& node) {
  return node.op->traits().view ? 0 : std::max(node.op->flops(node), element_count(node.types[0].shape));
}

// What it costs to start each of a node's rows, where those are short and it is not one flat loop.
double row_cycles_of(const Node& node) {
  const Shape& shape = node.op->reduced_axes().empty() ? node.types[0].shape : node.operands[0].shape();
  if (node.op->traits().elementwise || is_long(shape.back())) return 0;
  const auto row = static_cast<double>(extent_of(shape.back()));
  // The GEMM also starts anew on each matrix of a batch.
  const bool has_small_products = node.op->is<MatMul>() && !is_long(shape[shape.size() - 2]);
  const double products = has_small_products ? element_count(part_of(shape, 0, shape.size() - 2)) : 0;
  return element_count(shape) / row * std::min(cycles_per_short_row, 2 * row) + products * cycles_per_small_product;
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

// The greatest of which both are whole multiples, if there is one. For 6 n and 4 n that is 2 n.
std::optional<Dim> common_measure(const Dim& a, const Dim& b) {
  const std::int64_t of_a = estimate(a), of_b = estimate(b), common = std::gcd(of_a, of_b);
  const Dim measure = a / (of_a / common);
  return measure * (of_a / common) == a && measure * (of_b / common) == b ? std::optional(measure) : std::nullopt;
}

// A reshape may have merged the lanes with a short axis, so their count is what divides every long extent.
std::optional<Shape> lanes_of(const Cluster& cluster) {
  Shape lanes = long_extents_of(cluster.members[0]->types[0].shape);
  Vars values = cluster.inputs;
  for (const NodePtr& member : cluster.members) values.push_back(output_of(member));
  for (const Var& value : values) {
    const Shape extents = long_extents_of(value.shape());
    for (std::size_t i = 0; i < extents.size(); ++i) {
      const std::optional<Dim> measure = common_measure(lanes[i], extents[i]);
      if (!measure) return std::nullopt;
      lanes[i] = *measure;
    }
  }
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
    if (!long_axes_of(value.shape()).empty()) strided += element_count(value.shape());
  const double together = strided * cycles_per_strided_element + work * cycles_per_operation;
  return !cluster.escaping.empty() && work <= 2 * most_work * lanes && apart >= least_gain * together;
}

Body body_for_lanes(const Cluster& cluster, const Shape& lanes) {
  const auto with_names = [&](Shape shape, const AxisList& axes) {
    for (std::size_t i = 0; i < axes.size(); ++i)
      at(shape, axes[i]) = Dim(FusedLanes::name_of_axis(i)) * (estimate(at(shape, axes[i])) / estimate(lanes[i]));
    return shape;
  };
  Vars parameters;
  for (const Var& input : cluster.inputs)
    parameters.push_back(placeholder({input.dtype(), with_names(input.shape(), long_axes_of(input.shape()))}));
  return cluster.body_over(parameters, [&](const NodePtr& node, Vars operands) {
    const Site site(node->origin);
    // Wherever an op's fields hold a shape, it has the result's axes.
    const std::shared_ptr<Op> op = node->op->clone();
    for (const Field& field : op->fields())
      if (Shape* const* shape = std::get_if<Shape*>(&field.value))
        **shape = with_names(**shape, long_axes_of(node->types[0].shape));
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
    work += work_of(*node) / element_count(long_extents_of(node->types[0].shape));
    row_cycles += row_cycles_of(*node);
    run[*node] = 1 + static_cast<std::int64_t>(work / most_work);
  }
  if (row_cycles == 0) return outputs;

  bool has_fused = false;
  const auto fuses = [&](const Node& user, const Node& operand) { return run[user] != 0 && run[user] == run[operand]; };
  const auto make = [&](const Cluster& found, const Vars& operands) -> Vars {
    const Cluster cluster = without_escaping_views(found);
    const std::optional<Shape> lanes = lanes_of(cluster);
    if (!lanes || estimate(lanes->back()) < least_lanes || !is_worth_fusing(cluster, element_count(*lanes))) {
      decline_for("fuse-lanes", "reading and writing each lane's elements one by one would cost more than it saves");
      return {};
    }
    const Vars made = emit_all(FusedLanes{body_for_lanes(cluster, *lanes), *lanes}, operands);
    if (!context.accepts("fuse-lanes", cluster.escaping.back(), made.back())) return {};
    has_fused = true;
    return substitute(found.escaping, joined(cluster.inputs, cluster.escaping), joined(operands, made));
  };
  const Vars fused = rebuild_clusters(graph, {fuses, {}, make, true});
  return has_fused ? fused : outputs;
}

}  // namespace tenon
