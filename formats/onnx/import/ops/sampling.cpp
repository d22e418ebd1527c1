// Ops that read an image at points that data gives. They have derivatives in the points too.
#include <tenon/control.hpp>

#include "formats/onnx/import/importer.hpp"
#include "formats/onnx/import/ops/windows.hpp"
#include "formats/onnx/import/translations.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/spatial/convolutions.hpp"
#include "ops/spatial/resampling.hpp"
#include "ops/tracing.hpp"

namespace tenon::onnx {
namespace {

// The elements that each point reads along one axis, and what they weigh: [taps, points...].
struct Taps {
  Var positions, weights;
};

Var tap_numbers(int count, const Var& coordinates) {
  return positions_along(with_item(Shape(coordinates.shape().size() + 1, 1), 0, count), 0);
}

Taps nearest_taps(const Var& coordinates) {
  const Var nearest = expand_dims(round(coordinates), 0);
  return {as_dtype(nearest, i64), ones_like(nearest)};
}

// Right on an element, the slope is that towards the next one.
Taps linear_taps(const Var& coordinates) {
  const Var first = floor(coordinates), share = coordinates - first, tap = tap_numbers(2, coordinates);
  return {as_dtype(first, i64) + tap, where(tap == 0, 1 - share, share)};
}

Taps cubic_taps(const Var& coordinates) {
  const Var first = floor(coordinates), offset = tap_numbers(4, coordinates) - 1;
  return {as_dtype(first, i64) + offset, Interpolant{.cubic_slope = -0.75}.weights(coordinates - first - offset)};
}

// An image with its channels last, so that a point reads whole rows.
class Pixels {
 public:
  explicit Pixels(const Var& image)
      : extents_(spatial_shape(image)),
        rows_(reshaped(moved_axis(image, 1, image.rank() - 1), {image.dim(0) * product_of(extents_), image.dim(1)})) {}

  // The weighted pixels of each point: [taps, points..., channels], with every combination of the axes' taps.
  // `examples` gives each point's place in the batch. Pixels outside the image are zero.
  Var terms(const Var& examples, const std::vector<Taps>& axes) const {
    Var row = expand_dims(examples, 0), weight = ones_like(row), is_inside = ones(row.shape(), boolean);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const auto& [positions, weights] = axes[axis];
      const Dim& extent = extents_[axis];
      row = paired(expand_dims(row, 1) * extent + clip(positions, 0, extent - 1));
      weight = paired(expand_dims(weight, 1) * weights);
      is_inside = paired(expand_dims(is_inside, 1) & (positions >= 0) & (positions < extent));
    }
    // The check fails only for an empty image.
    const Var pixels = emit(Gather{}, {rows_, checked_positions(row, rows_.dim(0), false)});
    return where(expand_dims(is_inside, -1), pixels, 0) * expand_dims(weight, -1);
  }

 private:
  // The first two axes as one.
  static Var paired(const Var& x) { return reshaped(x, joined(Shape{x.dim(0) * x.dim(1)}, part_of(x.shape(), 2))); }

