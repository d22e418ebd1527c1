// The primitive has two spatial axes and the same padding at both ends. Other padding is written out first. One axis
// becomes a plane of height 1. A third axis is unfolded: its places join the batch, and its taps the channels.
//
//     image [n, c, D, H, W]   ->   [n * places, c * taps, H, W]      filter [o, c, taps, h, w] -> [o, c * taps, h, w]
//
// So a volume is one call of the tuned kernel, on a copy that is taps / stride times the size of the image.
#include "ops/spatial/convolutions.hpp"

#include "ops/primitives/convolution.hpp"
#include "ops/primitives/indexing.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

void check_operands(const Var& image, const Var& filter, const Slides& slides, const Dim& groups) {
  check_slides(slides, image);
  require_rank("filter", filter, slides.size() + 2);
  if (is_negative(groups - 1)) fail<ShapeError>("the number of groups must be at least 1, but is {}", str(groups));
}

// Before unfolding changes the numbers that an error would give.
void require_channels(const Var& image, const Dim& taken) {
  if (image.dim(1) != taken)
    fail<ShapeError>("the image has {} channels but the filter takes {}", str(image.dim(1)), str(taken));
}

// Axes `axis` and `axis + 1` as one.
Var merged(const Var& x, int axis) {
  Shape shape = with_item(x.shape(), axis + 1, x.dim(axis) * x.dim(axis + 1));
  shape.erase(shape.begin() + axis);
  return reshaped(x, shape);
}

bool is_pointwise(const Slide& slide) { return slide.taps == 1 && slide.stride == 1 && slide.padding == Margin{}; }

// The part of the padding that both ends have.
std::int64_t common_width(const Margin& padding) {
  return std::max<std::int64_t>(std::min(padding.before.known().value_or(0), padding.after.known().value_or(0)), 0);
}

Sliding sliding_of(const Slides& plane, const Extents& padding) {
  return {{plane[0].stride, plane[1].stride}, padding, {plane[0].dilation, plane[1].dilation}};
}

// For each element of [batch, places, channels, taps], its position on the first three axes of a padded volume.
Vars unfolding_positions(const Shape& volume, Slide slide) {
  slide.padding = {};
  const Var depths = matrix_transpose(slide.positions(volume[2]));
  const Shape unfolded{volume[0], depths.dim(0), volume[1], slide.taps};
  return {positions_along(unfolded, 0), positions_along(unfolded, 2), expanded(expand_dims(depths, 1), unfolded)};
}

// The margins that change only the first spatial axis.
Margins on_first_axis(const Margin& margin, const Slides& slides) {
  return with_item(Margins(slides.size()), 0, margin);
}

Var convolved_plane(const Var& image, const Var& filter, const Slides& slides, const Dim& groups) {
  Extents implicit;
  Margins written;
  for (const int axis : {0, 1}) {
    const Margin& padding = at(slides, axis).padding;
    const bool suffices = at(slides, axis).is_symmetric(image.dim(axis + 2)) && extent_of(padding.before) >= 0;
    implicit.push_back(suffices ? extent_of(padding.before) : common_width(padding));
    written.push_back(suffices ? Margin{} : Margin{padding.before - implicit.back(), padding.after - implicit.back()});
  }
  return emit(Convolve{ConvResult::response, sliding_of(slides, implicit), groups, {}},
              {padded(image, written), filter});
}

Var transpose_convolved_plane(const Var& image, const Var& filter, const Slides& slides, const Dim& groups) {
  Extents implicit;
  Margins written;
  Shape plane;
  for (const int axis : {0, 1}) {
    const Slide& slide = at(slides, axis);
    const auto& [before, after] = slide.padding;
    // The primitive's result may run on by less than a stride, since that gives the window no further place.
    const Dim overhang = before - after;
    const bool suffices = before.known() >= 0 && overhang.known() >= 0 && extent_of(overhang) < slide.stride;
    implicit.push_back(suffices ? extent_of(before) : common_width(slide.padding));
    written.push_back(suffices ? Margin{} : Margin{implicit.back() - before, implicit.back() - after});
    plane.push_back(transposed_extent(slide, image.dim(axis + 2)) - written.back().before - written.back().after);
  }
  return padded(emit(Convolve{ConvResult::image, sliding_of(slides, implicit), groups, plane}, {filter, image}),
                written);
}

}  // namespace

Var convolved(const Var& image, const Var& filter, const Slides& slides, const Dim& groups) {
  check_operands(image, filter, slides, groups);
  if (slides.size() == 2) return convolved_plane(image, filter, slides, groups);
  if (slides.size() == 1) {
    const Var row = expand_dims(image, 2);
    return squeeze(convolved_plane(row, expand_dims(filter, 2), {Slide{}, slides[0]}, groups), 2);
  }
  if (is_pointwise(slides.back()) && is_pointwise(slides[slides.size() - 2])) {
    const int axis = image.rank() - 2;
    const Var y = convolved(merged(image, axis), merged(filter, axis), part_of(slides, 0, slides.size() - 1), groups);
    return reshaped(y, joined(part_of(y.shape(), 0, slides.size()), {image.dim(-2), image.dim(-1)}));
  }
  require_channels(image, filter.dim(1) * groups);
  const Var volume = padded(image, on_first_axis(slides[0].padding, slides));
  const Var unfolded = emit(Gather{}, joined(Vars{volume}, unfolding_positions(volume.shape(), slides[0])));
  const Var y = convolved(merged(merged(unfolded, 2), 0), merged(filter, 1), part_of(slides, 1), groups);
  return moved_axis(reshaped(y, joined(part_of(unfolded.shape(), 0, 2), part_of(y.shape(), 1))), 1, 2);
}

Var transpose_convolved(const Var& image, const Var& filter, const Slides& slides, const Dim& groups) {
  check_operands(image, filter, slides, groups);
  if (slides.size() == 2) return transpose_convolved_plane(image, filter, slides, groups);
  if (slides.size() == 1) {
    const Var row = expand_dims(image, 2);
    return squeeze(transpose_convolved_plane(row, expand_dims(filter, 2), {Slide{}, slides[0]}, groups), 2);
  }
  const Slide& slide = slides[0];
  if (image.dim(2) == 0) fail<ShapeError>("the image is empty");
  const Var y = transpose_convolved(merged(moved_axis(image, 2, 1), 0), merged(filter, 1), part_of(slides, 1), groups);
  const Dim depth = (image.dim(2) - 1) * slide.stride + slide.reach();
  const Shape volume = joined(Shape{image.dim(0), filter.dim(1) * groups, depth}, spatial_shape(y));
  const Vars positions = unfolding_positions(volume, slide);
  const Var unfolded = reshaped(y, joined(positions[0].shape(), spatial_shape(y)));
  const Var folded = emit(Scatter{true}, joined(Vars{zeros_of({y.dtype(), volume}), unfolded}, positions));
  return padded(folded, on_first_axis({0 - slide.padding.before, 0 - slide.padding.after}, slides));
}

}  // namespace tenon
