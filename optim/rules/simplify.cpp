// None of these changes a NaN, an infinity or a domain: x * 0 stays, and so does x + 0, which is not x at -0.
#include "core/never_destroyed.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/primitives/contraction.hpp"
#include "ops/primitives/convolution.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/views.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// For ops that, when they keep the type, keep the value.
Var operand_if_same_type(const Var& value, Lens) {
  const Var& operand = operands_of(value)[0];
  return type_of(operand) == type_of(value) ? operand : Var();
}

Var known_side(const Var& choice, Lens) {
  const VarSpan x = operands_of(choice);
  const std::optional<double> condition = uniform_value(x[0]);
  return condition ? x[*condition != 0 ? 1 : 2] : Var();
}

Var either_side(const Var& value, Lens) {
  const VarSpan x = operands_of(value);
  return x[1].is(x[2]) ? x[1] : Var();
}

Var other_than_false(const Var& either, Lens) {
  const VarSpan x = operands_of(either);
  return uniform_value(x[1]) == 0 ? x[0] : uniform_value(x[0]) == 0 ? x[1] : Var();
}

// A finite factor other than zero has nothing to absorb, and nothing that could be absorbed.
Var plain_product(const Var& product, Lens) {
  const auto is_ordinary = [](const Var& factor) { return std::isnormal(uniform_value(factor).value_or(0)); };
  const VarSpan x = operands_of(product);
  return std::ranges::any_of(x, is_ordinary) ? x[0] * x[1] : Var();
}

// f(broadcast(x)) is broadcast(f(x)), which is less work. The value keeps its bits but becomes a view, so a product
// that reads it may sum in another order.
Var broadcast_last(const Var& value, Lens) {
  if (!op_of(value).traits().elementwise) return {};
  Shape narrow;
  for (const Var& operand : operands_of(value)) {
    if (made_by<Full>(operand) != nullptr) continue;
    if (made_by<Broadcast>(operand) == nullptr) return {};
    narrow = broadcast_shapes(narrow, operands_of(operand)[0].shape());
  }
  if (element_count(narrow) >= element_count(value.shape())) return {};
  Vars operands;
  for (const Var& operand : operands_of(value)) {
    const Full* number = made_by<Full>(operand);
    operands.push_back(number != nullptr ? full(number->value, {number->dtype, narrow})
                                         : expanded(operands_of(operand)[0], narrow));
  }
  return expanded(same_op(value, operands), value.shape());
}

// Of two reshapes, or two broadcasts, the second alone will do.
template <class T>
Var skip_first(const Var& value, Lens) {
  const Var& first = operands_of(value)[0];
  return made_by<T>(first) != nullptr ? emit(T{value.shape()}, first.operands()) : Var();
}

Var one_transpose(const Var& value, Lens) {
  const Var& operand = operands_of(value)[0];
  const auto* first = made_by<Transpose>(operand);
  return first != nullptr ? permuted(operands_of(operand)[0], picked(first->order, made_by<Transpose>(value)->order))
                          : Var();
}

// Moving axes of extent 1 changes no order.
Var transpose_as_reshape(const Var& value, Lens) {
  const Var& operand = operands_of(value)[0];
  AxisList order = made_by<Transpose>(value)->order;
  std::erase_if(order, [&](int axis) { return operand.dim(axis) == 1; });
  return std::ranges::is_sorted(order) ? reshaped(operand, value.shape()) : Var();
}

Var whole_slice(const Var& value, Lens) {
  const Var& operand = operands_of(value)[0];
  return made_by<Window>(value)->region.covers(operand.shape()) ? operand : Var();
}

// The operand in another shape of the same size, if that takes no copy.
Var in_shape(const Var& operand, const Shape& shape, bool may_add_view) {
  if (const Full* number = made_by<Full>(operand)) return full(number->value, {number->dtype, shape});
  if (!op_of(operand).traits().view)
    return may_add_view && made_by<MatMul>(operand) == nullptr ? reshaped(operand, shape) : Var();
  const Var& source = operands_of(operand)[0];
  if (made_by<Reshape>(operand) != nullptr) return source.shape() == shape ? source : Var();
  if (made_by<Broadcast>(operand) == nullptr) return {};
  const Shape& own = source.shape();
  const auto ends_with_own = [&](const Shape& other) {
    return own.size() <= other.size() && std::equal(own.rbegin(), own.rend(), other.rbegin());
  };
  return ends_with_own(shape) && ends_with_own(operand.shape()) ? expanded(source, shape) : Var();
}

// A broadcast in a shape that has one more axis of 1, as a bias must be to reach a convolution along one axis.
Var with_height_of_one(const Var& operand, const Shape& shape) {
  if (made_by<Broadcast>(operand) == nullptr || shape[2] != 1 || operand.shape() != Shape{shape[0], shape[1], shape[3]})
    return {};
  const Var& source = operands_of(operand)[0];
  Shape own = joined(Shape(static_cast<std::size_t>(3 - source.rank()), 1), source.shape());
  own.insert(own.begin() + 2, 1);
  return expanded(reshaped(source, own), shape);
}

// f(reshape(x)) is reshape(f(x)). So that this cannot go in circles, other operands are reshaped only
// towards a matmul or a lower rank, and never a matmul itself.
Var reshape_last(const Var& value, Lens) {
  const VarSpan x = operands_of(value);
  const auto anchor = std::ranges::find_if(x, made_by<Reshape>);
  if (!op_of(value).traits().elementwise || anchor == x.end()) return {};
  const Var& source = operands_of(*anchor)[0];
  const bool could_fuse =
      made_by<MatMul>(source) != nullptr || (op_of(source).traits().elementwise && source.rank() < value.rank());
  if (op_of(source).traits().view) return {};
  Vars operands;
  for (const Var& operand : x) {
    const Var bias = made_by<Convolve>(source) != nullptr ? with_height_of_one(operand, source.shape()) : Var();
    operands.push_back(is_set(bias) ? bias : in_shape(operand, source.shape(), could_fuse));
  }
  return std::ranges::all_of(operands, is_set) ? reshaped(same_op(value, operands), value.shape()) : Var();
}

