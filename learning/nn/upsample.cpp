// Resizing by a factor.
#include <tenon/sequential.hpp>

#include <cmath>

#include "core/strides.hpp"
#include "ops/spatial/resizing.hpp"
#include "ops/spatial/slides.hpp"

namespace tenon::nn {
namespace {

// Of a factor, its inverse, and the terms of its ratio. Their products with an extent then stay exact in f64.
constexpr std::int64_t largest_term = std::int64_t{1} << 26;

// The simplest ratio that rounds to the factor, by continued fractions: 1.1 is 11 samples to 10 elements. A named
// extent can be scaled only by a ratio.
Spacing spacing_of(double factor) {
  double samples = 1, elements = 0, earlier_samples = 0, earlier_elements = 1;
  for (double rest = factor; elements == 0 || samples / elements != factor; rest = 1 / (rest - std::floor(rest))) {
    const double next_samples = std::floor(rest) * samples + earlier_samples;
    const double next_elements = std::floor(rest) * elements + earlier_elements;
    if (!(std::max(next_samples, next_elements) <= largest_term)) break;
    earlier_samples = std::exchange(samples, next_samples);
    earlier_elements = std::exchange(elements, next_elements);
  }
  return {static_cast<std::int64_t>(elements), static_cast<std::int64_t>(samples)};
}

// A number is multiplied as PyTorch does it, in floating point, where 100 * 0.29 falls short of 29.
Dim scaled(const Dim& extent, double factor) {
  const Spacing ratio = spacing_of(factor);
  if (!extent.known() || ratio.elements == 1) return floor_quotient(extent * ratio.samples, ratio.elements);
  const double product = static_cast<double>(extent_of(extent)) * factor;
  if (product > static_cast<double>(max_elements)) fail<ShapeError>("an extent of {} is too large", product);
  return static_cast<std::int64_t>(product);
}

template <class List>
List for_each_axis(const List& given, std::size_t axes, std::string_view what) {
  if (given.size() == 1) return List(axes, given[0]);
  if (given.size() != axes)
    fail<ShapeError>("the {} has {} numbers, but the image has {} spatial axes", what, given.size(), axes);
  return given;
}

Var upsampled(const Operand& image, const UpsampleOptions& options) {
  const Site site("Upsample", {{"image", image}});
  if (image->rank() < 3) fail<ShapeError>("the image must be [batch, channels, ...], but is {}", str(image->shape()));
  const Shape extents = spatial_shape(*image);
  const ResizeOptions resizing{.mode = options.mode, .align_corners = options.align_corners};
  if (!options.size.empty()) return resized(*image, for_each_axis(options.size, extents.size(), "size"), resizing);

  Shape size;
  std::vector<Spacing> spacings;
  for (const double factor : for_each_axis(options.scale_factor.factors, extents.size(), "scale factor")) {
    size.push_back(scaled(extents[size.size()], factor));
    if (!options.recompute_scale_factor) spacings.push_back(spacing_of(factor));
  }
  return resized(*image, size, resizing, spacings);
}

}  // namespace

Upsample::Upsample(const UpsampleOptions& options)
    : Layer([=](const Operand& image) { return upsampled(image, options); }) {
  if (options.size.empty() == options.scale_factor.factors.empty())
    fail<Error>("Upsample takes either a size or a scale factor");
  for (const double factor : options.scale_factor.factors)
    if (!(factor >= 1.0 / largest_term && factor <= largest_term))
      fail<Error>("a scale factor must be positive, between 2^-26 and 2^26, but is {}", factor);
}

}  // namespace tenon::nn
