// Reductions join the elementwise work before and after them, whatever formula they spell.
#include <set>

#include "core/strides.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/views.hpp"
#include "optim/fusion/clusters.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// The shape that a reduction reads, and the one that it leaves. Work on either can share its blocks of rows.
using Frame = std::pair<Extents, Extents>;

AxisList axes_worked_along(const Op& op) {
  if (const auto* reduction = op.as<Reduce>()) return reduction->axes;
  if (const auto* softmax = op.as<Softmax>()) return {softmax->axis};
  if (const auto* search = op.as<ArgReduce>()) return {search->axis};
  return {};
}

bool reduces(const NodePtr& node) { return !axes_worked_along(*node->op).empty(); }

// Beyond this no cache holds a block, and each thread would need that much scratch for nothing.
constexpr std::int64_t largest_block = std::int64_t{1} << 20;

// A GPU computes a chain again for each reduction along it, so longer ones are cut.
constexpr int longest_chain = 128;

std::int64_t least_block(const Extents& wide, const Extents& narrow) {
  return count_of(wide) / count_of(narrow) * std::min(narrow.back(), FusedRows::least_adjacent_rows);
}

class Frames {
 public:
  explicit Frames(const SortedGraph& graph) {
    const auto& [outputs, order] = graph;
    for (const NodePtr& node : order) frame_[*node] = from_operands(*node);
    for (auto user = order.rbegin(); user != order.rend(); ++user)
      for (const Var& operand : (*user)->operands)
        if (const Frame* frame = frame_[**user];
            frame != nullptr && frame_[operand] == nullptr && can_precede(operand, *frame))
          frame_[operand] = frame;
    for (const NodePtr& node : order)
      for (const Var& operand : node->operands)
        if (frame_[*node] != nullptr && frame_[operand] == frame_[*node])
          depth_[*node] = std::max(depth_[*node], depth_[operand] + 1);
    // A broadcast is never stored: it goes where its user goes, or stays a view.
    for (const NodePtr& node : order)
      for (const Var& operand : node->operands) {
        if (made_by<Broadcast>(operand) == nullptr) continue;
        if (frame_[operand] != frame_[*node]) frame_[operand] = nullptr;
        depth_[operand] = depth_[*node];
      }
    for (const Var& output : outputs)
      if (made_by<Broadcast>(output) != nullptr) frame_[output] = nullptr;
  }

  const Frame* of(const Node& node) { return frame_[node]; }
  bool belong_together(const Node& a, const Node& b) {
    return of(a) != nullptr && of(a) == of(b) && depth_[a] / longest_chain == depth_[b] / longest_chain;
  }

 private:
  const Frame* from_operands(const Node& node) {
    if (const AxisList axes = axes_worked_along(*node.op); !axes.empty()) {
      const Extents wide = extents_of(node.operands[0].shape());
      Extents narrow = wide;
      for (const int axis : axes) at(narrow, axis) = 1;
      const bool has_rows = product_of(narrow) != 1 && product_of(wide) != 0 && narrow != wide;
      return has_rows && least_block(wide, narrow) <= largest_block ? &*frames_.emplace(wide, narrow).first : nullptr;
    }
    if (node.op->is<Broadcast>()) {
      const Frame* frame = frame_[node.operands[0]];
      return frame != nullptr && node.types[0].shape == frame->first ? frame : nullptr;
    }
    for (const Var& operand : node.op->traits().elementwise ? node.operands : VarSpan())
      if (frame_[operand] != nullptr) return frame_[operand];
    return nullptr;
  }

  // What reads a matmul is better off in its epilogue.
  static bool can_precede(const Var& value, const Frame& frame) {
    if (made_by<Broadcast>(value) != nullptr)
      return operands_of(value)[0].shape() == frame.second && value.shape() == frame.first;
    return op_of(value).traits().elementwise && std::ranges::none_of(operands_of(value), made_by<MatMul>);
  }

  std::set<Frame> frames_;
  ValueMap<const Frame*> frame_;
  ValueMap<int> depth_;  // The longest chain within its frame that leads to a node.
};

