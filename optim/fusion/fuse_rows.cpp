// Reductions join the elementwise work before and after them, whatever formula they spell.
//
// A reduction splits its operand into rows that do not affect one another. Elementwise work on the full shape or on the
// reduced one, and broadcasts from the second to the first, keep them apart too. So all of that can run on a few rows
// at a time, and what lies between stays in cache. For y = e / sum(e, 1) with e = exp(x), on 1000 rows of 64:
//
//     e = exp(x)          [1000, 64]                e = exp(x)          [rows0, 64]
//     s = sum(e)          [1000, 1]      becomes    s = sum(e)          [rows0, 1]      for each block of rows
//     y = e / s           [1000, 64]                y = e / s           [rows0, 64]
//
// Each reduction labels itself with its pair of shapes. Labels spread to consumers and then to producers, and
// neighbours with one label form a cluster.
#include <set>

#include "core/never_destroyed.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/views.hpp"
#include "optim/fusion/clusters.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// The shape that a reduction reads, and the one that it leaves. Work on either can share its blocks of rows.
struct RowShapes {
  Shape full, reduced;

  bool operator<(const RowShapes& other) const {
    return full != other.full ? ShapeOrder()(full, other.full) : ShapeOrder()(reduced, other.reduced);
  }
};

bool reduces(const NodePtr& node) { return !node->op->reduced_axes().empty(); }

// Beyond this no cache holds a block, and each thread would need that much scratch for nothing.
constexpr std::int64_t largest_block = std::int64_t{1} << 20;

// A GPU computes a chain again for each reduction along it, so longer ones are cut.
constexpr int longest_chain = 128;

std::int64_t least_block(const Shape& wide, const Shape& narrow) {
  return estimate(product_of(wide)) / estimate(product_of(narrow)) *
         std::min(estimate(narrow.back()), FusedRows::least_adjacent_rows);
}

class RowLabels {
 public:
  explicit RowLabels(const SortedGraph& graph) {
    const auto& [outputs, order] = graph;
    for (const NodePtr& node : order) label_[*node] = from_operands(*node);
    for (auto user = order.rbegin(); user != order.rend(); ++user)
      for (const Var& operand : (*user)->operands)
        if (const RowShapes* rows = label_[**user];
            rows != nullptr && label_[operand] == nullptr && can_precede(operand, *rows))
          label_[operand] = rows;
    for (const NodePtr& node : order)
      for (const Var& operand : node->operands)
        if (label_[*node] != nullptr && label_[operand] == label_[*node])
          depth_[*node] = std::max(depth_[*node], depth_[operand] + 1);
    // A broadcast is never stored: it goes where its user goes, or stays a view.
    for (const NodePtr& node : order)
      for (const Var& operand : node->operands) {
        if (made_by<Broadcast>(operand) == nullptr) continue;
        if (label_[operand] != label_[*node]) label_[operand] = nullptr;
        depth_[operand] = depth_[*node];
      }
    for (const Var& output : outputs)
      if (made_by<Broadcast>(output) != nullptr) label_[output] = nullptr;
  }

  const RowShapes* of(const Node& node) { return label_[node]; }
  bool belong_together(const Node& a, const Node& b) {
    return of(a) != nullptr && of(a) == of(b) && depth_[a] / longest_chain == depth_[b] / longest_chain;
  }

 private:
  const RowShapes* from_operands(const Node& node) {
    if (const AxisList axes = node.op->reduced_axes(); !axes.empty()) {
      const Shape& wide = node.operands[0].shape();
      Shape narrow = wide;
      for (const int axis : axes) at(narrow, axis) = 1;
      const bool has_rows = product_of(narrow) != 1 && is_nonempty(wide) && narrow != wide;
      return has_rows && least_block(wide, narrow) <= largest_block ? &*distinct_.insert({wide, narrow}).first
                                                                    : nullptr;
    }
    if (node.op->is<Broadcast>()) {
      const RowShapes* rows = label_[node.operands[0]];
      return rows != nullptr && node.types[0].shape == rows->full ? rows : nullptr;
    }
    for (const Var& operand : node.op->traits().elementwise ? node.operands : VarSpan())
      if (label_[operand] != nullptr) return label_[operand];
    return nullptr;
  }

