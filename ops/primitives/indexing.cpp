#include "ops/primitives/indexing.hpp"

#include "core/array.hpp"
#include "core/strides.hpp"
#include "ops/combine.hpp"
#include "ops/guarding.hpp"
#include "ops/masks.hpp"
#include "ops/parts.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"
#include "ops/unrolling.hpp"

namespace tenon {
namespace {

// The nearest named value that positions are computed from, which is most often an input.
std::string source_of(const Var& positions) {
  constexpr std::size_t most_searched = 64;
  Vars nearby{positions};
  for (std::size_t i = 0; i < nearby.size(); ++i) {
    if (!nearby[i].name().empty()) return " in " + describe(nearby[i]);
    for (const Var& operand : part_of(operands_of(nearby[i]), 0, most_searched - nearby.size()))
      nearby.push_back(operand);
  }
  return {};
}

Shape gathered_shape(const Var& x, const Vars& positions) {
  for (const Var& along_axis : positions)
    require_type(along_axis, {i64, positions[0].shape()}, "each list of positions");
  return joined(positions[0].shape(), part_of(x.shape(), positions.size()));
}

// From an index of the gathered shape to one of `whole`.
Extents index_in(const Tensor& whole, const Tensors& positions, const Extents& index) {
  const std::size_t leading = positions[0].shape().size();
  Extents found;
  for (const Tensor& along_axis : positions) {
    found.push_back(element<std::int64_t>(along_axis, part_of(index, 0, leading)));
    // Folding may reach a branch that would never run.
    if (found.back() < 0 || found.back() >= whole.shape()[found.size() - 1])
      fail<IndexError>("index {} is out of range", found.back());
  }
  return joined(found, part_of(index, leading));
}

// Each lane indexes its own part.
Vars with_lane_positions(const Vars& positions) {
  return joined(Vars{positions_along(positions[0].shape(), 0)}, positions);
}

void check_positions_from(const Form& form, std::size_t first) {
  form.at_least(first + 1);
  form.require(form.x.size() - first <= form.x[0].shape().size(), "an axis for each list of positions");
}

// What the operands from `first` on say at `index`: a position on each leading axis of operand 0.
ElementList unrolled_positions(Unrolling& given, std::size_t first, const Extents& index) {
  ElementList positions;
  for (std::size_t i = first; i < given.node.operands.size(); ++i)
    positions.push_back(given.clamped(given.at(i, index), given.node.operands[0].shape()[i - first]));
  return positions;
}

Vars scatter_operands_with_lanes(const Batching& given) {
  const Vars x = all_with_lanes(given);
  return joined(part_of(x, 0, 2), with_lane_positions(part_of(x, 2)));
}

Meeting sum_if(bool adds) { return adds ? Meeting(Combine::sum) : std::nullopt; }

void scatter_by_reference(const Tensors& x, const Tensor& y, Meeting meeting) {
  copy_elements(y, x[0]);
  const Tensors positions = part_of(x, 2);
  with_type(y.dtype(), [&]<class T>(T) {
    for_each_index(x[1].shape(), [&](const Extents& index) {
      T& target = element<T>(y, index_in(y, positions, index));
      const T value = element<T>(x[1], index);
      target = meeting ? combined(*meeting, target, value) : value;
    });
  });
}

// Registers have no addresses, so each element asks of each write whether it is meant.
bool unroll_scatter(Unrolling& given, Meeting meeting) {
  const std::size_t axes = given.node.operands.size() - 2;
  return given.define(1 + 2 * count_of(given.shape(2)), [&](const Extents& index) {
    Element element = given.at(0, index);
    for_each_index(given.shape(2), [&](const Extents& write) {
      const ElementList positions = unrolled_positions(given, 2, write);
      Element is_meant = given.number(1.0, boolean);
      for (std::size_t axis = 0; axis < axes; ++axis)
        is_meant = given.apply(Fn::bitwise_and,
                               {is_meant, given.apply(Fn::equal, {positions[axis], given.integer(index[axis])})});
      const Element value = given.at(1, joined(write, part_of(index, axes)));
      element =
          given.select(is_meant, meeting ? given.apply(function_for(*meeting), {element, value}) : value, element);
    });
    return element;
  });
}

// For each write, in row-major order, whether no later one goes to its place.
Var is_last_write(const Vars& positions, const Shape& places) {
  const Dim count = product_of(positions[0].shape());
  const Var numbers = emit(Iota{count});
  Vars lists;
  for (const Var& along_axis : positions) lists.push_back(reshaped(along_axis, {count}));
  // Many writes each put down their number, and see which come back. A few are compared in pairs.
  if (element_count({count}) * element_count({count}) >= element_count(places)) {
    const Var latest = emit(Scatter{false}, joined(Vars{zeros_of({i64, places}), numbers}, lists));
    return emit(Gather{}, joined(Vars{latest}, lists)) == numbers;
  }
  Var overwrites = reshaped(numbers, {count, 1}) < numbers;
  for (const Var& list : lists) overwrites = overwrites & (reshaped(list, {count, 1}) == list);
  return reduced(Combine::sum, as_dtype(overwrites, i64), {1}) == 0;
}

}  // namespace

void CheckIndex::refuse(std::int64_t position, Sizes sizes) const {
  const std::int64_t count = extent_at(extent, sizes);
  if (wraps) fail<IndexError>("index {}{} is out of range for an extent of {}", position, source, count);
  fail<IndexError>("value {}{} is out of the range [0, {})", position, source, count);
}

void CheckIndex::reference(const Tensors& x, const Tensor& y) const {
  const std::int64_t count = extent_of(extent);
  for_each_index(y.shape(), [&](const Extents& index) {
    const std::int64_t position = element<std::int64_t>(x[0], index);
    if (position >= count || position < (wraps ? -count : 0)) refuse(position);
    element<std::int64_t>(y, index) = position < 0 ? position + count : position;
  });
}

void CheckIndex::check(const Form& form) const {
  form.operands(1);
  form.require(form.x[0].dtype() == i64 && !is_negated(extent), "positions in i64, and an extent");
}

Var checked_positions(const Var& positions, const Dim& extent, bool wraps) {
  if (positions.dtype() == boolean)
    fail<TypeError>("a boolean mask would give a shape that depends on the data; use where(mask, x, other)");
  if (!is_integer(positions.dtype())) fail<TypeError>("positions must be integers, not {}", name_of(positions.dtype()));
  return emit(CheckIndex{extent, wraps, source_of(positions)}, {as_dtype(positions, i64)});
}

Type Gather::infer(const Vars& x) { return {x[0].dtype(), gathered_shape(x[0], part_of(x, 1))}; }

void Gather::reference(const Tensors& x, const Tensor& y) {
  const Tensors positions = part_of(x, 1);
  with_type(y.dtype(), [&]<class T>(T) {
    for_each_index(y.shape(),
                   [&](const Extents& i) { element<T>(y, i) = element<T>(x[0], index_in(x[0], positions, i)); });
  });
}

Vars Gather::transpose(const Transposing& given) {
  const Vars operands = joined(Vars{zeros_of(type_of(given.x[0])), given.cotangents[0]}, part_of(given.x, 1));
  return with_item(Vars(given.x.size()), 0, emit(Scatter{true}, operands));
}

Var Gather::batch(const Batching& given) const {
  const Vars positions = part_of(all_with_lanes(given), 1);
  return emit(*this, joined(Vars{given.x[0]}, given.batched[0] ? with_lane_positions(positions) : positions));
}

void Gather::check(const Form& form) { check_positions_from(form, 1); }

Var Gather::mask_of_result(const Masking& given) {
  const Var& mask = given.masks[0];
  if (!is_set(mask)) return {};
  const Vars positions = part_of(given.x, 1);
  const Shape rest = part_of(mask.shape(), positions.size());
  if (product_of(part_of(mask.shape(), 0, positions.size())) == 1)
    return reshaped(mask, joined(Shape(positions[0].shape().size(), 1), rest));
  const Shape table = joined(part_of(given.x[0].shape(), 0, positions.size()), rest);
  return emit(Gather{}, joined(Vars{expanded(mask, table)}, positions));
}

std::optional<double> Gather::elements_read(const Node& node, std::size_t operand) {
  return operand == 0 ? std::optional(element_count(node.types[0].shape)) : std::nullopt;
}

Var gathered_along(const Var& x, const Var& positions, int axis) {
  Vars operands{x};
  for (int other = 0; other < x.rank(); ++other)
    operands.push_back(other == axis ? positions : positions_along(positions.shape(), other));
  return emit(Gather{}, operands);
}

Var flat_positions(const Shape& shape, const Vars& positions) {
  Var flat = positions[0];
  for (std::size_t axis = 1; axis < positions.size(); ++axis)
    flat = flat * full(shape[axis], type_of(flat)) + positions[axis];
  return flat;
}

Type Scatter::infer(const Vars& x) {
  require_type(x[1], {x[0].dtype(), gathered_shape(x[0], part_of(x, 2))}, "the values");
  return type_of(x[0]);
}

void Scatter::reference(const Tensors& x, const Tensor& y) const { scatter_by_reference(x, y, sum_if(adds)); }

Vars Scatter::transpose(const Transposing& given) const {
  const Var &cotangent = given.cotangents[0], &values = given.x[1];
  const Vars positions = part_of(given.x, 2);
  Vars cotangents(given.x.size());
  cotangents[0] = adds ? cotangent : emit(*this, joined(Vars{cotangent, zeros_of(type_of(values))}, positions));
  cotangents[1] = emit(Gather{}, joined(Vars{cotangent}, positions));
  if (adds || are_distinct(positions)) return cotangents;
  const Shape& writes = positions[0].shape();
  const Shape aligned = joined(writes, Shape(values.shape().size() - writes.size(), 1));
  const Var counts = is_last_write(positions, part_of(cotangent.shape(), 0, positions.size()));
  cotangents[1] = where(reshaped(counts, aligned), cotangents[1], 0);
  return cotangents;
}

Var Scatter::batch(const Batching& given) const { return emit(*this, scatter_operands_with_lanes(given)); }

void Scatter::check(const Form& form) { check_positions_from(form, 2); }

Var Scatter::mask_of_result(const Masking& given) const {
  const Var &of_base = given.masks[0], &of_values = given.masks[1];
  if (!is_set(of_base) && (adds || !is_set(of_values))) return {};
  const Vars positions = part_of(given.x, 2);
  const Shape& writes = positions[0].shape();
  Shape rest(given.shape.size() - positions.size(), 1);
  if (is_set(of_base)) rest = part_of(of_base.shape(), positions.size());
  if (is_set(of_values)) rest = broadcast_shapes(rest, part_of(of_values.shape(), writes.size()));
  const Var base = masks::stretched(of_base, joined(part_of(given.shape, 0, positions.size()), rest));
  return emit(*this, joined(Vars{base, masks::stretched(of_values, joined(writes, rest))}, positions));
}

// A pool or a sort chooses by value, as a gate does, so it has read even what it drops.
void Scatter::guard(Guarding& given) {
  const auto ranks = [](const Var& positions) { return op_of(under_views(positions)).traits().ranks; };
  if (std::ranges::any_of(given.node.operands.subspan(2), ranks) && !is_set(given.supports[1].read))
    given.result.read = Var();
}

void ScatterExtremes::reference(const Tensors& x, const Tensor& y) const { scatter_by_reference(x, y, combine); }

// Ties share equally, as in a reduction.
Var ScatterExtremes::jvp(const Jvp& given) {
  const Var& extremes = given.y[0];
  const Vars positions = part_of(given.x, 2);
  const Var base_wins = gate(given.x[0] == extremes);
  const Var value_wins = gate(given.x[1] == emit(Gather{}, joined(Vars{extremes}, positions)));
  const auto total = [&](const Var& of_base, const Var& of_values) {
    return emit(Scatter{true}, joined(Vars{of_base, of_values}, positions));
  };
  const auto tangent_where = [&](const Var& wins, std::size_t operand) {
    return is_set(given.dx[operand]) ? where(wins, given.dx[operand], 0) : zeros_of(type_of(given.x[operand]));
  };
  return total(tangent_where(base_wins, 0), tangent_where(value_wins, 1)) /
         total(as_dtype(base_wins, extremes.dtype()), as_dtype(value_wins, extremes.dtype()));
}

Var ScatterExtremes::batch(const Batching& given) const { return emit(*this, scatter_operands_with_lanes(given)); }

Meeting meeting_of(const Op& scatter) {
  const auto* extremes = scatter.as<ScatterExtremes>();
  return extremes != nullptr ? extremes->combine : sum_if(scatter.as<Scatter>()->adds);
}

bool CheckIndex::unroll(Unrolling& given) const {
  return given.define(6, [&](const Extents& index) {
    const Element position = given.at(0, index), end = given.integer(extent);
    const Element is_above_least = given.apply(Fn::less_equal, {given.integer(wraps ? 0 - extent : 0), position});
    given.require(given.apply(Fn::bitwise_and, {is_above_least, given.apply(Fn::less, {position, end})}), position,
                  [check = *this](std::int64_t bad, Sizes sizes) { check.refuse(bad, sizes); });
    if (!wraps) return position;
    const Element is_negative = given.apply(Fn::less, {position, given.integer(0)});
    return given.select(is_negative, given.apply(Fn::add, {position, end}), position);
  });
}

bool Gather::unroll(Unrolling& given) {
  const std::size_t rank = given.shape(1).size();
  return is_nonempty(given.node.operands[0].shape()) && given.define(2, [&](const Extents& index) {
    return given.at(0, unrolled_positions(given, 1, part_of(index, 0, rank)), part_of(index, rank));
  });
}

bool Scatter::unroll(Unrolling& given) const { return unroll_scatter(given, sum_if(adds)); }
bool ScatterExtremes::unroll(Unrolling& given) const { return unroll_scatter(given, combine); }

}  // namespace tenon
