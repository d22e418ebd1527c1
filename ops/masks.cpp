// Logic on masks. Each op takes them through itself, in `mask_of_result`.
#include "ops/masks.hpp"

#include "graph/traverse.hpp"
#include "ops/parts.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::masks {
namespace {

bool is_none(const Var& mask) { return is_set(mask) && uniform_value(mask) == 0; }
bool is_call(const Var& value, Fn fn) { return is_function(op_of(value), fn); }

bool is_opposite_of(const Var& a, const Var& b) {
  return is_call(a, Fn::equal) && uniform_value(operands_of(a)[1]) == 0 && are_equivalent(operands_of(a)[0], b);
}

// What a value repeats, in another shape.
Var source_of(Var value) {
  while (op_of(value).is<Broadcast, Reshape>()) value = Var(operands_of(value)[0]);
  return value;
}

// ---- Blocks: the masks of slices ----

// The region of a mask that is true in one block.
const Region* block_of(const Var& mask) {
  const Embed* embed = made_by<Embed>(mask);
  return embed != nullptr && uniform_value(operands_of(mask)[0]) == 1 ? &embed->region : nullptr;
}

// The union of two blocks, if they differ along one axis, and there the second starts within the first or at its end.
std::optional<Region> joined_block(const Region& first, const Region& second) {
  std::optional<std::size_t> seam;
  for (std::size_t axis = 0; axis < first.starts.size(); ++axis) {
    if (first.steps[axis] != 1 || second.steps[axis] != 1) return std::nullopt;
    if (first.starts[axis] == second.starts[axis] && first.lengths[axis] == second.lengths[axis]) continue;
    if (std::exchange(seam, axis)) return std::nullopt;
  }
  if (!seam) return first;
  const Dim lead = second.starts[*seam] - first.starts[*seam];
  if (!is_nonnegative(lead) || !is_nonnegative(first.lengths[*seam] - lead)) return std::nullopt;
  Region both = first;
  both.lengths[*seam] = max_of(first.lengths[*seam], lead + second.lengths[*seam]);
  return both;
}

// False unless the mask is a union of a few blocks, all in one shape.
bool collect_blocks(const Var& mask, const Shape& shape, std::vector<Region>& blocks, int& budget) {
  if (--budget < 0 || mask.shape() != shape) return false;
  if (const Region* block = block_of(mask)) {
    blocks.push_back(*block);
    return true;
  }
  const auto collect = [&](const Var& part) { return collect_blocks(part, shape, blocks, budget); };
  return is_call(mask, Fn::add) && std::ranges::all_of(operands_of(mask), collect);
}

bool join_any_two(std::vector<Region>& blocks) {
  for (auto first = blocks.begin(); first != blocks.end(); ++first)
    for (auto second = blocks.begin(); second != blocks.end(); ++second)
      if (const std::optional<Region> both = first != second ? joined_block(*first, *second) : std::nullopt) {
        *first = *both;
        blocks.erase(second);
        return true;
      }
  return false;
}

// The parts of a split are all read, though each slice drops the others.
std::optional<Var> union_of_blocks(const Var& a, const Var& b) {
  std::vector<Region> blocks;
  constexpr int most_nodes_searched = 32;
  int budget = most_nodes_searched;
  if (!collect_blocks(a, a.shape(), blocks, budget) || !collect_blocks(b, a.shape(), blocks, budget) ||
      !join_any_two(blocks))
    return std::nullopt;
  while (join_any_two(blocks)) continue;
  Var all;
  for (const Region& block : blocks) {
    if (block.lengths == a.shape()) return Var();
    const Var mask = emit(Embed{block, a.shape()}, {full(1.0, {boolean, block.lengths})});
    all = sum_of(all, mask);
  }
  return all;
}

// The union of a large mask and a few marks among zeros, or an empty Var. The optimiser could not be left to find this:
// marks are often the same at every step of a loop, and would be folded or hoisted into a whole mask first.
Var with_marks_added(const Var& a, const Var& b) {
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  if (!is_worth_scattering(1, 1, shape)) return {};
  const bool a_is_sparse = count_parts(a) > 0, b_is_sparse = count_parts(b) > 0;
  if (a_is_sparse == b_is_sparse) return {};
  return with_parts_added(expanded(a_is_sparse ? b : a, shape), expanded(a_is_sparse ? a : b, shape));
}

// ---- Lines that are known to hold a true element ----

// Whether it compares each element of a line with that line's greatest or least, or each position with a valid label.
bool picks_from_each_line(const Var& mask, const AxisList& axes) {
  if (!is_call(mask, Fn::equal)) return false;
  const auto is_among = [&](int axis) { return contains(axes, axis); };
  const Var left = source_of(operands_of(mask)[0]), right = source_of(operands_of(mask)[1]);
  if (const Reduce* extreme = made_by<Reduce>(right))
    return (extreme->combine == Combine::max || extreme->combine == Combine::min) &&
           operands_of(right)[0].is(operands_of(mask)[0]) && std::ranges::all_of(extreme->axes, is_among);
  const Var positions = of_condition(operands_of(mask)[1]);
  return made_by<CheckIndex>(left) != nullptr && made_by<Iota>(right) != nullptr &&
         std::ranges::none_of(other_axes(axes, mask.rank()), std::bind_front(varies_along, positions));
}

// Whether it is the condition of a tril or a triu that keeps the diagonal of a square.
bool holds_diagonal(const Var& mask) {
  const Var test = source_of(mask);
  if (!is_call(test, Fn::less_equal) || test.rank() != 2 || test.dim(0) != test.dim(1) || mask.rank() < 2 ||
      part_of(mask.shape(), mask.shape().size() - 2) != test.shape())
    return false;
  const auto is_offset = [](const Var& side) {
    const auto counts = [](const Var& term) { return made_by<Iota>(source_of(term)) != nullptr; };
    return is_call(side, Fn::subtract) && std::ranges::all_of(operands_of(side), counts);
  };
  const Var &left = operands_of(test)[0], &right = operands_of(test)[1];
  return (is_offset(left) && uniform_value(right) >= 0) || (is_offset(right) && uniform_value(left).value_or(1) <= 0);
}

bool counts_up_to(Var positions, const Dim& extent) {
  while (op_of(positions).is<Broadcast, Reshape, CheckIndex>()) positions = Var(operands_of(positions)[0]);
  return made_by<Iota>(positions) != nullptr && positions.dim(0) == extent;
}

// The same writes, with the positions on `axes` forgotten, so that the whole mask is never formed.
std::optional<Var> any_of_scatter(const Var& mask, const AxisList& axes, const Shape& narrow) {
  const VarSpan x = operands_of(mask);
  if (made_by<Scatter>(mask) == nullptr || !is_none(x[0]) || uniform_value(x[1]) != 1) return std::nullopt;
  Vars positions = part_of(x, 2);
  bool reaches_every_line = true;
  for (int axis = 0; axis < std::ssize(positions); ++axis) {
    Var& along_axis = at(positions, axis);
    if (contains(axes, axis)) along_axis = zeros_of(type_of(along_axis));
    reaches_every_line = reaches_every_line && (at(narrow, axis) == 1 || counts_up_to(along_axis, mask.dim(axis)));
  }
  // A diagonal counts along each axis too, but has fewer writes than there are lines.
  const Dim writes = product_of(positions[0].shape()), lines = product_of(part_of(narrow, 0, positions.size()));
  if (reaches_every_line && (lines == 1 || !is_negated(writes - lines))) return Var();
  const Var marks = full(1.0, {boolean, joined(positions[0].shape(), part_of(narrow, positions.size()))});
  return emit(Scatter{false}, joined(Vars{zeros_of({boolean, narrow}), marks}, positions));
}

bool fills_each_line(const Var& mask, const AxisList& axes, int most_levels = 4) {
  const auto fills = [&](const Var& part) {
    const Var own = of_condition(part);
    return !is_set(own) || fills_each_line(own, axes, most_levels - 1);
  };
  if (is_call(mask, Fn::add)) return most_levels > 0 && std::ranges::any_of(operands_of(mask), fills);
  if (const Scatter* marks = made_by<Scatter>(mask))
    return most_levels > 0 && marks->adds && fills(operands_of(mask)[0]);
  if (holds_diagonal(mask)) return contains(axes, mask.rank() - 1) || contains(axes, mask.rank() - 2);
  if (const Region* block = block_of(mask)) {
    const auto is_whole = [&](int axis) { return at(block->lengths, axis) == mask.dim(axis); };
    return product_of(block->lengths) != 0 && std::ranges::all_of(other_axes(axes, mask.rank()), is_whole);
  }
  if (const auto* joining = made_by<Concatenate>(mask)) {
    const auto is_true = [&](const Var& part) { return uniform_value(part) == 1 && part.dim(joining->axis) != 0; };
    return contains(axes, joining->axis) && std::ranges::any_of(operands_of(mask), is_true);
  }
  return picks_from_each_line(mask, axes);
}

}  // namespace

