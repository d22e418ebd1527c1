#include "ops/spatial/resizing.hpp"

#include "ops/primitives/markers.hpp"
#include "ops/primitives/views.hpp"
#include "ops/spatial/slides.hpp"

namespace tenon {
namespace {

using enum nn::Interpolation;

// PyTorch's linear interpolation copies an axis whose extent stays the same, whatever the factor.
Spacing unless_extent_stays(const Spacing& spacing, const Dim& extent, const Dim& count) {
  if (spacing.elements * count == spacing.samples * extent) return spacing;
  const Dim changes = min_of(max_of(extent, count) - min_of(extent, count), 1);
  return {1 + changes * (spacing.elements - 1), 1 + changes * (spacing.samples - 1)};
}

// `interpolated`, where each element has a whole number of samples, all less than one element away from it. Those blend
// that element and its neighbours, which are slices, and so far quicker to read than gathered elements. Doubling a b c:
//
//     before    a  a  a  a  b  b    times    1/4   0   1/4   0   1/4   0
//     own       a  a  b  b  c  c    times    3/4  3/4  3/4  3/4  3/4  3/4
//     after     b  b  c  c  c  c    times     0   1/4   0   1/4   0   1/4
Var enlarged(const Var& x, int axis, const Dim& copies, const Var& coordinates, const Interpolant& interpolant) {
  const int radius = interpolant.radius();
  const Dim extent = x.dim(axis), count = extent * copies;
  const auto edge = [&](const Dim& position) { return repeat(narrowed(x, axis, position, 1), radius, axis); };
  const Var extended = concatenate({edge(0), x, edge(extent - 1)}, axis);
  const Var offsets = reshaped(coordinates, {extent, copies}) - positions_along({extent, 1}, 0);
  // The copies are a broadcast, except on the last axis, where that would make rows too short for vectors.
  const bool is_last = axis == x.rank() - 1;
  const Var repeated = is_last ? repeat(extended, copies, axis) : Var();
  Var total;
  for (int tap = 0; tap <= 2 * radius; ++tap) {
    const Var neighbours = is_last ? narrowed(repeated, axis, tap * copies, count)
                                   : expand_dims(narrowed(extended, axis, tap, extent), axis + 1);
    const Var weights = promoted_to(interpolant.weights(offsets + (radius - tap)), {x.dtype(), offsets.shape()});
    const Var scales = is_last ? reshaped(weights, {count}) : aligned_with(weights, x, axis);
    total = sum_of(total, where(gate(scales != 0), neighbours * scales, 0));
  }
  return reshaped(total, with_item(x.shape(), axis, count));
}

Var resized_axis(const Var& x, int axis, const Dim& count, Spacing spacing, const nn::ResizeOptions& options) {
  const Dim extent = x.dim(axis);
  const Dim copies = floor_quotient(count, extent);
  const bool is_whole = copies * extent == count && copies * spacing.elements == spacing.samples;
  if (options.mode == linear) spacing = unless_extent_stays(spacing, extent, count);
  if (options.align_corners) spacing = corner_to_corner(extent, count);
  if (count == extent && (options.align_corners || spacing.elements == spacing.samples)) return x;
  if (options.mode == nearest || options.mode == nearest_exact) {
    if (is_whole) return repeat(x, copies, axis);
    return picked_at(
        x, axis,
        floor(options.mode == nearest ? samples_from_first(count, spacing) : centred_samples(count, spacing) + 0.5));
  }
  // With antialiasing PyTorch follows Pillow: in the cubic, at the edges, and in always centring the samples.
  Interpolant interpolant{.drops_outside = options.antialias};
  if (options.mode == cubic) interpolant.cubic_slope = options.antialias ? -0.5 : -0.75;
  if (options.antialias) return interpolated(x, axis, centred_samples(count, spacing), interpolant, spacing);
  const Var coordinates = (options.align_corners ? samples_from_first : centred_samples)(count, spacing);
  return is_whole ? enlarged(x, axis, copies, coordinates, interpolant)
                  : interpolated(x, axis, coordinates, interpolant);
}

}  // namespace

void check_size(const Var& image, const Shape& size) {
  if (size.empty()) fail<ShapeError>("the size must have an extent for each spatial axis, but is empty");
  require_rank("image", image, size.size() + 2);
  for (const Dim& extent : size)
    if (is_negative(extent - 1)) fail<ShapeError>("the size must be at least 1 on each axis, but is {}", str(size));
  if (product_of(spatial_shape(image)) == 0) fail<ShapeError>("the image is empty");
}

Var resized(const Var& image, const Shape& size, const nn::ResizeOptions& options,
            const std::vector<Spacing>& spacings) {
  check_size(image, size);
  const bool blends = options.mode == linear || options.mode == cubic;
  if (!blends && (options.align_corners || options.antialias))
    fail<Error>("`align_corners` and `antialias` are only for linear and cubic interpolation");
  const Shape shape = joined(part_of(image.shape(), 0, 2), size);
  Var y = blends ? as_float(hardened(image)) : hardened(image);
  for (const int axis : resizing_order(y, shape)) {
    if (axis < 2) continue;
    const Dim& count = at(shape, axis);
    y = resized_axis(y, axis, count, spacings.empty() ? Spacing{y.dim(axis), count} : at(spacings, axis - 2), options);
  }
  return emit(Reshape{shape}, {y});
}

}  // namespace tenon