Var negate_last(const Var& total, Lens) {
  const Var& terms = operands_of(total)[0];
  return is_function(op_of(terms), Fn::negative) ? -same_op(total, terms.operands()) : Var();
}

// The gradient of a term that a long sum repeats is such a sum. The reduction would need the copies written out.
Var sum_of_number(const Var& total, Lens) {
  constexpr double least_elements = 1024;
  const Var& terms = operands_of(total)[0];
  const std::optional<double> number = uniform_value(terms);
  if (!number || !is_float(total.dtype()) || !is_nonempty(terms.shape()) ||
      element_count(terms.shape()) < least_elements)
    return {};
  const Dim count = product_of(picked(terms.shape(), op_of(total).reduced_axes()));
  return expanded(full(*number, {total.dtype(), {}}) * full(count, {total.dtype(), {}}), total.shape());
}

// A random draw numbers its elements. As a sum of two broadcasts, those numbers need never be stored.
Var split_count(const Var& value, Lens) {
  constexpr double least_elements = 1 << 16;
  const Shape& shape = value.shape();
  if (made_by<Iota>(operands_of(value)[0]) == nullptr || element_count(shape) < least_elements) return {};
  const Shape rows = with_item(shape, value.rank() - 1, 1);
  if (product_of(rows) == 1 || shape.back() == 1) return {};
  const Var starts = reshaped(emit(Iota{product_of(rows)}), rows) * full(shape.back(), {i64, rows});
  return expanded(starts, shape) + expanded(emit(Iota{shape.back()}), shape);
}

}  // namespace

const Rewrites& algebra_rules() {
  static const Var x = placeholder({f64, {}}, "x"), y = placeholder({f64, {}}, "y");
  // clang-format off
  static const NeverDestroyed<Rewrites> rules{
      exact   ("neg-neg",          -(-x),      x),
      exact   ("plus-negated",     x + -y,     x - y),
      exact   ("minus-negated",    x - -y,     x + y),
      // These pass on a denormal that the arithmetic would have flushed to zero.
      rounding("times-one",        x * 1,      x),
      rounding("times-minus-one",  x * -1,     -x),
      rounding("over-one",         x / 1,      x),
      rounding("minus-zero",       x - 0,      x),
      rounding("plus-minus-zero",  x + -0.0,   x),
      rounding("pow-one",          pow(x, 1),  x),
      rounding("pow-two",          pow(x, 2),  square(x)),
      rounding("pow-three",        pow(x, 3),  square(x) * x),
      rounding("pow-minus-one",    pow(x, -1), 1 / x),
      {"same-cast", Accuracy::exact, "cast", operand_if_same_type,
       "a cast to the same dtype goes"},
      {"sum-of-one", Accuracy::rounding, "sum", operand_if_same_type,
       "a sum over axes of extent 1 goes"},
      {"known-where", Accuracy::exact, "where", known_side,
       "a where with a known condition is that side"},
      {"same-sides", Accuracy::exact, "where", either_side,
       "where(c, x, x) -> x"},
      {"or-false", Accuracy::exact, "bitwise_or", other_than_false,
       "bitwise_or(x, 0) -> x"},
      {"plain-product", Accuracy::rounding, "absorbing_multiply", plain_product,
       "an absorbing product with an ordinary number is a plain one"},
      {"broadcast-last", Accuracy::rounding, "", broadcast_last,
       "f(broadcast(x)) -> broadcast(f(x))"},
  };
  // clang-format on
  return rules;
}

const Rewrites& view_sinking_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"split-count", Accuracy::exact, "reshape", split_count,
       "a large arange in rows is the start of each row plus the position in it"},
      {"reshape-last", Accuracy::exact, "", reshape_last,
       "f(reshape(x)) -> reshape(f(x)), towards work that could fuse"},
      {"negate-last", Accuracy::rounding, "sum", negate_last, "sum(-x) -> -sum(x)"},
      {"sum-of-number", Accuracy::rounding, "sum", sum_of_number, "a long sum of one number is a product"},
  };
  return rules;
}

const Rewrites& view_rules() {
  // clang-format off
  static const NeverDestroyed<Rewrites> rules{
      {"same-reshape", Accuracy::exact, "reshape", operand_if_same_type,
       "a reshape to the same shape goes"},
      {"same-broadcast", Accuracy::exact, "broadcast", operand_if_same_type,
       "a broadcast to the same shape goes"},
      {"whole-slice", Accuracy::exact, "slice", whole_slice,
       "a slice of everything goes"},
      {"reshape-reshape", Accuracy::exact, "reshape", skip_first<Reshape>,
       "two reshapes are one"},
      {"broadcast-broadcast", Accuracy::exact, "broadcast", skip_first<Broadcast>,
       "two broadcasts are one"},
      {"transpose-transpose", Accuracy::exact, "transpose", one_transpose,
       "two transposes are one, or none"},
      {"transpose-as-reshape", Accuracy::exact, "transpose", transpose_as_reshape,
       "a transpose that moves only axes of extent 1 is a reshape"},
  };
  // clang-format on
  return rules;
}

}  // namespace tenon