std::set<Extents> reduced_shapes(const SortedGraph& graph) {
  std::set<Extents> shapes;
  for (const NodePtr& node : graph.order)
    if (reduces(node)) shapes.insert(extents_of(node->operands[0].shape()));
  return shapes;
}

// Each user of a broadcast to one of these shapes gets its own, which can follow it into a cluster.
Vars with_own_broadcasts(const SortedGraph& graph, const std::set<Extents>& shapes) {
  ValueMap<bool> taken;
  taken.fill(graph.outputs, true);
  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    for (std::size_t i = 0; i < operands.size(); ++i)
      if (made_by<Broadcast>(operands[i]) != nullptr && std::exchange(taken[node->operands[i]], true) &&
          shapes.contains(extents_of(operands[i].shape())))
        operands[i] = output_of(remake_node(*node_of(operands[i]), operands[i].operands()));
    return remake_if_changed(node, std::move(operands));
  });
}

// It pays if a value of the full shape need no longer go to memory, or an input be read twice.
bool is_worth_fusing(const Cluster& cluster, const Frame& frame) {
  ValueMap<bool> escapes;
  escapes.fill(cluster.escaping, true);
  const auto stays_in_cache = [&](const NodePtr& node) {
    return node->types[0].shape == frame.first && !escapes[*node];
  };
  return std::ranges::any_of(cluster.members, reduces) && std::ranges::any_of(cluster.members, stays_in_cache);
}

Body body_for_blocks(const Cluster& cluster, const Extents& rows) {
  const auto for_block = [&](Type type) {
    for (std::size_t axis = 0; axis < rows.size(); ++axis)
      if (rows[axis] != 1) type.shape[axis] = FusedRows::name_of_axis(axis);
    return type;
  };
  Vars parameters;
  for (const Var& input : cluster.inputs) parameters.push_back(placeholder(for_block(type_of(input))));
  return cluster.body_over(parameters, [&](const NodePtr& node, Vars operands) {
    const Site site(node->origin);
    if (const Full* number = node->op->as<Full>()) return Vars{full(number->value, for_block(node->types[0]))};
    if (node->op->is<Broadcast>()) return Vars{expanded(operands[0], for_block(node->types[0]).shape)};
    return remake_if_changed(node, std::move(operands));
  });
}

}  // namespace

Bindings FusedRows::bindings_for(const Extents& block) {
  Bindings bindings;
  for (std::size_t axis = 0; axis < block.size(); ++axis) bindings[name_of_axis(axis)] = block[axis];
  return bindings;
}

Types FusedRows::infer(const Vars&) const {
  Types types = types_of(body.results);
  for (Type& type : types)
    for (Dim& dim : type.shape) dim = substitute(dim, bindings_for(extents));
  return types;
}

void FusedRows::reference(const Tensors& x, const Tensors& y) const {
  Fused{bind_extents(body, bindings_for(extents)), 0}.reference(x, y);
}

Vars fuse_rows(const Vars& outputs, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  const std::set<Extents> shapes = reduced_shapes(graph);
  if (!context.allows("fuse-rows") || shapes.empty()) return outputs;
  const SortedGraph separate(with_own_broadcasts(graph, shapes));
  Frames frames(separate);
  const auto fuses = [&](const Node& user, const Node& operand) { return frames.belong_together(user, operand); };
  const auto make = [&](const Cluster& cluster, const Vars& operands) -> Vars {
    const Frame& frame = *frames.of(*cluster.members[0]);
    if (!is_worth_fusing(cluster, frame)) {
      decline_for("fuse-rows", "every value of the full shape is needed elsewhere, so none could stay in cache");
      return {};
    }
    Body body = body_for_blocks(cluster, frame.second);
    body.results = fuse_elementwise(rewrite(body.results, {}, context.unobserved()), context);
    Vars made = emit_all(FusedRows{body, frame.second}, operands);
    return context.accepts("fuse-rows", cluster.escaping.back(), made.back()) ? made : Vars();
  };
  const Vars fused = rebuild_clusters(separate, {fuses, {}, make, true});
  return same_values(fused, separate.outputs) ? outputs : rewrite(fused, {}, context.unobserved());
}

}  // namespace tenon