  Shape extents_;
  Var rows_;
};

// For points whose first axis is the batch.
Var own_examples(const Shape& points) { return positions_along(with_item(Shape(points.size(), 1), 0, points[0]), 0); }

// ---- Grids, in which the image runs from -1 to 1, and the last axis comes first ----

Var folded_into(const Call& call, const Var& positions, const Dim& extent) {
  const std::string padding = call.text("padding_mode", "zeros");
  if (padding == "zeros") return positions;
  if (padding == "border") return folded_positions(positions, extent, nn::PadMode::edge);
  if (call.flag("align_corners")) return folded_positions(positions, extent, nn::PadMode::reflect);
  // The mirror is the outer edge of the last pixel, so that one comes twice.
  const Var phase = mod(positions, 2 * extent);
  return minimum(phase, 2 * extent - 1 - phase);
}

Var grid_sample(const Call& call) {
  const Var& image = image_at(call, 0);
  const int axes = image.rank() - 2;
  const Var grid = agreeing(agreeing(as_float(call.of_rank(1, image.rank())), 0, image.dim(0)), -1, axes);
  if (grid.dim(0) != image.dim(0) || grid.dim(-1) != axes)
    refuse("its grid of {} does not fit its image of {}", str(grid.shape()), str(image.shape()));
  const std::string mode = call.text("mode", "linear");
  const auto taps_at = mode == "nearest" ? nearest_taps : mode.ends_with("linear") ? linear_taps : cubic_taps;

  std::vector<Taps> taps;
  for (int axis = 0; axis < axes; ++axis) {
    const Dim extent = image.dim(axis + 2);
    const Var from_start = grid[{ellipsis, axes - 1 - axis}] + 1;
    taps.push_back(taps_at(call.flag("align_corners") ? from_start / 2 * (extent - 1) : (from_start * extent - 1) / 2));
    taps.back().positions = folded_into(call, taps.back().positions, extent);
  }
  const Var terms = Pixels(image).terms(own_examples(part_of(grid.shape(), 0, taps.size() + 1)), taps);
  return moved_axis(as_dtype(sum(terms, 0), image.dtype()), axes + 1, 1);
}

Var affine_grid(const Call& call) {
  const Shape size = call.extents(1);
  if (size.size() < 3) refuse("its size {} has no spatial axis", str(size));
  const Shape image = part_of(size, 2), matrices{size[0], image.size(), image.size() + 1};
  const Var theta = agreeing(call[0], matrices);
  if (theta.shape() != matrices) refuse("its matrices must be {}, but are {}", str(matrices), str(theta.shape()));

  const auto axes = static_cast<int>(image.size());
  const auto column = [&](int which) { return expand_dims(theta[{ellipsis, which}], axis_range(1, axes + 1)); };
  Var grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Dim& count = at(image, axis);
    const Var from_middle = 2 * arange(count, f64) - (count - 1);
    const Var places = from_middle / (call.flag("align_corners") ? max_of(count - 1, 1) : count);
    grid += column(axes - 1 - axis) * aligned_with(as_dtype(places, theta.dtype()), grid, axis + 1);
  }
  return grid;
}

// ---- Deformable convolution ----

// Each tap of each window is read at an offset of its own. What is read then goes through a 1x1 convolution.
Var deformable_convolution(const Call& call) {
  const Var &image = image_at(call, 0), &filter = call.of_rank(1, image.rank());
  const Slides slides = slides_over(call, image, taps_of(call, filter));
  const Dim groups = call.count("group", 1), offset_groups = call.count("offset_group", 1);
  equate(image.dim(1), filter.dim(1) * groups);
  const Shape taps = spatial_shape(filter);
  Shape places;
  for (std::size_t axis = 0; axis < slides.size(); ++axis)
    places.push_back(slides[axis].places(image.shape()[axis + 2]));

  // Each group of channels with its own offsets counts as an example.
  const Dim examples = image.dim(0) * offset_groups, channels = floor_quotient(image.dim(1), offset_groups);
  const Shape points{examples, product_of(taps), product_of(places)};
  const auto per_point = [&](std::size_t input, std::size_t count) {
    const Shape expected = joined(Shape{image.dim(0), offset_groups * points[1] * count}, places);
    const Var given = agreeing(call[input], expected);
    if (given.shape() != expected)
      refuse("its input {} must be {}, but is {}", input, str(expected), str(given.shape()));
    return reshaped(given, {examples, points[1], count, points[2]});
  };
  const Var offsets = per_point(2, slides.size());
  std::vector<Taps> reads;
  for (int axis = 0; axis < std::ssize(slides); ++axis) {
    const Shape ones(slides.size(), 1);
    const Shape spread = joined(with_item(ones, axis, at(taps, axis)), with_item(ones, axis, at(places, axis)));
    const Var regular =
        expanded(reshaped(at(slides, axis).positions(image.dim(axis + 2)), spread), joined(taps, places));
    reads.push_back(linear_taps(reshaped(regular, part_of(points, 1)) + offsets[{Slice{}, Slice{}, axis}]));
  }
  const Pixels pixels(reshaped(image, joined(Shape{examples, channels}, spatial_shape(image))));
  Var columns = moved_axis(sum(pixels.terms(own_examples(points), reads), 0), 3, 1);
  if (call.has(4)) columns *= moved_axis(per_point(4, 1), 2, 1);

  const Vars operands = promoted({reshaped(columns, {image.dim(0), image.dim(1) * points[1], points[2]}),
                                  reshaped(filter, {filter.dim(0), filter.dim(1) * points[1], 1})},
                                 true);
  const Var result = convolved(operands[0], operands[1], {Slide{}}, groups);
  return with_bias(call, 3, reshaped(result, joined(part_of(result.shape(), 0, 2), places)));
}

// ---- Regions of interest ----

// How each box is cut into bins along one axis, and each bin into samples. Values are [boxes, rows, columns], with
// extents of 1 where they do not vary.
struct Bins {
  Dim extent;
  Var starts, length, samples;