Var none(int rank) { return zeros_of({boolean, Shape(static_cast<std::size_t>(rank), 1)}); }

Var spelled_out(const Var& mask, int rank) {
  return is_set(mask) ? mask : full(1.0, {boolean, Shape(static_cast<std::size_t>(rank), 1)});
}

Var stretched(const Var& mask, const Shape& shape) {
  const std::optional<double> known = is_set(mask) ? uniform_value(mask) : 1;
  return known ? full(*known, {boolean, shape}) : expanded(mask, shape);
}

Var of_condition(const Var& condition) {
  Var source = condition;
  // The tril of true values is where(c, true, false).
  const auto is_redundant_choice = [](const Var& value) {
    const VarSpan x = operands_of(value);
    return made_by<Where>(value) != nullptr && uniform_value(x[1]) == 1 && uniform_value(x[2]) == 0;
  };
  while (op_of(source).is<Broadcast, Gate>() || is_redundant_choice(source)) source = Var(operands_of(source)[0]);
  if (const std::optional<double> known = uniform_value(source)) return *known != 0 ? Var() : none(condition.rank());
  const Shape added(condition.shape().size() - source.shape().size(), 1);
  return tenon::reshaped(source, joined(added, source.shape()));
}

Var both(const Var& a, const Var& b) {
  if (!is_set(a) || is_none(b)) return b;
  return !is_set(b) || is_none(a) || a.is(b) ? a : a & b;
}

