// Work that makes a large value only to reduce it again runs one block at a time, and that value is never stored.
//
// That is attention, from any formula and to any order; the logits of a loss; pairwise distances; messages along edges;
// batch norm; a sum of squares. The pass knows none of those. It finds regions (regions.hpp) and how to cut each
// (axes.hpp), chooses those that pay (choice.hpp), and here makes a FusedBlocks node of each.
#include "core/never_destroyed.hpp"
#include "ops/combine.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/indexing.hpp"
#include "optim/fusion/blocks/costs.hpp"
#include "optim/fusion/blocks/tuning.hpp"
#include "optim/fusion/blocks/window.hpp"
#include "optim/passes.hpp"

namespace tenon {
namespace blocks {
namespace {

Combine combine_of(const Node& total) {
  const Reduce* reduction = total.op->as<Reduce>();
  return reduction != nullptr ? reduction->combine : Combine::sum;
}

// A sum over very many blocks would round badly in f32. Products and scatters add in place, so they keep their dtype.
DType dtype_of_total(const Node& total) {
  const DType dtype = total.types[0].dtype;
  return dtype == f32 && total.op->is<Reduce>() && combine_of(total) == Combine::sum ? f64 : dtype;
}

// A member's value, from the slices of its total.
Var from_slices(const Node& total, const Var& slices, int count) {
  const Type& type = total.types[0];
  Var all;
  if (count > tuning::most_slices_added_in_turn) all = reshaped(reduced(combine_of(total), slices, {0}), type.shape);
  for (int i = 0; count <= tuning::most_slices_added_in_turn && i < count; ++i) {
    const Var slice = reshaped(narrowed(slices, 0, i, 1), type.shape);
    all = i == 0 ? slice : combined(combine_of(total), all, slice);
  }
  return total.op->is<Scatter>() ? total.operands[0] + all : as_dtype(all, type.dtype);
}

// Makes the node for one region, on the values of the graph as it was.
class NodeMaker {
 public:
  NodeMaker(const Work& work, const std::optional<SkippingWindow>& window) : work_(work), axes_(work.axes) {
    for (const int axis : axes_.cut()) {
      names_.emplace(axis, FusedBlocks::name_of_axis(op_.extents.size()));
      op_.extents.push_back(axes_[axis].extent);
      op_.lengths.push_back(axes_[axis].length);
    }
    op_.slices = slices_for(work);
    if (!window) return;
    names_.emplace(window->axis, FusedBlocks::name_of_window());
    op_.window = axes_[window->axis].extent;
    for (const Var& bound : {window->first, window->last})
      std::ignore = add_parameter(bound, in_block(type_of(bound), axes_.cut()));
  }

  // New values for the results.
  Vars make(const RewriteContext& context) {
    Vars plain, totals;
    for (const NodePtr& member : work_.members)
      if (!axes_.is_total(*member)) inner_[*member] = remade(*member, operands_of_member(*member));
    for (const Var& result : work_.results) (axes_.is_total(*node_of(result)) ? totals : plain).push_back(result);
    std::vector<Vars> operands_of_totals;
    for (const Var& total : totals) operands_of_totals.push_back(operands_of_member(*node_of(total)));
    op_.body.results = inner_[plain];
    for (std::size_t i = 0; i < totals.size(); ++i) add_total(*node_of(totals[i]), operands_of_totals[i]);
    fuse_inside(context);

    const Vars made = emit_all(op_, operands_);
    ValueMap<Var> new_values;
    new_values.set(plain, made);
    for (std::size_t i = 0; i < totals.size(); ++i)
      new_values[totals[i]] = from_slices(*node_of(totals[i]), made[plain.size() + i], op_.slices);
    return new_values[work_.results];
  }

 private:
  Shape in_block(Shape shape, const AxisList& own) const {
    for (std::size_t i = 0; i < own.size(); ++i)
      if (const auto name = names_.find(own[i]); name != names_.end() && shape[i] != 0)
        shape[i] = Dim(name->second) * (estimate(shape[i]) / estimate(axes_[own[i]].extent));
    return shape;
  }
  Type in_block(const Type& type, const AxisList& own) const { return {type.dtype, in_block(type.shape, own)}; }

  Var add_parameter(const Var& operand, const Type& type) {
    operands_.push_back(operand);
    return op_.body.parameters.emplace_back(placeholder(type));
  }

  Var from_outside(const Var& value, const Type& type) {
    if (const Full* number = made_by<Full>(value)) return full(number->value, type, Typing::strong);
    Vars& known = parameters_for_[value];
    const auto found = std::ranges::find(known, type, [](const Var& parameter) { return type_of(parameter); });
    return found != known.end() ? *found : known.emplace_back(add_parameter(value, type));
  }

  Vars operands_of_member(const Node& member) {
    Vars x = inner_[member.operands];
    for (std::size_t i = x.size() - operands_in_blocks(member).size(); i < x.size(); ++i)
      if (!is_set(x[i]))
        x[i] = from_outside(member.operands[i], in_block(type_of(member.operands[i]), axes_.of_operand(member, i)));
    return x;
  }