  // Axis 0 is down the image, and 1 across it.
  Bins(const Call& call, int axis) : extent(call[0].dim(axis + 2)) {
    const bool is_centred = call.text("coordinate_transformation_mode",
                                      call.opset < 16 ? "output_half_pixel" : "half_pixel") == "half_pixel";
    const Var boxes = as_float(call[1]) * call.real("spatial_scale", 1) - (is_centred ? 0.5 : 0);
    const Var low = boxes[{Slice{}, 1 - axis, newaxis, newaxis}], high = boxes[{Slice{}, 3 - axis, newaxis, newaxis}];
    const std::int64_t count = call.count(axis == 0 ? "output_height" : "output_width", 1);
    const std::int64_t ratio = call.integer("sampling_ratio", 0);
    length = (is_centred ? high - low : maximum(high - low, 1)) / count;
    starts = low + positions_along(with_item(Shape(3, 1), axis + 1, count), axis + 1) * length;
    samples = ratio > 0 ? full(ratio, {i64, length.shape()}) : as_dtype(maximum(as_dtype(ceil(length), i32), 0), i64);
  }

  Var most_samples() const { return amax(concatenate({reshaped(samples, {samples.dim(0)}), ones({1}, i64)})); }

  // A sample that is up to a pixel outside the image reads its edge, and one further out reads zero.
  Taps taps_of_sample(const Var& sample) const {
    const Var place = starts + (sample + 0.5) * length / maximum(samples, 1);
    const Taps taps = linear_taps(clip(place, 0, extent - 1));
    return {where((place >= -1) & (place <= extent), minimum(taps.positions, extent - 1), -1), taps.weights};
  }
};

// How many samples a bin has depends on its box. So a loop takes one from every bin at each step.
Var pooled_regions(const Call& call) {
  const Var image = as_float(call.of_rank(0, 4));
  equate(call.of_rank(1, 2).dim(1), 4);
  if (call[1].dim(1) != 4) refuse("its boxes must have 4 coordinates, but are {}", str(call[1].shape()));
  const Bins down(call, 0), across(call, 1);
  const Var of_boxes = agreeing(call.of_rank(2, 1), 0, call[1].dim(0));
  const Var examples = expand_dims(checked_positions(of_boxes, image.dim(0), false), {1, 2});
  const Pixels pixels(image);
  const bool averages = call.text("mode", "avg") == "avg";
  const Var per_row = across.most_samples(), steps = down.most_samples() * per_row;

  const auto take_sample = [&](const Vars& carry) {
    const Var &step = carry[0], &pooled = carry[1], row = floor_divide(step, per_row), column = mod(step, per_row);
    const Var terms = pixels.terms(examples, {down.taps_of_sample(row), across.taps_of_sample(column)});
    // ONNX takes the greatest of a sample's four terms, and not their sum.
    const Var next =
        averages ? pooled + sum(terms, 0) : where(step == 0, amax(terms, 0), maximum(pooled, amax(terms, 0)));
    const Var exists = expand_dims((row < down.samples) & (column < across.samples), -1);
    return Vars{step + 1, where(exists, as_dtype(next, pooled.dtype()), pooled)};
  };
  const Var blank = zeros_of({image.dtype(), {call[1].dim(0), down.starts.dim(1), across.starts.dim(2), image.dim(1)}});
  const Dim ratio = call.integer("sampling_ratio", 0);
  const std::int64_t bound = extent_of(ratio) > 0 ? extent_of(ratio * ratio) : call.importer.options.max_loop_steps;
  Var pooled = while_loop([&](const Vars& carry) { return carry[0] < steps; }, at_this_site(take_sample),
                          {zeros({}, i64), blank}, bound, {.must_finish = true})[1];
  if (averages) pooled /= expand_dims(maximum(down.samples * across.samples, 1), -1);
  return moved_axis(pooled, 3, 1);
}

}  // namespace

Translations sampling_ops() {
  return {
      {"GridSample", grid_sample,
       "align_corners mode=nearest|linear|cubic|bilinear|bicubic padding_mode=zeros|border|reflection"},
      {"AffineGrid", affine_grid, "align_corners"},
      {"DeformConv", deformable_convolution, "dilations group kernel_shape offset_group pads strides"},
      {"RoiAlign", pooled_regions,
       "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height output_width "
       "sampling_ratio spatial_scale"},
  };
}

}  // namespace tenon::onnx
