#include "ops/build.hpp"

#include <numeric>

#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

// So that `bytes < 300` does not compare with 255.
DType widened_to_hold(DType dtype, const Var& weak_integer) {
  const std::optional<double> value = uniform_value(weak_integer);
  if (dtype == u8 && !(value >= 0 && value <= 255)) dtype = i32;
  return dtype == i32 && value && convert<std::int32_t>(*value) != *value ? i64 : dtype;
}

// min(n, 512) and n differ in form, but whether they differ in value is known only once n is.
bool may_match(const Dim& a, const Dim& b) {
  if ((is_polynomial(a) && is_polynomial(b)) || is_negative(a - b) || is_negative(b - a)) return false;
  const std::set<std::string> of_a = names_in(a), of_b = names_in(b);
  return std::ranges::includes(of_a, of_b) || std::ranges::includes(of_b, of_a);
}

}  // namespace

DType common_dtype(const Vars& operands, bool real) {
  std::optional<DType> strong;
  DType weak = boolean;
  for (const Var& x : operands) {
    if (is_weak(x)) weak = std::max(weak, x.dtype());
    if (!is_weak(x)) strong = std::max(strong.value_or(boolean), x.dtype());
  }
  if (!strong) return real ? f64 : weak;
  if (real || is_float(weak)) return std::max(*strong, f32);
  if (*strong == boolean) return weak;
  DType dtype = *strong;
  for (const Var& x : operands)
    if (is_weak(x) && is_integer(x.dtype())) dtype = widened_to_hold(dtype, x);
  return dtype;
}

Vars promoted(const Vars& operands, bool real) {
  const DType dtype = common_dtype(operands, real);
  const bool all_weak = std::ranges::all_of(operands, is_weak);
  Vars converted;
  for (const Var& x : operands)
    converted.push_back(!all_weak            ? promoted_to(x, {dtype, x.shape()})
                        : x.dtype() == dtype ? x
                                             : emit(Cast{dtype}, {x}));
  return converted;
}

Var conformed(const Var& x, const Type& type, Typing typing) {
  const Full* number = is_weak(x) && x.rank() == 0 ? made_by<Full>(x) : nullptr;
  if (number != nullptr) return full(number->value, type, typing);
  const bool keeps = x.dtype() == type.dtype && !is_weak(x);
  return expanded(keeps ? x : emit(Cast{type.dtype}, {x}, typing), type.shape);
}

Var as_dtype(const Var& x, DType dtype) { return conformed(x, {dtype, x.shape()}); }
Var hardened(const Var& x) { return is_weak(x) ? promoted_to(x, {std::min(x.dtype(), f32), x.shape()}) : x; }

Vars hardened(const Vars& values) {
  Vars strong;
  for (const Var& x : values) strong.push_back(hardened(x));
  return strong;
}

AxisList axes_of(const Axes& axes, int rank) {
  const std::optional<AxisList>& given = Access::list(axes);
  if (!given) return axis_range(0, rank);
  AxisList list;
  for (const int axis : *given) {
    const auto checked = static_cast<int>(checked_axis(axis, static_cast<std::size_t>(rank)));
    if (contains(list, checked)) fail<ShapeError>("axis {} is given twice", checked);
    list.push_back(checked);
  }
  return list;
}

AxisList axis_range(int first, int last) {
  AxisList axes(static_cast<std::size_t>(std::max(last - first, 0)));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

AxisList other_axes(const AxisList& axes, int rank) {
  AxisList others = axis_range(0, rank);
  std::erase_if(others, [&](int axis) { return contains(axes, axis); });
  return others;
}

Dim simpler_extent(const Dim& a, const Dim& b) { return is_polynomial(b) && may_match(a, b) ? b : a; }

// An axis at a time, since a reshape checks only the number of elements.
Var matched_to(Var x, const Shape& shape) {
  for (int back = 1; back <= std::min<int>(x.rank(), static_cast<int>(shape.size())); ++back) {
    const Dim &own = x.dim(-back), &wanted = *(shape.end() - back);
    if (own != wanted && own != 1 && wanted != 1 && may_match(own, wanted))
      x = reshaped(x, with_item(x.shape(), x.rank() - back, wanted));
  }
  return x;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim &left = a[a.size() - back], &right = b[b.size() - back];
    if (left != right && left != 1 && right != 1 && !may_match(left, right))
      fail<ShapeError>("the shapes {} and {} do not broadcast: {} is not {}, and only a literal 1 stretches", str(a),
                       str(b), str(left), str(right));
    shape[shape.size() - back] = left == 1 ? right : right == 1 ? left : simpler_extent(left, right);
  }
  return shape;
}

