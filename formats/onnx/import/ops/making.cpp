// Ops that make a tensor from numbers and shapes.
#include <cmath>
#include <numbers>

#include "core/strides.hpp"
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

Var constant_from(const Call& call) {
  const auto vector_of = [](const auto& items) { return constant_of(Tensor::from(items, {std::ssize(items)})); };
  if (call.has("value_float")) return scalar(call.real("value_float"), f32);
  if (call.has("value_int")) return scalar(Dim(call.integer("value_int")), i64);
  if (call.has("value_floats")) return vector_of(call.reals("value_floats"));
  if (call.has("value_ints")) return vector_of(call.integers("value_ints"));
  return constant_of(call.tensor("value"));
}

Var constant_of_shape(const Call& call) {
  const Tensor value = call.has("value") ? call.tensor("value") : Tensor::zeros({1}, f32);
  if (value.size() != 1) refuse("its value has {} elements", value.size());
  return full(scalar_of(value), {value.dtype(), call.extents(0)}, Typing::strong);
}

Var shape_of(const Call& call) {
  const std::int64_t rank = call[0].rank();
  const auto bound = [&](std::int64_t axis) {
    return static_cast<int>(std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const Shape shape =
      picked(call[0].shape(), axis_range(bound(call.integer("start", 0)), bound(call.integer("end", rank))));
  if (is_known(shape)) return constant_of(Tensor::from(extents_of(shape), {std::ssize(shape)}));
  Vars extents;
  for (const Dim& extent : shape) extents.push_back(scalar(extent, i64));
  return stack(extents);
}

// The start may depend on data, so long as the distance to the limit does not.
Dim length_of_range(const Call& call) {
  const std::optional<Shape> distance = call.folded_shape(call[1] - call[0]);
  // The step may be an extent, as in arange(0, batch * n, n).
  if (const std::optional<Shape> named = call.folded_shape(call[2]);
      distance && named && !is_known(*named) && is_nonnegative(named->front())) {
    const Dim span = max_of(distance->front(), 0), &stride = named->front(), whole = floor_quotient(span, stride);
    return whole * stride == span ? whole : floor_quotient(span + stride - 1, stride);
  }
  const std::vector<double> steps = call.reals(2);
  if (steps.size() != 1 || !(std::abs(steps[0]) > 0)) refuse("its step must be one number, and not 0");
  const double step = steps[0];
  if (distance && distance->size() == 1 && step == std::floor(step) && std::abs(step) < 0x1p53) {
    const auto stride = static_cast<std::int64_t>(std::abs(step));
    return (max_of(step > 0 ? distance->front() : 0 - distance->front(), 0) + (stride - 1)) / stride;
  }
  const std::vector<double> start = call.reals(0), limit = call.reals(1);
  const double length = std::ceil((limit.at(0) - start.at(0)) / step);
  if (!(length < static_cast<double>(max_elements))) refuse("its length is {}", length);
  return static_cast<std::int64_t>(std::max(length, 0.0));
}

Var range(const Call& call) {
  const Var start = reshaped(call[0], {}), limit = reshaped(call[1], {}), step = reshaped(call[2], {});
  return start + arange(length_of_range(call), start.dtype()) * step;
}

Var eye_like(const Call& call) {
  const Shape& shape = call.of_rank(0, 2).shape();
  const Var is_on_diagonal = positions_along(shape, 1) - positions_along(shape, 0) == call.integer("k", 0);
  return cast(is_on_diagonal, call.dtype("dtype", call[0].dtype()));
}

// A class that is out of range gives a line that is all off.
Var one_hot_of(const Call& call) {
  const Var count = cast(call[1], i64);
  const std::optional<Shape> depth = call.folded_shape(count);
  const Dim classes = depth && depth->size() == 1 ? depth->front() : call.extent(1);
  const Var labels = cast(call[0], i64);
  const Var is_on = expand_dims(where(labels < 0, labels + classes, labels), -1) == arange(classes);
  const Var& off_and_on = call.of_rank(2, 1);
  return moved_axis(where(is_on, off_and_on[1], off_and_on[0]), labels.rank(), call.axis(is_on.rank(), -1));
}

// a - b cos(t) + c cos(2 t), over one period.
Var cosine_window(const Call& call, double a, double b, double c) {
  const Dim size = call.extent(0);
  const Var angle = arange(size, f64) * (2 * std::numbers::pi) / (call.flag("periodic", true) ? size : size - 1);
  return cast(a - b * cos(angle) + c * cos(2 * angle), call.dtype("output_datatype", f32));
}

// Before opset 29 its coefficients were fixed, and were 25/46 and 21/46.
Var hamming_window(const Call& call) {
  if (call.opset < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54F), call.real("beta", 0.46F), 0);
}

}  // namespace

Translations making_ops() {
  constexpr std::string_view of_windows = "periodic output_datatype:dtype";
  return {
      {"Constant", constant_from, "value value_float value_floats value_int value_ints"},
      {"ConstantOfShape", constant_of_shape, "value"},
      {"Shape", shape_of, "start end"},
      {"Size", [](const Call& call) { return scalar(product_of(call[0].shape()), i64); }},
      {"Range", range, "stash_type"},
      {"EyeLike", eye_like, "dtype:dtype k"},
      {"OneHot", one_hot_of, "axis"},
      {"HannWindow", [](const Call& call) { return cosine_window(call, 0.5, 0.5, 0); }, of_windows},
      {"BlackmanWindow", [](const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }, of_windows},
      {"HammingWindow", hamming_window, "periodic output_datatype:dtype alpha beta"},
  };
}

}  // namespace tenon::onnx
