#include "optim/fusion/blocks/axes.hpp"

#include <cmath>

#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/fused.hpp"
#include "ops/primitives/indexing.hpp"
#include "optim/fusion/blocks/tuning.hpp"

namespace tenon::blocks {
namespace {

// `Op::operand_axes`, and the same for gathers, which lane fusion must not take.
std::optional<AxisList> operand_axes(const Node& node, int axis) {
  const int count = static_cast<int>(node.operands.size());
  if (node.op->is<Gather>()) {
    const int of_positions = node.operands[1].rank();
    return axis < of_positions
               ? with_item(AxisList(node.operands.size(), axis), 0, shared_axis)
               : with_item(AxisList(node.operands.size(), shared_axis), 0, axis - of_positions + count - 1);
  }
  // Cutting the rows of a scatter's total would have every block copy the rest of it.
  if (node.op->is<Scatter>()) return std::nullopt;
  return node.op->operand_axes(node, axis);
}

// The axes along which the node combines its operands in any order. Each is given as `operand_axes` gives one.
std::vector<AxisList> summed_axes(const Node& node) {
  std::vector<AxisList> summed;
  const std::size_t count = node.operands.size();
  if (const Reduce* reduction = node.op->as<Reduce>(); reduction != nullptr) {
    if (reduction->combine == Combine::prod || node.types[0].dtype == boolean) return {};
    for (const int axis : reduction->axes) summed.push_back({axis});
  } else if (node.op->is<MatMul>()) {
    const int last = node.operands[0].rank() - 1;
    summed.push_back({last, last - 1});
  } else if (node.op->is<Scatter>()) {
    for (int axis = 0; axis < node.operands[2].rank(); ++axis)
      summed.push_back(with_item(AxisList(count, axis), 0, shared_axis));
  }
  return summed;
}

// Of two extents, the one that the other is a whole multiple of.
std::optional<Dim> measure_of(const Dim& a, const Dim& b) {
  if (a == b) return a;
  const auto& [lesser, greater] = estimate(a) < estimate(b) ? std::pair(a, b) : std::pair(b, a);
  return lesser * (estimate(greater) / estimate(lesser)) == greater ? std::optional(lesser) : std::nullopt;
}

}  // namespace

bool can_run_on_blocks(const Node& node) {
  const Op& op = *node.op;
  if (node.operands.empty() || node.types.size() != 1 || op.traits().opaque || op.traits().can_fail ||
      !is_nonempty(node.types[0].shape))
    return false;
  for (const Var& operand : node.operands)
    if (!is_nonempty(operand.shape())) return false;
  if (const Scatter* scatter = op.as<Scatter>()) return scatter->adds && is_float(node.types[0].dtype);
  if (op.is<MatMul>()) return node.operands.size() == 2;
  if (op.is<Reduce>()) return true;
  const AxisList axes = axis_range(0, static_cast<int>(node.types[0].shape.size()));
  return op.traits().elementwise ||
         std::ranges::any_of(axes, [&](int axis) { return operand_axes(node, axis).has_value(); });
}

VarSpan operands_in_blocks(const Node& node) { return node.operands.subspan(node.op->is<Scatter>() ? 1 : 0); }

RegionAxes::RegionAxes(const Nodes& members) {
  members_.reserve(members.size());
  for (const NodePtr& node : members) add(*node);
  for (std::size_t i = 0; i < members.size(); ++i) settle(*members[i], members_[i]);
  choose_cut(members);
}

AxisList RegionAxes::new_axes(const Shape& shape) {
  AxisList made;
  for (const Dim& extent : shape) {
    made.push_back(extent == 1 ? none : static_cast<int>(axes_.size()));
    if (extent == 1) continue;
    axes_.push_back({extent});
    parents_.push_back(made.back());
  }
  return made;
}

int RegionAxes::root_of(int axis) {
  while (at(parents_, axis) != axis) axis = at(parents_, axis) = at(parents_, at(parents_, axis));
  return axis;
}

void RegionAxes::tie(int a, int b) {
  const int root = std::min(root_of(a), root_of(b)), other = std::max(root_of(a), root_of(b));
  Axis& axis = at(axes_, root);
  const std::optional<Dim> measure = measure_of(axis.extent, at(axes_, other).extent);
  axis.can_cut = axis.can_cut && at(axes_, other).can_cut && measure.has_value();
  axis.extent = measure.value_or(axis.extent);
  at(parents_, other) = root;
}

// Each use of a value from outside has axes of its own, so x and transpose(x) can be cut differently.
void RegionAxes::add(const Node& node) {
  Member member{new_axes(node.types[0].shape), {}, {}};
  for (const Var& operand : node.operands) {
    const bool is_base = &operand < operands_in_blocks(node).data();
    const auto inside = is_base ? places_.end() : places_.find(node_of(operand).get());
    if (inside != places_.end()) members_[inside->second].is_read = true;
    member.operands.push_back(inside != places_.end() ? members_[inside->second].result : new_axes(operand.shape()));
  }

  std::vector<AxisList> untied = member.operands;
  const auto tie_all = [&](const AxisList& own_axes, int first) {
    for (std::size_t i = 0; i < own_axes.size(); ++i) {
      const int axis = own_axes[i] == shared_axis ? none : std::exchange(at(untied[i], own_axes[i]), none);
      if (axis != none) tie(first = first == none ? axis : first, axis);
    }
    return first;
  };
  const auto keep_whole = [&](int axis) {
    if (axis != none) at(axes_, root_of(axis)).can_cut = false;
  };
  for (int i = 0; i < std::ssize(member.result); ++i) {
    const int axis = at(member.result, i);
    if (axis == none) continue;
    const std::optional<AxisList> sources = operand_axes(node, i);
    // The axis of a softmax stays one axis, which a window can narrow.
    if (sources || contains(node.op->reduced_axes(), i)) tie_all(sources.value_or(AxisList{i}), axis);
    if (!sources) keep_whole(axis);
  }
  for (const AxisList& own_axes : summed_axes(node))
    if (const int axis = tie_all(own_axes, none); axis != none) member.summed.push_back(axis);
  for (const AxisList& axes : untied) std::ranges::for_each(axes, keep_whole);

  places_.emplace(&node, members_.size());
  members_.push_back(std::move(member));
}

void RegionAxes::require_length(int axis, const Dim& extent, std::int64_t elements) {
  if (axis == none) return;
  Axis& required = at(axes_, axis);
  const std::int64_t multiple = std::max<std::int64_t>(estimate(extent) / estimate(required.extent), 1);
  required.least_length = std::max(required.least_length, (elements + multiple - 1) / multiple);
}

// Replaces each axis by the one that stands for all that are tied to it, and notes what the member asks of those.
void RegionAxes::settle(const Node& node, Member& member) {
  const auto settle_list = [&](AxisList& list) {
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (list[i] == none) continue;
      list[i] = root_of(list[i]);
      // A block of a value that has one axis twice would be only its diagonal.
      if (position_in(list, list[i]) < static_cast<int>(i)) at(axes_, list[i]).can_cut = false;
    }
  };
  settle_list(member.result);
  settle_list(member.summed);
  std::ranges::for_each(member.operands, settle_list);