  // What reads a matmul is better off in its epilogue.
  static bool can_precede(const Var& value, const RowShapes& rows) {
    if (made_by<Broadcast>(value) != nullptr)
      return operands_of(value)[0].shape() == rows.reduced && value.shape() == rows.full;
    return op_of(value).traits().elementwise && std::ranges::none_of(operands_of(value), made_by<MatMul>);
  }

  std::set<RowShapes> distinct_;
  ValueMap<const RowShapes*> label_;
  ValueMap<int> depth_;  // The longest chain with its label that leads to a node.
};

std::set<Shape, ShapeOrder> reduced_shapes(const SortedGraph& graph) {
  std::set<Shape, ShapeOrder> shapes;
  for (const NodePtr& node : graph.order)
    if (reduces(node)) shapes.insert(node->operands[0].shape());
  return shapes;
}

// Each user of a broadcast to one of these shapes gets its own, which can follow it into a cluster.
Vars with_own_broadcasts(const SortedGraph& graph, const std::set<Shape, ShapeOrder>& shapes) {
  ValueMap<bool> taken;
  taken.fill(graph.outputs, true);
  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    for (std::size_t i = 0; i < operands.size(); ++i)
      if (made_by<Broadcast>(operands[i]) != nullptr && std::exchange(taken[node->operands[i]], true) &&
          shapes.contains(operands[i].shape()))
        operands[i] = output_of(remake_node(*node_of(operands[i]), operands[i].operands()));
    return remake_if_changed(node, std::move(operands));
  });
}

// It pays if a value of the full shape need no longer go to memory, or an input be read twice.
bool is_worth_fusing(const Cluster& cluster, const RowShapes& rows) {
  ValueMap<bool> escapes;
  escapes.fill(cluster.escaping, true);
  const auto stays_in_cache = [&](const NodePtr& node) { return node->types[0].shape == rows.full && !escapes[*node]; };
  return std::ranges::any_of(cluster.members, reduces) && std::ranges::any_of(cluster.members, stays_in_cache);
}

Body body_for_blocks(const Cluster& cluster, const Shape& rows) {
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

const Rewrites& row_fusion_rules() {
  static const NeverDestroyed<Rewrites> rules{described(
      "fuse-rows", Accuracy::rounding, "reductions that leave an axis join the elementwise work around them")};
  return rules;
}

Vars fuse_rows(const Vars& outputs, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  const std::set<Shape, ShapeOrder> shapes = reduced_shapes(graph);
  if (!context.allows("fuse-rows") || shapes.empty()) return outputs;
  const SortedGraph separate(with_own_broadcasts(graph, shapes));
  RowLabels labels(separate);
  const auto fuses = [&](const Node& user, const Node& operand) { return labels.belong_together(user, operand); };
  const auto make = [&](const Cluster& cluster, const Vars& operands) -> Vars {
    const RowShapes& rows = *labels.of(*cluster.members[0]);
    if (!is_worth_fusing(cluster, rows)) {
      decline_for("fuse-rows", "every value of the full shape is needed elsewhere, so none could stay in cache");
      return {};
    }
    Body body = body_for_blocks(cluster, rows.reduced);
    body.results = fuse_elementwise(rewrite(body.results, {}, context.unobserved()), context);
    Vars made = emit_all(FusedRows{body, rows.reduced}, operands);
    return context.accepts("fuse-rows", cluster.escaping.back(), made.back()) ? made : Vars();
  };
  const Vars fused = rebuild_clusters(separate, {fuses, {}, make, true});
  return same_values(fused, separate.outputs) ? outputs : rewrite(fused, {}, context.unobserved());
}

}  // namespace tenon
