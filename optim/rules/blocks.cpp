// Small parts of a large value, on any axis, become scatters straight into that value. See ops/parts.hpp.
#include "core/never_destroyed.hpp"
#include "ops/parts.hpp"
#include "ops/primitives/branch.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/loop.hpp"
#include "ops/primitives/views.hpp"
#include "ops/products.hpp"
#include "optim/rules/rules.hpp"

namespace tenon {
namespace {

// Otherwise the gradients of n slices would each fill the whole, as those of an unrolled loop's items do.
Var add_block(const Var& total, Lens) {
  const VarSpan x = operands_of(total);
  if (is_integer(total.dtype()) || !is_worth_scattering(1, 1, total.shape())) return {};
  // A total that began as zeros is made of parts too, but of more.
  const int on_the_left = count_parts(x[0]);
  const std::size_t lesser = on_the_left > 0 && on_the_left < count_parts(x[1]) ? 0 : 1;
  const Var scattered = with_parts_added(x[1 - lesser], x[lesser]);
  return is_set(scattered) ? scattered : with_parts_added(x[lesser], x[1 - lesser]);
}

// Whether a list holds 0, 1, 2, ...
bool counts_from_zero(const Var& list) {
  const auto* known = made_by<Constant>(list);
  if (known == nullptr || list.dtype() != i64 || list.rank() != 1) return made_by<Iota>(list) != nullptr;
  return std::ranges::all_of(known->value.to_vector<std::int64_t>(),
                             [next = std::int64_t{0}](std::int64_t item) mutable { return item == next++; });
}

// where(label == position, v, 0), with one label and one v for each row, as "scatter-as-mask" makes it.
std::optional<Part> picked_by_labels(const Var& value) {
  const VarSpan x = operands_of(value);
  if (made_by<Where>(value) == nullptr || uniform_value(x[2]) != 0 || !is_function(op_of(x[0]), Fn::equal) ||
      !std::ranges::all_of(operands_of(x[0]), made_by<Broadcast>))
    return std::nullopt;
  const Var &labels = operands_of(operands_of(x[0])[0])[0], &line = operands_of(operands_of(x[0])[1])[0];
  if (made_by<Reshape>(line) == nullptr || !counts_from_zero(operands_of(line)[0])) return std::nullopt;
  const Dim length = operands_of(line)[0].dim(0);
  const int axis = static_cast<int>(std::ranges::find(line.shape(), length) - line.shape().begin());
  if (axis >= value.rank() || line.shape() != with_item(Shape(value.shape().size(), 1), axis, value.dim(axis)))
    return std::nullopt;
  const Shape rows = with_item(value.shape(), axis, 1);
  if (labels.shape() != rows || !is_nonnegative(length - 1) ||
      !is_worth_scattering(product_of(rows), product_of(rows), value.shape()) ||
      (made_by<Full>(x[1]) == nullptr && (made_by<Broadcast>(x[1]) == nullptr || operands_of(x[1])[0].shape() != rows)))
    return std::nullopt;

  // A label that is out of range picks nothing.
  const Var valid = minimum(maximum(labels, 0), full(length - 1, type_of(labels)));
  const Full* number = made_by<Full>(x[1]);
  Part part{
      where(valid == labels, number != nullptr ? full(number->value, {value.dtype(), rows}) : operands_of(x[1])[0], 0)};
  for (int other = 0; other < value.rank(); ++other)
    part.positions.push_back(other == axis ? valid : positions_from(0, 1, rows, other));
  return part;
}

// As a mask such a term fuses with the work that makes the other one. A running total has no such work.
bool is_running_total(const Var& value) {
  const auto is_labelled = [](const Var& term) { return picked_by_labels(term).has_value(); };
  return op_of(value).is<Input, Shared, Scatter, Loop, Branch>() || count_parts(value) > 0 ||
         (is_function(op_of(value), Fn::add) && std::ranges::any_of(operands_of(value), is_labelled));
}

Var add_labelled(const Var& total, Lens) {
  const VarSpan x = operands_of(total);
  if (!is_float(total.dtype())) return {};
  for (const std::size_t i : {1U, 0U}) {
    const std::optional<Part> part = picked_by_labels(x[i]);
    if (!part) continue;
    const Var& base = x[1 - i];
    if (is_running_total(base) || picked_by_labels(base)) return part->scattered_into(base, true);
  }
  return {};
}

// A scatter cannot fuse with the mask either, and among zeros both can join a running total.
Var scatter_into_labelled(const Var& value, Lens) {
  const VarSpan x = operands_of(value);
  const std::optional<Part> part = is_float(value.dtype()) ? picked_by_labels(x[0]) : std::nullopt;
  return part ? same_op(value, with_item(x, 0, part->scattered_into(zeros_of(type_of(value)), true))) : Var();
}

// As in a step of gradient descent, which scales the gradient first.
Var subtract_block(const Var& difference, Lens) {
  const VarSpan x = operands_of(difference);
  if (!is_float(difference.dtype())) return {};
  const std::optional<Scaling> scaling = as_scaling(x[1]);
  const Var& term = scaling ? scaling->inner : x[1];
  std::vector<Part> parts = small_parts_of(term);
  if (const std::optional<Part> part = picked_by_labels(term); part && is_running_total(x[0])) parts = {*part};
  Var rest = x[0];
  for (const Part& part : parts)
    rest = Part{-(scaling ? scaling->of(part.values) : part.values), part.positions}.scattered_into(rest, true);
  return parts.empty() ? Var() : rest;
}

// A write along a later axis is transpose(scatter(transpose(x))). Once the inner transpose has moved out, the two
// cancel.
Var transpose_last(const Var& value, Lens) {
  const VarSpan x = operands_of(value);
  const auto [base, order] = before_transposes({x[0], axis_range(0, value.rank())});
  if (base.is(x[0])) return declined("it does not write to a transpose");
  const Part part = Part::written_by(x).transposed(order);
  if (!part.is_worth_scattering_into(base.shape())) return declined("it writes too much of the whole");
  return permuted(part.scattered_into(base, made_by<Scatter>(value)->adds), Transpose::inverse(order));
}

}  // namespace

const Rewrites& block_rules() {
  static const NeverDestroyed<Rewrites> rules{
      {"add-block", Accuracy::rounding, "add", add_block, "x + a small part among zeros is a scatter into x"},
      {"add-labelled", Accuracy::rounding, "add", add_labelled,
       "a running total + one value for each long row of zeros is a scatter into the total"},
      {"scatter-into-labelled", Accuracy::rounding, "scatter", scatter_into_labelled,
       "one value for each long row of zeros is a scatter too, if it is then scattered into"},
      {"subtract-block", Accuracy::rounding, "subtract", subtract_block,
       "x - a small part among zeros is a scatter into x"},
      {"transpose-last", Accuracy::rounding, "scatter", transpose_last,
       "a small scatter into transpose(x) is the transpose of a scatter into x"},
  };
  return rules;
}

}  // namespace tenon
