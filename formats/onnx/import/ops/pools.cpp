// Pools, and the ops that undo one or are made of one.
#include "ops/spatial/pools.hpp"

#include "formats/onnx/import/ops/windows.hpp"
#include "formats/onnx/import/translations.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/spatial/convolutions.hpp"

namespace tenon::onnx {
namespace {

Pooling pooling_of(const Call& call) {
  return {slides_over(call, image_at(call, 0), call.integers("kernel_shape")), call.flag("ceil_mode")};
}

AxisList spatial_axes(const Call& call) { return axis_range(2, image_at(call, 0).rank()); }

Var in_column_major_order(Var indices, const Shape& extents) {
  Var reordered = scalar(0.0, i64);
  for (auto extent = extents.rbegin(); extent != extents.rend(); ++extent) {
    reordered = reordered * *extent + mod(indices, *extent);
    indices = floor_divide(indices, *extent);
  }
  return reordered;
}

// ONNX's indices count through the whole tensor.
Values max_pool(const Call& call) {
  const Var& image = call[0];
  auto [values, indices] = window_maxima(image, pooling_of(call));
  if (!call.wants(1)) return {values};
  if (call.flag("storage_order")) indices = in_column_major_order(indices, spatial_shape(image));
  const Var planes = reshaped(arange(image.dim(0) * image.dim(1)), part_of(image.shape(), 0, 2));
  return {values, aligned_with(planes, image, 1) * product_of(spatial_shape(image)) + indices};
}

Var max_unpool(const Call& call) {
  const Var& maxima = image_at(call, 0);
  const Slides slides = stated_slides(call, call.integers("kernel_shape"));
  check_slides(slides, maxima);
  Shape shape = maxima.shape();
  for (std::size_t axis = 2; axis < shape.size(); ++axis)
    shape[axis] = transposed_extent(slides[axis - 2], shape[axis]);
  if (call.has(2)) {
    // ONNX Runtime counts the indices through the given shape, and ONNX's node tests through the natural one.
    const Shape natural = std::exchange(shape, call.extents(2));
    if (is_known(natural) && is_known(shape) && shape != natural)
      refuse("its output_shape is not {}, so ONNX's implementations disagree on what its indices mean", str(natural));
  }
  const Var places = checked_positions(agreeing(call[1], maxima.shape()), product_of(shape), false);
  return reshaped(emit(Scatter{false}, {zeros_of({maxima.dtype(), {product_of(shape)}}), maxima, places}), shape);
}

Var average_pool(const Call& call) {
  return window_means(as_float(call[0]), pooling_of(call), call.flag("count_include_pad"));
}

// The p-norm of whatever `total` adds up. As for `l2_norm`, its slope at 0 is 0.
Var norm_by(const Call& call, const std::function<Var(const Var&)>& total) {
  const std::int64_t order = call.count("p", 2);
  const Var x = as_float(call[0]);
  if (order == 1) return total(abs(x));
  const Var powers = total(order == 2 ? square(x) : pow(abs(x), order));
  return where(powers == 0, 0, order == 2 ? sqrt(powers) : pow(powers, 1 / static_cast<double>(order)));
}

Var norm_pool(const Call& call) {
  return norm_by(call, [&](const Var& powers) { return window_sums(powers, pooling_of(call)); });
}

Var global_norm_pool(const Call& call) {
  return norm_by(call, [&](const Var& powers) { return sum(powers, spatial_axes(call), keepdims); });
}

// Divides by a power of the mean square of the neighbouring channels.
Var local_response_norm(const Call& call) {
  const Var x = as_float(call[0]);
  const std::int64_t size = call.count("size");
  const Dim channels = x.dim(1);
  const Var squares = reshaped(square(x), {x.dim(0), 1, channels, product_of(spatial_shape(x))});
  const Slide across_channels{.taps = size, .padding = {(size - 1) / 2, size / 2}};
  const Var means = reshaped(window_means(squares, {{across_channels, Slide{}}}, true), x.shape());
  return x * pow(call.real("bias", 1) + call.real("alpha", 1e-4F) * means, -call.real("beta", 0.75F));
}

}  // namespace

#define TENON_POOL "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations kernel_shape pads strides"

Translations pool_ops() {
  return {
      {"MaxPool", max_pool, TENON_POOL " storage_order"},
      {"AveragePool", average_pool, TENON_POOL " count_include_pad"},
      {"LpPool", norm_pool, TENON_POOL " p"},
      {"GlobalMaxPool", [](const Call& call) { return amax(call[0], spatial_axes(call), keepdims); }},
      {"GlobalAveragePool", [](const Call& call) { return mean(call[0], spatial_axes(call), keepdims); }},
      {"GlobalLpPool", global_norm_pool, "p"},
      {"MaxUnpool", max_unpool, "kernel_shape pads strides"},
      {"LRN", local_response_norm, "alpha beta bias size"},
  };
}

}  // namespace tenon::onnx