  Var remade(const Node& member, Vars operands) const {
    const Site site(member.origin);
    // Wherever an op's fields hold a shape, it has the result's axes.
    const std::shared_ptr<Op> op = member.op->clone();
    for (const Field& field : op->fields())
      if (Shape* const* shape = std::get_if<Shape*>(&field.value)) **shape = in_block(**shape, axes_.of_result(member));
    return output_of(make_node(op, std::move(operands), Typing::strong));
  }

  void add_total(const Node& member, const Vars& operands) {
    const Site site(member.origin);
    const Type type{dtype_of_total(member), member.types[0].shape};
    const Var start =
        full(identity_of(combine_of(member)), {type.dtype, joined(Shape{op_.slices}, type.shape)}, Typing::strong);
    const Var so_far = add_parameter(start, in_block(type, axes_.of_result(member)));
    op_.body.results.push_back(member.op->is<Scatter>() ? remade(member, with_item(operands, 0, so_far))
                                                        : combined(combine_of(member), so_far,
                                                                   as_dtype(remade(member, operands), type.dtype)));
    ++op_.totals;
  }

  // Rows are worth a second level of blocks only where products have made the first too large for the L1 cache.
  void fuse_inside(const RewriteContext& context) {
    Vars& results = op_.body.results;
    results = accumulate_products(rewrite(results, {}, context.unobserved()), context.unobserved());
    results = fuse_lanes(results, context.unobserved());
    if (axes_.block_elements() > tuning::block_with_products) results = fuse_rows(results, context.unobserved());
    results = fuse_elementwise(results, context.unobserved());
  }

  const Work& work_;
  const RegionAxes& axes_;
  std::map<int, std::string> names_;
  FusedBlocks op_;
  Vars operands_;
  ValueMap<Var> inner_;
  ValueMap<Vars> parameters_for_;
};

// The outputs, with each value that has a replacement replaced, in the replacements' own operands too.
Vars with_replacements(const Vars& outputs, ValueMap<Var>& replacements) {
  struct Visit {
    NodePtr node;
    std::size_t next_operand = 0;
  };
  const auto stand_in = [&](const Var& value) { return is_set(replacements[value]) ? replacements[value] : value; };
  ValueMap<Var> made;
  std::vector<Visit> path;
  const auto enter = [&](const Var& value) {
    if (!is_set(made[stand_in(value)])) path.push_back({node_of(stand_in(value))});
  };
  const auto renewed = [&](VarSpan values) {
    Vars all;
    for (const Var& value : values) Access::name(all.emplace_back(made[stand_in(value)])) = Access::name(value);
    return all;
  };
  for (const Var& output : outputs)
    for (enter(output); !path.empty();) {
      if (Visit& visit = path.back(); visit.next_operand < visit.node->operands.size()) {
        enter(visit.node->operands[visit.next_operand++]);
      } else {
        made.set(*visit.node, remake_if_changed(visit.node, renewed(visit.node->operands)));
        path.pop_back();
      }
    }
  return renewed(outputs);
}

struct Outcome {
  Vars outputs;
  bool has_windows = false;
};

Outcome in_blocks(const SortedGraph& graph, const RewriteContext& context) {
  const Choice choice(graph);
  for (const auto& [member, objection] : choice.declined) {
    const Site site(member->origin);
    decline_for("fuse-blocks", objection);
  }
  Outcome outcome;
  ValueMap<Var> replacements;
  for (const Work& work : choice.accepted) {
    const Site site(work.members.back()->origin);
    const std::optional<SkippingWindow> window =
        context.allows("skip-masked") ? find_window(work, *choice.regions) : std::nullopt;
    if (!window) decline_for("skip-masked", "no mask makes a long axis of the block count for exactly nothing");
    Vars made = NodeMaker(work, window).make(context);
    if (!context.accepts("fuse-blocks", work.results.back(), made.back())) continue;
    const bool skips = window && context.accepts("skip-masked", work.results.back(), made.back());
    if (window && !skips) made = NodeMaker(work, std::nullopt).make(context);
    outcome.has_windows = outcome.has_windows || skips;
    replacements.set(work.results, made);
  }
  outcome.outputs = with_replacements(graph.outputs, replacements);
  return outcome;
}

}  // namespace
}  // namespace blocks

const Rewrites& block_fusion_rules() {
  static const NeverDestroyed<Rewrites> rules{
      described("fuse-blocks", Accuracy::rounding,
                "work that makes a large value and reduces it again runs one block at a time, and never stores it"),
      described("skip-masked", Accuracy::rounding, "such a block leaves out what a mask hides from all of its rows"),
  };
  return rules;
}

Vars fuse_blocks(const Vars& outputs, const RewriteContext& context) {
  if (!context.allows("fuse-blocks")) return outputs;
  const SortedGraph graph(outputs);
  const auto is_large = [](const NodePtr& node) { return blocks::is_large(node->types[0]); };
  if (std::ranges::none_of(graph.order, is_large)) return outputs;
  const blocks::Outcome fused = blocks::in_blocks(graph, context);
  if (!fused.has_windows) return fused.outputs;
  // The bounds of windows are reductions of whole masks, which are not to be stored either.
  return blocks::in_blocks(SortedGraph(rewrite(fused.outputs, {}, context.unobserved())), context).outputs;
}

}  // namespace tenon
