// Inside a block, elementwise work adds up its results as it makes them, so that they are not stored and read again.
//
// It cannot finish a sum, which would mix the elements of a vector. It folds an axis to a few vectors' worth, which
// stay in the L1 cache, and the reduction reads only those:
//
//     t = x * x        [rows0, 2000]               t = fused_sums(x)     [rows0, 128]
//     s = sum(t)       [rows0, 1]       becomes    s = sum(t)            [rows0, 1]
#include <bit>

#include "core/never_destroyed.hpp"
#include "core/strides.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/fused.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace {

// The elements of one fold, which repay the start of a row.
constexpr std::int64_t least_run = 128;
// Fewer folds save nothing, and more would round worse than a reduction does.
constexpr std::int64_t least_folds = 4, most_folds = 32;

struct Fold {
  int axis, width;
  bool operator==(const Fold&) const = default;
};

// `block` has the greatest extent that each name in the sum's body stands for.
std::optional<Fold> fold_for(const Node& sum, const Meanings& block) {
  Shape shape = sum.operands[0].shape();
  for (Dim& extent : shape) extent = with_meanings(extent, block);
  if (!is_nonempty(shape) || shape.size() >= max_rank - 1) return std::nullopt;
  for (const int axis : sum.op->reduced_axes()) {
    const std::int64_t behind = estimate(product_of(part_of(shape, static_cast<std::size_t>(axis) + 1)));
    const std::int64_t needed = std::max(ceil_div(least_run, behind), ceil_div(most_of(at(shape, axis)), most_folds));
    // A power of two fills whole vectors.
    const auto width = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(needed)));
    if (estimate(at(shape, axis)) >= least_folds * width && std::in_range<int>(width))
      return Fold{axis, static_cast<int>(width)};
  }
  return std::nullopt;
}

bool sums_elementwise_work(const Node& node) {
  const Reduce* reduction = node.op->as<Reduce>();
  if (reduction == nullptr || reduction->combine != Combine::sum || !is_float(node.types[0].dtype)) return false;
  const Fused* fused = made_by<Fused>(node.operands[0]);
  return fused != nullptr ? fused->factors == 0 : op_of(node.operands[0]).traits().elementwise;
}

Body elementwise_body_of(const Node& node) {
  if (const Fused* fused = node.op->as<Fused>()) return fused->body;
  const Vars parameters = placeholders_for(to_vars(node.operands));
  return {parameters, outputs_of(make_node(node.op, parameters, Typing::strong))};
}

Var finished(const Var& folded, AxisList axes) {
  std::erase_if(axes, [&](int axis) { return folded.dim(axis) == 1; });
  return reduced(Combine::sum, folded, std::move(axes));
}

// Folds the sums of one block's body.
class Folder {
 public:
  Folder(const SortedGraph& graph, const Meanings& block) : users_(graph.count_users()) {
    for (const NodePtr& node : graph.order) {
      const std::optional<Fold> wanted = sums_elementwise_work(*node) ? fold_for(*node, block) : std::nullopt;
      if (!wanted) continue;
      // One kernel folds all of its sums alike, so the first decides.
      std::optional<Fold>& fold = folds_[*node_of(node->operands[0])];
      if (!fold) fold = wanted;
      if (fold != wanted) continue;
      reads_fold_[*node] = is_summed_[node->operands[0]] = true;
      --users_[node->operands[0]];
    }
  }

  Vars remade(const NodePtr& node, Vars operands) {
    const Site site(node->origin);
    if (reads_fold_[*node]) return {finished(folded_[node->operands[0]], node->op->reduced_axes())};
    const std::optional<Fold> fold = folds_[*node];
    return fold ? with_folds(node, *fold, operands) : remake_if_changed(node, std::move(operands));
  }

 private:
  // Values that only sums read keep their old place in the list, where nothing looks.
  Vars with_folds(const NodePtr& node, const Fold& fold, const Vars& operands) {
    Vars values = outputs_of(node), kept, summed;
    const Body body = elementwise_body_of(*node);
    ValueMap<Var> inside;
    inside.set(values, body.results);
    for (const Var& value : values) {
      if (users_[value] > 0) kept.push_back(value);
      if (is_summed_[value]) summed.push_back(value);
    }
    const Body folding{body.parameters, inside[joined(kept, summed)]};
    const Vars made = emit_all(FusedSums{folding, static_cast<int>(summed.size()), fold.axis, fold.width}, operands);
    folded_.set(summed, part_of(made, kept.size()));
    auto next = made.begin();
    for (Var& value : values)
      if (users_[value] > 0) value = *next++;
    return values;
  }

  ValueMap<int> users_;  // Other than the sums that read a fold.
  ValueMap<std::optional<Fold>> folds_;
  ValueMap<bool> reads_fold_, is_summed_;
  ValueMap<Var> folded_;
};

// The meanings, and those of the node's own names. Nothing, unless it runs on blocks.
std::optional<Meanings> meanings_inside(const Op& op, Meanings meanings) {
  if (const FusedRows* rows = op.as<FusedRows>()) {
    for (std::size_t axis = 0; axis < rows->extents.size(); ++axis)
      meanings.emplace(FusedRows::name_of_axis(axis), with_meanings(rows->extents[axis], meanings));
    return meanings;
  }
  const FusedBlocks* blocks = op.as<FusedBlocks>();
  if (blocks == nullptr) return std::nullopt;
  for (std::size_t axis = 0; axis < blocks->lengths.size(); ++axis)
    meanings.emplace(FusedBlocks::name_of_axis(axis), blocks->lengths[axis]);
  meanings.emplace(FusedBlocks::name_of_window(), blocks->window);
  return meanings;
}

Vars folded_inside_blocks(const Vars& outputs, const Meanings& meanings, const RewriteContext& context) {
  const SortedGraph graph(outputs);
  if (!graph.uses<FusedRows>() && !graph.uses<FusedBlocks>()) return outputs;
  return graph.rebuilt([&](const NodePtr& node, Vars operands) {
    Vars plain = remake_if_changed(node, operands);
    const std::optional<Meanings> block = meanings_inside(*node->op, meanings);
    if (!block) return plain;
    const Body& body = *bodies_of(*node->op).front();
    const SortedGraph inside(folded_inside_blocks(body.results, *block, context.unobserved()));
    Folder folder(inside, *block);
    const Body folded{body.parameters, inside.rebuilt(std::bind_front(&Folder::remade, &folder))};
    if (same_values(folded.results, body.results)) return plain;
    const Site site(node->origin);
    const OpPtr op = with_bodies(node->op, [&](const Body&) { return Body(folded); });
    const Vars made = outputs_of(make_node(op, std::move(operands), Typing::strong));
    return context.accepts("fuse-sums", plain.back(), made.back()) ? made : plain;
  });
}

}  // namespace

const Rewrites& sum_fusion_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("fuse-sums", Accuracy::rounding,
                "in a block, elementwise work adds up the terms of a long sum as it makes them")};
  return rules;
}

Vars fuse_sums(const Vars& outputs, const RewriteContext& context) {
  return context.allows("fuse-sums") ? folded_inside_blocks(outputs, {}, context) : outputs;
}

}  // namespace tenon
