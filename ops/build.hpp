// What ops and their rules are built with. Unlike the public functions, these add no node where none is needed.
#pragma once

#include <tenon/ops.hpp>

#include <algorithm>
#include <functional>
#include <limits>

#include "graph/leaves.hpp"

namespace tenon {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
using AxisList = std::vector<int>;

// ---- Types ----

// The dtype in which the operands meet; with `real`, a float.
DType common_dtype(const Vars& operands, bool real = false);
// Each in that dtype. They stay weak only if all are.
Vars promoted(const Vars& operands, bool real = false);
// Cast and broadcast. The result is not weak.
Var conformed(const Var& x, const Type& type, Typing typing = Typing::strong);
// The same, to a dtype that promotion chose.
inline Var promoted_to(const Var& x, const Type& type) { return conformed(x, type, Typing::by_default); }
// The same, to a dtype that a caller gave or else left to its default.
inline Var as_asked(const Var& x, const Shape& shape, DType dtype) {
  return dtype == detail::default_float ? promoted_to(x, {f32, shape}) : conformed(x, {dtype, shape});
}
Var as_dtype(const Var& x, DType dtype);
inline Var as_float(const Var& x) { return promoted({x}, true)[0]; }
// Weak floats become f32 and weak integers i64, for ops that do not promote.
Var hardened(const Var& x);
Vars hardened(const Vars& values);
// The same, but a plain number takes the dtype that is expected of it, if it can.
Var adapted(const Var& value, const Var& like);

// ---- Shapes ----

// Counted from the front, in the order given. Repeats are a ShapeError.
AxisList axes_of(const Axes& axes, int rank);
inline int axis_of(int axis, const Var& x) { return static_cast<int>(checked_axis(axis, x.shape().size())); }
AxisList axis_range(int first, int last);
// The axes of a rank that are not in the list.
AxisList other_axes(const AxisList& axes, int rank);
inline bool contains(const AxisList& list, int item) { return std::ranges::find(list, item) != list.end(); }
inline int position_in(const AxisList& list, int item) {
  return static_cast<int>(std::ranges::find(list, item) - list.begin());
}

template <class List>
auto& at(List& list, int position) {
  return list[static_cast<std::size_t>(position)];
}
template <class List>
List picked(const List& list, const AxisList& positions) {
  List items;
  for (const int position : positions) items.push_back(at(list, position));
  return items;
}
template <class List>
List joined(List front, const std::type_identity_t<List>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}
template <class List>
List with_item(List list, int position, const typename List::value_type& item) {
  at(list, position) = item;
  return list;
}
template <class List>
List part_of(const List& list, std::size_t first, std::size_t count = std::numeric_limits<std::size_t>::max()) {
  const auto begin = list.begin() + static_cast<std::ptrdiff_t>(first);
  return List(begin, begin + static_cast<std::ptrdiff_t>(std::min(count, list.size() - first)));
}
// From a node's operands these make lists of their own.
inline Vars with_item(VarSpan vars, int position, const Var& item) { return with_item(to_vars(vars), position, item); }
inline Vars part_of(VarSpan vars, std::size_t first, std::size_t count = std::numeric_limits<std::size_t>::max()) {
  return to_vars(part_of<VarSpan>(vars, first, count));
}

// Where extents clamp or divide, two forms may have one value. These take them as equal, to be checked once bound.
Dim simpler_extent(const Dim& a, const Dim& b);
Var matched_to(Var x, const Shape& shape);

Shape broadcast_shapes(const Shape& a, const Shape& b);
Var expanded(const Var& x, const Shape& shape);
Var reshaped(const Var& x, const Shape& shape);
Var permuted(const Var& x, const AxisList& order);
// With one axis moved to `to`, and the rest in order.
Var moved_axis(const Var& x, int from, int to);
inline Var matrix_transpose(const Var& x) { return moved_axis(x, x.rank() - 1, x.rank() - 2); }
// `length` positions of one axis, from `start`.
Var narrowed(const Var& x, int axis, const Dim& start, const Dim& length);
// Moved one place along an axis, with `fill` coming in.
Var shifted(const Var& x, int axis, bool towards_start, const Scalar& fill);
// Each element's position along one axis, in i64.
Var positions_along(const Shape& shape, int axis);

// ---- Values ----

inline Var zeros_of(const Type& type) { return full(0.0, type); }
// In these two an empty Var is zero.
inline Var or_zeros(const Var& x, const Type& type) { return is_set(x) ? x : zeros_of(type); }
Var sum_of(const Var& a, const Var& b);
// A product in which zero absorbs NaN and infinity.
Var absorbing_multiply(Operand a, Operand b);
// a / (1 + exp(-b)). Unlike a * sigmoid(b), it and its derivatives keep their digits in both tails.
Var times_sigmoid(Operand a, Operand b);

// ---- Rules ----

// The R-op of an op that is linear in its float operands together: itself, on their tangents.
Var linear_jvp(const Jvp& given);
// The R-op of an op that is linear in each of its two operands.
Var bilinear_jvp(const Jvp& given);
// Which of two operands is the linear one. A GraphError if both are.
std::size_t sole_linear_operand(const Transposing& given, std::string_view op_name);

// With a leading axis of lanes, if it had none.
Var with_lanes(const Var& x, bool batched, const Dim& lanes);
Vars all_with_lanes(const Batching& given);
// The same axes, behind a new leading one.
AxisList behind_lanes(AxisList axes);

}  // namespace tenon
