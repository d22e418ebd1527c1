#include "ops/primitives/views.hpp"

#include <cstring>
#include <numeric>

#include "core/array.hpp"
#include "core/strides.hpp"
#include "ops/masks.hpp"
#include "ops/primitives/along_axis.hpp"
#include "ops/unrolling.hpp"

namespace tenon {
namespace {

void copy_element(const Tensor& to, const Extents& to_index, const Tensor& from, const Extents& from_index) {
  std::memcpy(address_of(to, to_index), address_of(from, from_index), static_cast<std::size_t>(size_of(to.dtype())));
}

Extents index_in_whole(const Region& region, Extents index) {
  for (std::size_t axis = 0; axis < index.size(); ++axis)
    index[axis] = extent_of(region.starts[axis]) + index[axis] * region.steps[axis];
  return index;
}

// What names leave open now is checked once they are bound.
void require_within(const Region& region, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim &first = region.starts[axis], &length = region.lengths[axis];
    if (!is_nonnegative(length - 1)) continue;
    for (const Dim& position : {first, first + (length - 1) * region.steps[axis]})
      if (is_negative(position) || is_nonnegative(position - shape[axis]))
        fail<IndexError>("index {} is out of range for axis {}, whose extent is {}",
                         str(is_negative(position) ? position - shape[axis] : position), axis, str(shape[axis]));
  }
}

void check_region(const Form& form, const Region& region, std::size_t rank) {
  form.require(region.starts.size() == rank && region.lengths.size() == rank && region.steps.size() == rank &&
                   std::ranges::count(region.steps, 0) == 0,
               "a start, a length and a step other than 0 for each axis");
}

// Leaves an axis of a region with one element.
void collapse(Region& region, int axis) {
  at(region.starts, axis) = 0;
  at(region.lengths, axis) = 1;
  at(region.steps, axis) = 1;
}

}  // namespace

Type Broadcast::infer(const Vars& x) const {
  const Shape& from = x[0].shape();
  const auto stretches = [](const Dim& extent, const Dim& target) { return extent == target || extent == 1; };
  if (from.size() > shape.size() || !std::equal(from.rbegin(), from.rend(), shape.rbegin(), stretches))
    fail<ShapeError>("the shape {} does not broadcast to {}", str(from), str(shape));
  return {x[0].dtype(), shape};
}

void Broadcast::reference(const Tensors& x, const Tensor& y) {
  const Extents& from = x[0].shape();
  for_each_index(y.shape(), [&](const Extents& index) {
    Extents source = part_of(index, index.size() - from.size());
    for (std::size_t axis = 0; axis < from.size(); ++axis) source[axis] %= from[axis];
    copy_element(y, index, x[0], source);
  });
}

View Broadcast::view(const View& x, const Shape& x_shape) const {
  Shape strides(shape.size() - x_shape.size(), 0);
  for (std::size_t axis = 0; axis < x_shape.size(); ++axis) strides.push_back(x_shape[axis] == 1 ? 0 : x.strides[axis]);
  return {x.offset, strides};
}

Var Broadcast::transpose(const Transposing& given) const {
  const Shape& from = given.x[0].shape();
  const Shape aligned = joined(Shape(shape.size() - from.size(), 1), from);
  AxisList stretched = axis_range(0, static_cast<int>(shape.size()));
  std::erase_if(stretched, [&](int axis) { return at(aligned, axis) == at(shape, axis); });
  return reshaped(reduced(Combine::sum, given.cotangents[0], stretched), from);
}

Var Broadcast::batch(const Batching& given) const {
  Shape aligned = given.x[0].shape();
  aligned.insert(aligned.begin() + 1, shape.size() + 1 - aligned.size(), 1);
  return expanded(reshaped(given.x[0], aligned), joined(Shape{given.lanes}, shape));
}

Var Broadcast::mask_of_result(const Masking& given) {
  const Var& mask = given.masks[0];
  return is_set(mask) ? reshaped(mask, joined(Shape(given.shape.size() - mask.shape().size(), 1), mask.shape())) : mask;
}

Type Reshape::infer(const Vars& x) const {
  const Dim had = product_of(x[0].shape()), wanted = product_of(shape);
  if (had != wanted && is_polynomial(had) && is_polynomial(wanted))
    fail<ShapeError>("{} has {} elements but {} has {}", str(x[0].shape()), str(had), str(shape), str(wanted));
  return {x[0].dtype(), shape};
}

Shape Reshape::conditions(const Node& node) const {
  const Dim surplus = product_of(node.operands[0].shape()) - product_of(shape);
  return {surplus, 0 - surplus};
}

void Reshape::reference(const Tensors& x, const Tensor& y) { copy_elements(y.reshape(x[0].shape()), x[0]); }

