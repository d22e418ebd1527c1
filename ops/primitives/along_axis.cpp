// Types, forms and derivatives. The reference code is in along_axis_reference.cpp.
#include "ops/primitives/along_axis.hpp"

#include "ops/guarding.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/markers.hpp"

namespace tenon {
namespace {

void require_elements(const Var& x, int axis) {
  if (x.dim(axis) == 0) fail<ShapeError>("axis {} is empty, so it has no greatest or least element", axis);
}

// The product of all the other elements along an axis.
Var product_of_others(const Var& x, int axis) {
  const Var before = emit(Cumulative{Combine::prod, axis, false, true}, {x});
  return before * emit(Cumulative{Combine::prod, axis, true, true}, {x});
}

void check_axis(const Form& form, int axis) {
  form.operands(1);
  form.has_axis(axis);
}

void check_totals(const Form& form, Combine combine) {
  if (combine == Combine::logaddexp) form.floats();
  const DType dtype = form.x[0].dtype();
  form.require(combine == Combine::max || combine == Combine::min || is_float(dtype) || dtype == i64, "floats or i64");
}

}  // namespace

Scalar identity_of(Combine combine) {
  switch (combine) {
    case Combine::sum: return 0.0;
    case Combine::prod: return 1.0;
    case Combine::min: return infinity;
    default: return -infinity;
  }
}

Var reduced(Combine combine, const Var& x, AxisList axes) {
  std::ranges::sort(axes);
  return axes.empty() ? x : emit(Reduce{combine, std::move(axes)}, {x});
}

Var without_axes(const Var& kept, const AxisList& axes, KeepDims keep) {
  return keep == keepdims ? kept : reshaped(kept, picked(kept.shape(), other_axes(axes, kept.rank())));
}

std::string_view Reduce::name() const {
  constexpr std::array<std::string_view, 4> names{"sum", "prod", "amax", "amin"};
  return names.at(static_cast<std::size_t>(combine));
}

Type Reduce::infer(const Vars& x) const {
  Type type = type_of(x[0]);
  for (const int axis : axes) {
    if (combine == Combine::max || combine == Combine::min) require_elements(x[0], axis);
    at(type.shape, axis) = 1;
  }
  return type;
}

Shape Reduce::conditions(const Node& node) const {
  Shape spare_elements;
  if (combine == Combine::max || combine == Combine::min)
    for (const int axis : axes) spare_elements.push_back(node.operands[0].dim(axis) - 1);
  return spare_elements;
}

Var Reduce::jvp(const Jvp& given) const {
  if (combine == Combine::sum) return linear_jvp(given);
  Var x = given.x[0], dx = given.dx[0];
  if (combine == Combine::prod) {
    for (const int axis : axes) {
      dx = reduced(Combine::sum, dx * product_of_others(x, axis), {axis});
      x = reduced(Combine::prod, x, {axis});
    }
    return dx;
  }
  // Ties share equally.
  const Var chosen = gate(x == given.y[0]);
  const Var total = reduced(Combine::sum, where(chosen, dx, 0), axes);
  return total / reduced(Combine::sum, as_dtype(chosen, x.dtype()), axes);
}

Var Reduce::transpose(const Transposing& given) const {
  if (combine != Combine::sum) fail_not_linear(name());
  return expanded(given.cotangents[0], given.x[0].shape());
}

void Reduce::check(const Form& form) const {
  form.operands(1);
  // einsum sums integers without widening them.
  if (combine != Combine::sum || form.x[0].dtype() == boolean) check_totals(form, combine);
  form.require(
      !axes.empty() && std::ranges::is_sorted(axes) && are_distinct(axes) && all_within(axes, 0, form.x[0].rank()),
      "ascending axes that its operand has");
}

Var Reduce::mask_of_result(const Masking& given) const {
  return combine == Combine::sum ? masks::any_along(given.masks[0], axes) : Var();
}

std::optional<Sign> Reduce::sign_of_result(HazardSearch& search, VarSpan x) const {
  if (combine != Combine::sum) return std::nullopt;
  return std::min(search.sign_of(x[0]), Sign::nonnegative);
}

KinkRole Reduce::kink_role(const Node& node) const {
  const bool has_one_term = node.types[0].shape == node.operands[0].shape();
  return combine == Combine::max || combine == Combine::min || has_one_term ? KinkRole::moves : KinkRole::none;
}

void ArgReduce::check(const Form& form) const { check_axis(form, axis); }

Type ArgReduce::infer(const Vars& x) const {
  require_elements(x[0], axis);
  return {i64, with_item(x[0].shape(), axis, 1)};
}

std::string_view Softmax::name() const {
  constexpr std::array<std::string_view, 3> names{"softmax", "log_softmax", "logsumexp"};
  return names.at(static_cast<std::size_t>(form));
}

Type Softmax::infer(const Vars& x) const {
  return {x[0].dtype(), form == SoftmaxForm::logsumexp ? with_item(x[0].shape(), axis, 1) : x[0].shape()};
}

Var Softmax::jvp(const Jvp& given) const {
  const Var &y = given.y[0], &dx = given.dx[0];
  const Var weights = form == SoftmaxForm::softmax       ? y
                      : form == SoftmaxForm::log_softmax ? exp(y)
                                                         : emit(Softmax{SoftmaxForm::softmax, axis}, given.x);
  Var average = reduced(Combine::sum, weights * dx, {axis});
  if (form == SoftmaxForm::logsumexp) return average;
  return form == SoftmaxForm::softmax ? y * (dx - average) : dx - average;
}

void Softmax::check(const Form& form) const {
  check_axis(form, axis);
  form.floats();
}

Hazard Softmax::hazard(HazardSearch& search, VarSpan x) { return std::max(search.of_logits(x[0]), Hazard::remote); }

std::string_view Cumulative::name() const {
  constexpr std::array<std::string_view, 5> names{"cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"};
  return names.at(static_cast<std::size_t>(combine));
}

Var Cumulative::jvp(const Jvp& given) const {
  const Var &x = given.x[0], &y = given.y[0], &dx = given.dx[0];
  const Recurrence recurrence{axis, reverse};
  if (combine == Combine::sum) return linear_jvp(given);
  if (combine == Combine::prod && exclusive) return shifted(emit(recurrence, {x, dx * y}), axis, reverse, 0.0);
  if (combine == Combine::prod) return emit(recurrence, {x, dx * shifted(y, axis, reverse, 1.0)});
  if (combine == Combine::logaddexp) {
    const auto share_of = [&](const Var& term) { return where(y == -infinity, 0, exp(term - y)); };
    return emit(recurrence, {share_of(shifted(y, axis, reverse, -infinity)), dx * share_of(x)});
  }
  const Var marks = where(x == y, positions_along(x.shape(), axis), reverse ? x.dim(axis) - 1 : 0);
  return gathered_along(dx, emit(Cumulative{reverse ? Combine::min : Combine::max, axis, reverse}, {marks}), axis);
}

Var Cumulative::transpose(const Transposing& given) const {
  if (combine != Combine::sum) fail_not_linear(name());
  return emit(Cumulative{combine, axis, !reverse, exclusive}, given.cotangents);
}

void Cumulative::check(const Form& form) const {
  check_axis(form, axis);
  check_totals(form, combine);
  form.require(!exclusive || combine == Combine::sum || combine == Combine::prod, "to be inclusive");
}

Var Cumulative::mask_of_result(const Masking& given) const {
  const Var& mask = given.masks[0];
  if (combine != Combine::sum) return {};
  if (!exclusive && !masks::varies_along(mask, axis)) return mask;
  const Var known = masks::spelled_out(mask, given.x[0].rank());
  return emit(*this, {conformed(known, {f32, with_item(known.shape(), axis, given.x[0].dim(axis))})}) > 0;
}

Var any_so_far(const Var& mask, const Cumulative& running_sum) {
  return masks::varies_along(mask, running_sum.axis) ? emit(running_sum, {as_dtype(mask, f32)}) > 0 : mask;
}

Var Recurrence::jvp(const Jvp& given) const {
  const Var through_a = is_set(given.dx[0]) ? given.dx[0] * shifted(given.y[0], axis, reverse, 0.0) : Var();
  return emit(*this, {given.x[0], sum_of(through_a, given.dx[1])});
}

Vars Recurrence::transpose(const Transposing& given) const {
  if (given.linear[0]) fail_not_linear(name());
  return {Var(), emit(Recurrence{axis, !reverse}, {shifted(given.x[0], axis, !reverse, 0.0), given.cotangents[0]})};
}

void Recurrence::check(const Form& form) const {
  form.operands(2);
  form.has_axis(axis);
  form.floats();
  form.require(type_of(form.x[0]) == type_of(form.x[1]), "operands of one type");
}

// The factor a[i] meets only zeros until b has had an element that may not be.
void Recurrence::guard(Guarding& given) const {
  if (given.linear[0]) return;
  Var& factor = given.x[0];
  const Support& of_b = given.supports[1];
  const Var mask = mask_for(guard_for(hazard_of_factor(factor), Hazard::argument, of_b), of_b);
  factor = masks::applied(any_so_far(mask, {Combine::sum, axis, reverse, true}), factor);
  given.derive_result(1, [&](const Var& own) { return any_so_far(own, {Combine::sum, axis, reverse}); });
}

void ArgSort::check(const Form& form) const { check_axis(form, axis); }

Type ArgSort::infer(const Vars& x) const {
  if (is_negative(x[0].dim(axis) - count))
    fail<ShapeError>("{} elements are asked for, but axis {} has {}", str(count), axis, str(x[0].dim(axis)));
  return {i64, with_item(x[0].shape(), axis, count)};
}

}  // namespace tenon