Var either(const Var& a, const Var& b) {
  if (!is_set(a) || !is_set(b) || is_opposite_of(a, b) || is_opposite_of(b, a)) return {};
  if (is_none(a) || is_none(b) || are_equivalent(a, b)) return is_none(a) ? b : a;
  // The two sides of a `where` meet again as (m & c) | (m & !c), and a value's other users add m.
  const auto narrows = [](const Var& mask, const Var& wider) {
    return is_call(mask, Fn::bitwise_and) && are_equivalent(of_condition(operands_of(mask)[0]), wider);
  };
  if (narrows(a, b) || narrows(b, a)) return narrows(a, b) ? b : a;
  if (is_call(a, Fn::bitwise_and))
    if (const Var common = of_condition(operands_of(a)[0]); is_set(common) && narrows(b, common))
      return both(common, either(of_condition(operands_of(a)[1]), of_condition(operands_of(b)[1])));
  if (const std::optional<Var> blocks = union_of_blocks(a, b)) return *blocks;
  const Var marked = with_marks_added(a, b);
  // A sum of booleans is their union. Written so, one of scatters is done in place, and leaves a loop, as its value's
  // is.
  return is_set(marked) ? marked : a + b;
}

Var opposite(const Var& condition, int rank) {
  return !is_set(condition) ? none(rank) : is_none(condition) ? Var() : !condition;
}

Var any_along(const Var& mask, const AxisList& axes) {
  AxisList varying = axes;
  std::erase_if(varying, [&](int axis) { return !varies_along(mask, axis); });
  if (varying.empty()) return mask;
  if (is_none(mask)) return none(mask.rank());
  if (fills_each_line(mask, varying)) return {};
  Shape narrow = mask.shape();
  for (const int axis : varying) at(narrow, axis) = 1;
  if (const std::optional<Var> scattered = any_of_scatter(mask, varying, narrow)) return *scattered;
  // A count, since an axis may be empty.
  return reduced(Combine::sum, as_dtype(mask, f32), varying) > 0;
}

Var relabelled(const Var& mask, const Labels& from, const Labels& to) {
  AxisList lacking, order;
  for (const int label : from)
    if (!contains(to, label)) lacking.push_back(position_in(from, label));
  const Var narrow = any_along(mask, lacking);
  if (!is_set(narrow)) return {};
  Shape shape;
  for (const int label : to) {
    if (contains(from, label)) order.push_back(position_in(from, label));
    shape.push_back(contains(from, label) ? narrow.dim(order.back()) : 1);
  }
  return is_none(narrow) ? none(static_cast<int>(to.size()))
                         : tenon::reshaped(permuted(narrow, joined(order, lacking)), shape);
}

// The axes fall into groups with as many elements before as after. Only a group that the mask varies in is expanded.
Var reshaped(const Var& mask, const Shape& from, const Shape& to) {
  if (!is_set(mask) || product_of(from) == 0) return {};
  if (is_none(mask)) return none(static_cast<int>(to.size()));
  Shape before, after;
  const auto close_group = [&](std::size_t from_end, std::size_t to_end) {
    const Shape own = part_of(mask.shape(), before.size(), from_end - before.size());
    const bool varies = product_of(own) != 1;
    before = joined(before, varies ? part_of(from, before.size(), own.size()) : own);
    after = joined(after, varies ? part_of(to, after.size(), to_end - after.size()) : Shape(to_end - after.size(), 1));
  };
  for (std::size_t i = 1; i < from.size(); ++i)
    for (std::size_t j = after.size() + 1; j < to.size() && before.size() < i; ++j)
      if (product_of(part_of(from, 0, i)) == product_of(part_of(to, 0, j))) close_group(i, j);
  close_group(from.size(), to.size());
  return tenon::reshaped(expanded(mask, before), after);
}

Var applied(const Var& mask, const Var& value) {
  if (!is_set(mask)) return value;
  return emit(Where{}, {expanded(mask, value.shape()), value, zeros_of(type_of(value))});
}

}  // namespace tenon::masks