std::optional<View> Reshape::view(const View& x, const Shape& x_shape) const { return x.reshaped(x_shape, shape); }

Var Reshape::mask_of_result(const Masking& given) {
  return masks::reshaped(given.masks[0], given.x[0].shape(), given.shape);
}

AxisList Transpose::inverse(const AxisList& order) {
  AxisList back = order;
  for (const int axis : order) at(back, axis) = position_in(order, axis);
  return back;
}

void Transpose::reference(const Tensors& x, const Tensor& y) const {
  for_each_index(x[0].shape(), [&](const Extents& index) { copy_element(y, picked(index, order), x[0], index); });
}

void Transpose::check(const Form& form) const {
  form.operands(1);
  form.require(std::ranges::is_permutation(order, axis_range(0, form.x[0].rank())), "an order with each axis once");
}

Var Transpose::mask_of_result(const Masking& given) const {
  return is_set(given.masks[0]) ? permuted(given.masks[0], order) : Var();
}

Var under_views(Var value) {
  while (op_of(value).is<Broadcast, Reshape, Transpose>()) value = Var(operands_of(value)[0]);
  return value;
}

bool Region::covers(const Shape& shape) const {
  const Region all = whole(shape);
  return starts == all.starts && lengths == all.lengths && steps == all.steps;
}

Region Region::behind(const Dim& lanes) const {
  return {joined(Shape{0}, starts), joined(Shape{lanes}, lengths), joined(Extents{1}, steps)};
}

// An empty region may lie anywhere, so its distances from the edges count as 0.
Shape Region::conditions_to_fit(const Shape& shape) const {
  Shape conditions;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis_if_whole(shape, static_cast<int>(axis))) continue;
    const Dim is_used = min_of(lengths[axis], 1);
    for (const Dim& position : {starts[axis], starts[axis] + (lengths[axis] - 1) * steps[axis]})
      conditions.insert(conditions.end(), {is_used * position, is_used * (shape[axis] - 1 - position)});
  }
  return conditions;
}

View Region::within(const View& outer) const {
  View inner = outer;
  if (product_of(lengths) == 0) return inner;
  for (std::size_t axis = 0; axis < steps.size(); ++axis) {
    inner.offset = inner.offset + starts[axis] * outer.strides[axis];
    if (lengths[axis] != 1) inner.strides[axis] = outer.strides[axis] * steps[axis];
  }
  return inner;
}

Type Window::infer(const Vars& x) const {
  require_within(region, x[0].shape());
  return {x[0].dtype(), region.lengths};
}

void Window::reference(const Tensors& x, const Tensor& y) const {
  for_each_index(y.shape(), [&](const Extents& index) { copy_element(y, index, x[0], index_in_whole(region, index)); });
}

Var Window::transpose(const Transposing& given) const {
  return emit(Embed{region, given.x[0].shape()}, given.cotangents);
}

void Window::check(const Form& form) const {
  form.operands(1);
  check_region(form, region, form.x[0].shape().size());
}

Var Window::mask_of_result(const Masking& given) const {
  const Var& mask = given.masks[0];
  if (!is_set(mask) || uniform_value(mask)) return mask;
  Region part = region;
  for (int axis = 0; axis < mask.rank(); ++axis)
    if (!masks::varies_along(mask, axis)) collapse(part, axis);
  // set_at takes back the block that it put in.
  if (const auto* embed = made_by<Embed>(mask); embed != nullptr && embed->region.starts == part.starts &&
                                                embed->region.lengths == part.lengths &&
                                                embed->region.steps == part.steps)
    return masks::of_condition(operands_of(mask)[0]);
  return part.covers(mask.shape()) ? mask : emit(Window{part}, {mask});
}

Type Embed::infer(const Vars& x) const {
  require_within(region, shape);
  require_type(x[0], {x[0].dtype(), region.lengths}, "the operand");
  return {x[0].dtype(), shape};
}

void Embed::reference(const Tensors& x, const Tensor& y) const {
  copy_elements(y, Tensor::zeros(y.shape(), y.dtype()));
  for_each_index(x[0].shape(),
                 [&](const Extents& index) { copy_element(y, index_in_whole(region, index), x[0], index); });
}

void Embed::check(const Form& form) const {
  form.operands(1);
  check_region(form, region, shape.size());
}

Var Embed::mask_of_result(const Masking& given) const {
  const Var& mask = given.masks[0];
  Embed narrow = *this;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (masks::varies_along(mask, axis) || at(region.lengths, axis) != at(shape, axis)) continue;
    collapse(narrow.region, axis);
    at(narrow.shape, axis) = 1;
  }
  return narrow.region.covers(narrow.shape) ? mask : emit(narrow, {masks::stretched(mask, narrow.region.lengths)});
}

