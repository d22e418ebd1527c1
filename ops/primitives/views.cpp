#include "ops/primitives/views.hpp"

#include <cstring>
#include <numeric>

#include "core/array.hpp"
#include "ops/primitives/along_axis.hpp"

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

View Broadcast::view(const View& x, const Extents& x_shape) const {
  Extents strides(shape.size() - x_shape.size(), 0);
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

Type Reshape::infer(const Vars& x) const {
  const Dim had = product_of(x[0].shape()), wanted = product_of(shape);
  if (had != wanted && is_polynomial(had) && is_polynomial(wanted))
    fail<ShapeError>("{} has {} elements but {} has {}", str(x[0].shape()), str(had), str(shape), str(wanted));
  return {x[0].dtype(), shape};
}

void Reshape::reference(const Tensors& x, const Tensor& y) { copy_elements(y.reshape(x[0].shape()), x[0]); }

std::optional<View> Reshape::view(const View& x, const Extents& x_shape) const {
  std::optional<Extents> strides = reshaped_strides(x_shape, x.strides, extents_of(shape));
  if (!strides) return std::nullopt;
  return View{x.offset, std::move(*strides)};
}

AxisList Transpose::inverse(const AxisList& order) {
  AxisList back = order;
  for (const int axis : order) at(back, axis) = position_in(order, axis);
  return back;
}

void Transpose::reference(const Tensors& x, const Tensor& y) const {
  for_each_index(x[0].shape(), [&](const Extents& index) { copy_element(y, picked(index, order), x[0], index); });
}

bool Region::covers(const Shape& shape) const {
  const Region all = whole(shape);
  return starts == all.starts && lengths == all.lengths && steps == all.steps;
}

Region Region::behind(const Dim& lanes) const {
  return {joined(Shape{0}, starts), joined(Shape{lanes}, lengths), joined(Extents{1}, steps)};
}

View Region::within(const View& outer) const {
  View inner = outer;
  if (product_of(lengths) == 0) return inner;
  for (std::size_t axis = 0; axis < steps.size(); ++axis) {
    inner.offset += extent_of(starts[axis]) * outer.strides[axis];
    if (lengths[axis] != 1) inner.strides[axis] *= steps[axis];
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

void StopGradient::reference(const Tensors& x, const Tensor& y) { copy_elements(y, x[0]); }

void Iota::reference(const Tensors&, const Tensor& y) {
  const auto elements = y.data<std::int64_t>();
  std::iota(elements.begin(), elements.end(), std::int64_t{0});
}

}  // namespace tenon