  for (const int axis : member.summed) {
    Axis& summed = at(axes_, axis);
    summed.is_summed = true;
    summed.can_cut = summed.can_cut && !member.is_read && !contains(member.result, axis);
    if (node.op->is<Reduce>() && axis == member.summed.back() &&
        element_count(node.types[0].shape) > tuning::small_total)
      require_length(axis, summed.extent, tuning::summed_run);
  }
  if (!node.op->is<MatMul>()) return;
  const Var &left = node.operands[0], &right = node.operands[1];
  const int last = left.rank() - 1;
  const auto require_side = [&](int axis, const Dim& extent, const Shape& shared_by_blocks) {
    // A factor that leaves the cache is worth longer blocks, but not ones that are far larger than itself.
    const std::int64_t thickness = std::min(estimate(shared_by_blocks[0]), estimate(shared_by_blocks[1]));
    const std::int64_t sides =
        element_count(shared_by_blocks) > tuning::cached_factor ? 2 * thickness / tuning::product_side : 1;
    require_length(axis, extent, std::clamp<std::int64_t>(sides, 1, tuning::most_product_sides) * tuning::product_side);
  };
  require_side(at(member.operands[0], last - 1), left.dim(-2), {right.dim(-2), right.dim(-1)});
  require_side(at(member.operands[0], last), left.dim(-1), {left.dim(-2), right.dim(-1)});
  require_side(at(member.operands[1], last), right.dim(-1), {left.dim(-2), left.dim(-1)});
}

// Cuts the largest value's axes until it is small enough: first those that need no totals, and the innermost last.
void RegionAxes::choose_cut(const Nodes& members) {
  AxisList order;
  Shape shape;
  const auto consider = [&](const AxisList& axes, const Shape& extents) {
    if (const double elements = element_count(extents); elements > largest_elements_)
      std::tie(largest_elements_, order, shape) = std::tuple(elements, axes, extents);
  };
  double target = tuning::block;
  for (const NodePtr& node : members) {
    consider(of_result(*node), node->types[0].shape);
    for (std::size_t i = node->op->is<Gather>() ? 1 : 0; i < node->operands.size(); ++i)
      consider(of_operand(*node, i), node->operands[i].shape());
    if (node->op->is<MatMul>()) target = tuning::block_with_products;
  }
  std::erase(order, none);
  std::erase(shape, Dim(1));
  block_elements_ = largest_elements_;
  if (order.empty()) return;
  require_length(order.back(), shape.back(), tuning::innermost_run);
  std::stable_partition(order.begin(), order.end() - 1, [&](int axis) { return !at(axes_, axis).is_summed; });

  std::size_t ragged = 0;
  for (const int index : order) {
    Axis& axis = at(axes_, index);
    if (!axis.can_cut || block_elements_ <= target) continue;
    const std::int64_t extent = estimate(axis.extent);
    const auto fitting = static_cast<std::int64_t>(static_cast<double>(extent) * target / block_elements_);
    const std::int64_t length = std::max<std::int64_t>(fitting / axis.least_length, 1) * axis.least_length;
    if (length >= extent || (length > 1 && ++ragged > FusedBlocks::most_ragged_axes)) continue;
    axis.length = length;
    block_elements_ *= static_cast<double>(length) / static_cast<double>(extent);
    cut_.push_back(index);
  }
}

double RegionAxes::blocks_along(int axis) const {
  return std::ceil(static_cast<double>(estimate(at(axes_, axis).extent)) / static_cast<double>(at(axes_, axis).length));
}

double RegionAxes::blocks() const {
  double count = 1;
  for (const int axis : cut_) count *= blocks_along(axis);
  return count;
}

bool RegionAxes::is_total(const Node& member) const {
  return std::ranges::any_of(cut_, [&](int axis) { return contains(of(member).summed, axis); });
}

bool RegionAxes::is_divided(const Node& member) const {
  const Member& own = of(member);
  if (member.op->is<Scatter>() && !is_total(member)) return false;
  return std::ranges::all_of(cut_, [&](int axis) { return contains(own.result, axis) || contains(own.summed, axis); });
}

}  // namespace tenon::blocks