Type Concatenate::infer(const Vars& x) const {
  const Shape across = with_item(x[0].shape(), axis, 0);
  Dim total = 0;
  for (const Var& part : x) {
    if (part.rank() != x[0].rank() || with_item(part.shape(), axis, 0) != across)
      fail<ShapeError>("the shapes {} and {} may differ only on axis {}", str(x[0].shape()), str(part.shape()), axis);
    total = total + part.dim(axis);
  }
  return {x[0].dtype(), with_item(across, axis, total)};
}

void Concatenate::reference(const Tensors& x, const Tensor& y) const {
  std::int64_t start = 0;
  for (const Tensor& part : x) {
    copy_elements(y.slice(axis, start, start + at(part.shape(), axis)), part);
    start += at(part.shape(), axis);
  }
}

Vars Concatenate::transpose(const Transposing& given) const {
  Vars cotangents(given.x.size());
  Dim start = 0;
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    if (given.linear[i]) cotangents[i] = narrowed(given.cotangents[0], axis, start, given.x[i].dim(axis));
    start = start + given.x[i].dim(axis);
  }
  return cotangents;
}

void Concatenate::check(const Form& form) const {
  form.at_least(1);
  form.has_axis(axis);
  form.one_dtype();
}

Var Concatenate::mask_of_result(const Masking& given) const {
  if (std::ranges::none_of(given.masks, is_set)) return {};
  Shape across(given.shape.size(), 1);
  for (const Var& mask : given.masks)
    if (is_set(mask)) across = broadcast_shapes(across, with_item(mask.shape(), axis, 1));
  Vars parts;
  for (std::size_t i = 0; i < given.x.size(); ++i)
    parts.push_back(masks::stretched(given.masks[i], with_item(across, axis, given.x[i].dim(axis))));
  return emit(*this, parts);
}

void StopGradient::reference(const Tensors& x, const Tensor& y) { copy_elements(y, x[0]); }

void Iota::reference(const Tensors&, const Tensor& y) {
  const auto elements = y.data<std::int64_t>();
  std::iota(elements.begin(), elements.end(), std::int64_t{0});
}

bool Embed::unroll(Unrolling& given) const {
  const Extents extents = given.result_shape();
  if (!given.affords(count_of(extents))) return false;
  ElementList elements(static_cast<std::size_t>(count_of(extents)), given.number(0.0, given.result_dtype()));
  const View place = region.within(View::dense(shape));
  if (!place.offset.known()) return false;
  for_each_index(given.shape(0), [&](const Extents& index) {
    elements[static_cast<std::size_t>(extent_of(place.position_of(index)))] = given.at(0, index);
  });
  given.set_result(std::move(elements));
  return true;
}

bool Concatenate::unroll(Unrolling& given) const {
  return given.define(1, [&](Extents index) {
    std::size_t part = 0;
    const auto length = [&] { return extent_of(given.node.operands[part].dim(axis)); };
    for (; at(index, axis) >= length(); ++part) at(index, axis) -= length();
    return given.at(part, index);
  });
}

bool Iota::unroll(Unrolling& given) {
  return given.define(1, [&](const Extents& index) { return given.integer(index[0]); });
}

bool Copy::unroll(Unrolling& given) {
  return given.define(1, [&](const Extents& index) { return given.at(0, index); });
}

AxisList Broadcast::operand_axes(const Node& node, int axis) const {
  const Var& x = node.operands[0];
  const int own = axis - (static_cast<int>(shape.size()) - x.rank());
  return {own >= 0 && x.dim(own) == at(shape, axis) ? own : shared_axis};
}

// The axis that has as many elements before it. The two may differ in extent: [6, 2] to [3, 4] keeps each third of
// the first axis apart.
std::optional<AxisList> Reshape::operand_axes(const Node& node, int axis) const {
  const Shape& from = node.operands[0].shape();
  const Dim before = product_of(part_of(shape, 0, static_cast<std::size_t>(axis)));
  for (std::size_t own = 0; own < from.size(); ++own)
    if (from[own] != 1 && product_of(part_of(from, 0, own)) == before) return AxisList{static_cast<int>(own)};
  return std::nullopt;
}

std::optional<AxisList> Region::axis_if_whole(const Shape& shape, int axis) const {
  const bool is_whole = at(starts, axis) == 0 && at(steps, axis) == 1 && at(lengths, axis) == at(shape, axis);
  return is_whole ? std::optional(AxisList{axis}) : std::nullopt;
}

std::optional<AxisList> Concatenate::operand_axes(const Node& node, int along) const {
  return along != axis ? std::optional(AxisList(node.operands.size(), along)) : std::nullopt;
}

}  // namespace tenon
