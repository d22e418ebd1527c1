// Convolutions, and Col2Im, which is the second half of a transposed one.
#include "formats/onnx/import/ops/windows.hpp"

#include "formats/onnx/import/translations.hpp"
#include "ops/composites/normalisation.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"
#include "ops/spatial/convolutions.hpp"

namespace tenon::onnx {
namespace {

// An attribute of `count` numbers, which are all `least` by default.
Extents sizes_of(const Call& call, std::string_view name, std::size_t count, std::int64_t least) {
  const Extents sizes = call.integers(name, Extents(count, least));
  if (sizes.size() != count) refuse("its attribute \"{}\" has {} numbers, and not {}", name, sizes.size(), count);
  for (const std::int64_t size : sizes)
    if (size < least || !std::in_range<int>(size)) refuse("its attribute \"{}\" cannot hold {}", name, size);
  return sizes;
}

std::string auto_pad_of(const Call& call) { return call.text("auto_pad", "NOTSET"); }

Var correlated(const Call& call, const Var& image, const Var& filter) {
  const std::int64_t groups = call.count("group", 1);
  require_rank("filter", filter, image.shape().size());
  const Vars operands = promoted({agreeing(image, 1, filter.dim(1) * groups), filter}, true);
  return convolved(operands[0], operands[1], slides_over(call, image, taps_of(call, filter)), groups);
}

Var convolution(const Call& call) { return with_bias(call, 2, correlated(call, image_at(call, 0), call[1])); }

Var transposed_convolution(const Call& call) {
  const Var &image = image_at(call, 0), &filter = call.of_rank(1, image.rank());
  Slides slides = stated_slides(call, taps_of(call, filter));
  const Extents output_padding = sizes_of(call, "output_padding", slides.size(), 0);
  const std::string auto_pad = auto_pad_of(call);
  Shape wanted = call.integers("output_shape", Extents());
  if (wanted.size() == image.shape().size()) wanted = part_of(wanted, 2);
  if (!wanted.empty() && wanted.size() != slides.size()) refuse("its output_shape {} has the wrong rank", str(wanted));

  for (std::size_t axis = 0; axis < slides.size(); ++axis) {
    Slide& slide = slides[axis];
    if (!wanted.empty() || auto_pad.starts_with("SAME")) {
      const Dim& extent = image.shape()[axis + 2];
      slide.padding = {};
      const Dim surplus = transposed_extent(slide, extent) + output_padding[axis] -
                          (wanted.empty() ? extent * slide.stride : wanted[axis]);
      // A result that is too short grows only at its end.
      const Dim before = (max_of(surplus, 0) + (auto_pad == "SAME_UPPER" ? 0 : 1)) / 2;
      slide.padding = {before, surplus - before};
    }
    slide.padding.after = slide.padding.after - output_padding[axis];
  }
  const Vars operands = promoted({agreeing(image, 1, filter.dim(0)), filter}, true);
  return with_bias(call, 2, transpose_convolved(operands[0], operands[1], slides, call.count("group", 1)));
}

// A scalar, or a vector with a number for each position on this axis of x.
Var per_tensor_or_axis(const Call& call, std::size_t input, const Var& x, int axis) {
  if (!call.has(input)) return scalar(0.0, f64);
  return aligned_with(as_dtype(call[input].rank() == 0 ? call[input] : call.of_rank(input, 1), f64), x, axis);
}

// Sums of products of bytes are exact in f64.
Var integer_sums(const Call& call, std::size_t filter_input, std::size_t image_zero, std::size_t filter_zero) {
  const Var &image = image_at(call, 0), &filter = call.of_rank(filter_input, image.rank());
  const Var sums = correlated(call, image - per_tensor_or_axis(call, image_zero, image, 1),
                              filter - per_tensor_or_axis(call, filter_zero, filter, 0));
  return round(sums);
}

Var quantised_convolution(const Call& call) {
  const Var sums = with_bias(call, 8, integer_sums(call, 3, 2, 5));
  const auto number = [&](std::size_t input) { return per_tensor_or_axis(call, input, sums, 1); };
  return as_dtype(round(sums * (number(1) * number(4) / number(6))) + number(7), call[7].dtype());
}

// A depthwise convolution of a stream, whose state is the end of what came before.
Values causal_convolution(const Call& call) {
  const Var &chunk = call.of_rank(0, 3), &filter = call.of_rank(1, 3);
  const Slide slide{filter.dim(2), 1, call.count("dilation", 1)};
  const Dim remembered = slide.reach() - 1;
  equate(chunk.dim(1), filter.dim(0));
  const Var stream = call.has(3) ? concatenated({agreeing(call.of_rank(3, 3), 2, remembered), chunk}, 2)
                                 : padded(chunk, {{remembered, 0}});
  if (stream.dim(2) != remembered + chunk.dim(2)) refuse("its past state must have {} steps", str(remembered));
  // A chunk may be empty, and a convolution's result may not.
  const Dim spare = is_nonnegative(chunk.dim(2) - 1) ? 0 : 1;
  const Vars operands = promoted({padded(stream, {{0, spare}}), filter}, true);
  const Var sums = padded(convolved(operands[0], operands[1], {slide}, filter.dim(0)), {{0, 0 - spare}});
  const Var result = with_bias(call, 2, sums);
  return {call.text("activation", "none") == "none" ? result : silu(result),
          narrowed(stream, 2, chunk.dim(2), remembered)};
}

// Adds each column of [batch, channels * taps, places] to the window that it stands for.
Var columns_to_image(const Call& call) {
  const Var& columns = call.of_rank(0, 3);
  const Shape image = call.extents(1), taps = call.extents(2);
  if (image.size() != taps.size()) refuse("its image {} and its block {} differ in rank", str(image), str(taps));
  const Slides slides = stated_slides(call, taps);

  // The position in the padded image of each tap at each place: [taps, places].
  Var positions = zeros({1, 1}, i64);
  Shape with_padding;
  Margins cropping;
  for (std::size_t axis = 0; axis < slides.size(); ++axis) {
    const auto& [before, after] = slides[axis].padding;
    with_padding.push_back(image[axis] + before + after);
    cropping.push_back({0 - before, 0 - after});
    const Var own = slides[axis].positions(image[axis]) + before;
    const Var both = expand_dims(positions, {1, 3}) * with_padding.back() + expand_dims(own, {0, 2});
    positions = reshaped(both, {both.dim(0) * both.dim(1), both.dim(2) * both.dim(3)});
  }
  const Shape planes{columns.dim(0), floor_quotient(columns.dim(1), positions.dim(0))};
  const Var fitted = agreeing(columns, 2, positions.dim(1));
  const Var rows = moved_axis(reshaped(fitted, joined(Shape{product_of(planes)}, positions.shape())), 0, 2);
  const Var blank = zeros_of({columns.dtype(), {product_of(with_padding), product_of(planes)}});
  const Var totals = matrix_transpose(emit(Scatter{true}, {blank, rows, positions}));
  return padded(reshaped(totals, joined(planes, with_padding)), cropping);
}

}  // namespace

const Var& image_at(const Call& call, std::size_t input) {
  if (call[input].rank() < 3) refuse("its input {} has no spatial axis", str(type_of(call[input])));
  return call[input];
}

Slides stated_slides(const Call& call, const Shape& taps) {
  const std::size_t count = taps.size();
  const Extents strides = sizes_of(call, "strides", count, 1), dilations = sizes_of(call, "dilations", count, 1);
  const Extents pads = auto_pad_of(call) == "NOTSET" ? sizes_of(call, "pads", 2 * count, 0) : Extents(2 * count, 0);
  Slides slides;
  for (std::size_t axis = 0; axis < count; ++axis) {
    if (is_negative(taps[axis] - 1)) refuse("its window cannot be {}", str(taps));
    slides.push_back({taps[axis], strides[axis], dilations[axis], {pads[axis], pads[count + axis]}});
  }
  return slides;
}

Slides slides_over(const Call& call, const Var& image, const Shape& taps) {
  Slides slides = stated_slides(call, taps);
  check_slides(slides, image);
  const std::string auto_pad = auto_pad_of(call);
  for (std::size_t axis = 0; axis < slides.size() && auto_pad.starts_with("SAME"); ++axis) {
    const auto [less, more] = slides[axis].same_padding(image.shape()[axis + 2]);
    slides[axis].padding = auto_pad == "SAME_UPPER" ? Margin{less, more} : Margin{more, less};
  }
  return slides;
}

Shape taps_of(const Call& call, const Var& filter) {
  if (!call.has("kernel_shape")) return spatial_shape(filter);
  Shape stated = call.integers("kernel_shape");
  if (spatial_shape(agreeing(filter, joined(part_of(filter.shape(), 0, 2), stated))) != stated)
    refuse("its kernel_shape is {}, but its filter is {}", str(stated), str(filter.shape()));
  return stated;
}

Var with_bias(const Call& call, std::size_t input, const Var& image) {
  if (!call.has(input)) return image;
  return image + along_channels(agreeing(call.of_rank(input, 1), 0, image.dim(1)), image);
}

#define TENON_CONVOLUTION "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides"

Translations window_ops() {
  return {
      {"Conv", convolution, TENON_CONVOLUTION},
      {"ConvTranspose", transposed_convolution, TENON_CONVOLUTION " output_padding output_shape"},
      {"ConvInteger", [](const Call& call) { return as_dtype(integer_sums(call, 1, 2, 3), i32); }, TENON_CONVOLUTION},
      {"QLinearConv", quantised_convolution, TENON_CONVOLUTION},
      {"CausalConvWithState", causal_convolution, "activation=none|silu|swish dilation"},
      {"Col2Im", columns_to_image, "dilations pads strides"},
  };
}

}  // namespace tenon::onnx