Var expanded(const Var& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Var matched = matched_to(x, shape);
  return matched.shape() == shape ? matched : emit(Broadcast{shape}, {matched});
}

Var reshaped(const Var& x, const Shape& shape) { return x.shape() == shape ? x : emit(Reshape{shape}, {x}); }
Var permuted(const Var& x, const AxisList& order) {
  return std::ranges::is_sorted(order) ? x : emit(Transpose{order}, {x});
}

Var moved_axis(const Var& x, int from, int to) {
  AxisList order = other_axes({from}, x.rank());
  order.insert(order.begin() + to, from);
  return permuted(x, order);
}

Var narrowed(const Var& x, int axis, const Dim& start, const Dim& length) {
  Region region = Region::whole(x.shape());
  at(region.starts, axis) = start;
  at(region.lengths, axis) = length;
  return emit(Window{region}, {x});
}

Var shifted(const Var& x, int axis, bool towards_start, const Scalar& fill) {
  const Var edge = full(fill, {x.dtype(), with_item(x.shape(), axis, 1)});
  const Var longer = emit(Concatenate{axis}, towards_start ? Vars{x, edge} : Vars{edge, x});
  return narrowed(longer, axis, towards_start ? 1 : 0, x.dim(axis));
}

Var positions_along(const Shape& shape, int axis) {
  const Dim& extent = at(shape, axis);
  return expanded(reshaped(emit(Iota{extent}), with_item(Shape(shape.size(), 1), axis, extent)), shape);
}

Var sum_of(const Var& a, const Var& b) { return !is_set(a) ? b : !is_set(b) ? a : a + b; }

Var linear_jvp(const Jvp& given) {
  Vars operands = given.x;
  for (std::size_t i = 0; i < operands.size(); ++i)
    if (is_float(operands[i].dtype())) operands[i] = or_zeros(given.dx[i], type_of(operands[i]));
  return output_of(make_node(node_of(given.y[0])->op, std::move(operands)));
}

Var bilinear_jvp(const Jvp& given) {
  const auto term = [&](const Var& a, const Var& b) {
    return is_set(a) && is_set(b) ? output_of(make_node(node_of(given.y[0])->op, {a, b})) : Var();
  };
  const Var through_first = term(given.dx[0], given.x[1]);
  return sum_of(through_first, term(given.x[0], given.dx[1]));
}

std::size_t sole_linear_operand(const Transposing& given, std::string_view op_name) {
  if (given.linear[0] && given.linear[1]) fail_not_linear(op_name);
  return given.linear[0] ? 0 : 1;
}

Var with_lanes(const Var& x, bool batched, const Dim& lanes) {
  return batched ? x : expanded(x, joined(Shape{lanes}, x.shape()));
}

Vars all_with_lanes(const Batching& given) {
  Vars operands;
  for (std::size_t i = 0; i < given.x.size(); ++i)
    operands.push_back(with_lanes(given.x[i], given.batched[i], given.lanes));
  return operands;
}

AxisList behind_lanes(AxisList axes) {
  for (int& axis : axes) ++axis;
  return axes;
}

Var adapted(const Var& value, const Var& like) {
  return is_weak(value) && common_dtype({value, like}) == like.dtype()
             ? promoted_to(value, {like.dtype(), value.shape()})
             : hardened(value);
}

}  // namespace tenon
