#include "ops/spatial/slides.hpp"

#include "ops/primitives/convolution.hpp"
#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

void require_size(std::string_view what, const Dim& size, int least) {
  constexpr std::int64_t limit = std::int64_t{1} << 31;
  if (is_negative(size - least)) fail<ShapeError>("the {} must be at least {}, but is {}", what, least, str(size));
  if (size.known() >= limit) fail<ShapeError>("the {} must be below 2^31, but is {}", what, str(size));
}

}  // namespace

Dim Slide::places(const Dim& extent) const {
  if (extent == 0) fail<ShapeError>("the image is empty");
  return Sliding{{stride}, {0}, {dilation}}.places(0, extent + padding.before + padding.after, taps);
}

bool Slide::is_symmetric(const Dim& extent) const {
  return padding.before.known() && (extent + 2 * padding.before - reach()) / stride + 1 == places(extent);
}

Var Slide::starts(const Dim& extent) const { return emit(Iota{places(extent)}) * stride - padding.before; }

Var Slide::positions(const Dim& extent) const { return positions_along({taps, 1}, 0) * dilation + starts(extent); }

Margin Slide::same_padding(const Dim& extent) const {
  if (taps == 1) return {};
  Dim total = (extent - 1) / stride * stride + reach() - extent;
  // Only a window that is shorter than its stride can stop short of the end. Without the clamp, the number of places
  // keeps a simple form.
  if (!is_nonnegative(reach() - stride)) total = max_of(total, 0);
  return {total / 2, total - total / 2};
}

Slide Slide::rounded_up() const {
  return {taps, stride, dilation, {padding.before, padding.after + min_of(stride - 1, reach() - 1 - padding.after)}};
}

void require_rank(std::string_view what, const Var& x, std::size_t rank) {
  if (x.shape().size() != rank) fail<ShapeError>("the {} must have rank {}, but has rank {}", what, rank, x.rank());
}

void check_slides(const Slides& slides, const Var& x) {
  if (slides.empty()) fail<ShapeError>("there must be a spatial axis, after the batch and the channels");
  require_rank("image", x, slides.size() + 2);
  for (const Slide& slide : slides) {
    require_size("window", slide.taps, 1);
    require_size("stride", slide.stride, 1);
    require_size("dilation", slide.dilation, 1);
  }
}

Slides SlideOptions::slides(const Shape& taps, const Var& image) const {
  Slides all;
  for (std::size_t axis = 0; axis < stride.size(); ++axis) {
    require_size("padding", std::min(padding[axis], padding_after[axis]), 0);
    all.push_back({taps[axis], stride[axis], dilation[axis], {padding[axis], padding_after[axis]}});
  }
  check_slides(all, image);
  if (!same) return all;
  for (std::size_t axis = 0; axis < all.size(); ++axis) {
    if (all[axis].padding != Margin{}) fail<ShapeError>("`same` chooses the padding, so none may be given");
    all[axis].padding = all[axis].same_padding(image.shape()[axis + 2]);
  }
  return all;
}

}  // namespace tenon
