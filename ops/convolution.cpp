// The public convolutions and pools.
#include "ops/primitives/convolution.hpp"

#include <tenon/nn.hpp>

#include "ops/primitives/indexing.hpp"

namespace tenon {
namespace {

Extents checked(std::string_view what, Pair pair, int least) {
  if (pair.height < least || pair.width < least)
    fail<ShapeError>("the {} must be at least {}, but is {}", what, least, std::min(pair.height, pair.width));
  return {pair.height, pair.width};
}

void require_rank(std::string_view what, const Var& x, int rank) {
  if (x.rank() != rank) fail<ShapeError>("the {} must have rank {}, but has rank {}", what, rank, x.rank());
}

Convolve convolution(const Var& image, const Var& filter, const ConvOptions& options) {
  require_rank("image", image, 4);
  require_rank("filter", filter, 4);
  const Sliding sliding{checked("stride", options.stride, 1), checked("padding", options.padding, 0),
                        checked("dilation", options.dilation, 1)};
  return {ConvResult::response, sliding, checked("number of groups", options.groups, 1)[0], {}};
}

WindowArgmax pooling(const Var& image, Pair window, const PoolOptions& options) {
  require_rank("image", image, 4);
  const Extents taps = checked("window", window, 1);
  Sliding sliding{checked("stride", options.stride, 0), checked("padding", options.padding, 0), {1, 1}};
  for (const std::size_t axis : {0U, 1U}) {
    if (sliding.stride[axis] == 0) sliding.stride[axis] = taps[axis];
    if (2 * sliding.padding[axis] > taps[axis])
      fail<ShapeError>("a padding of {} is over half a window of {}", sliding.padding[axis], taps[axis]);
  }
  return {taps, sliding};
}

}  // namespace

Var conv2d(Operand nchw, Operand oihw, ConvOptions options) {
  const Site site("conv2d", {{"image", nchw}, {"filter", oihw}});
  Convolve forward = convolution(*nchw, *oihw, options);
  return emit(std::move(forward), promoted({*nchw, *oihw}, true));
}

Var conv_transpose2d(Operand nchw, Operand iohw, ConvOptions options) {
  const Site site("conv_transpose2d", {{"image", nchw}, {"filter", iohw}});
  Convolve back = convolution(*nchw, *iohw, options);
  back.result = ConvResult::image;
  for (const int axis : {0, 1})
    back.plane.push_back((nchw->dim(axis + 2) - 1) * at(back.sliding.stride, axis) -
                         2 * at(back.sliding.padding, axis) +
                         (iohw->dim(axis + 2) - 1) * at(back.sliding.dilation, axis) + 1);
  return emit(back, promoted({*iohw, *nchw}, true));
}

Var conv1d(Operand ncw, Operand oiw, Conv1dOptions options) {
  const Site site("conv1d", {{"image", ncw}, {"filter", oiw}});
  require_rank("image", *ncw, 3);
  require_rank("filter", *oiw, 3);
  const ConvOptions planar{.stride = {1, options.stride},
                           .padding = {0, options.padding},
                           .dilation = {1, options.dilation},
                           .groups = options.groups};
  const Var image = expand_dims(ncw, 2);
  return squeeze(conv2d(image, expand_dims(oiw, 2), planar), 2);
}

Var max_pool2d(Operand nchw, Pair window, PoolOptions options) {
  const Site site("max_pool2d", {{"image", nchw}});
  const Var image = hardened(*nchw);
  // Integers are compared as f64, which cannot hold every i64.
  if (image.dtype() == i64) fail<TypeError>("it does not exist for i64; cast the image to i32 or f64");
  const WindowArgmax search = pooling(image, window, options);
  const Var chosen = emit(search, {is_float(image.dtype()) ? image : as_dtype(image, f64)});
  const auto as_rows = [](const Var& x) { return reshaped(x, {x.dim(0) * x.dim(1), x.dim(2) * x.dim(3)}); };
  const Var rows = as_rows(image);
  return reshaped(gathered_along(rows, as_rows(chosen), 1), chosen.shape());
}

Var avg_pool2d(Operand nchw, Pair window, PoolOptions options) {
  const Site site("avg_pool2d", {{"image", nchw}});
  const Var image = as_float(hardened(*nchw));
  const auto [taps, sliding] = pooling(image, window, options);
  const Var planes = reshaped(image, {image.dim(0) * image.dim(1), 1, image.dim(2), image.dim(3)});
  const Var totals = emit(Convolve{ConvResult::response, sliding, 1, {}},
                          {planes, full(1.0, {image.dtype(), {1, 1, taps[0], taps[1]}})});
  return reshaped(totals, {image.dim(0), image.dim(1), totals.dim(2), totals.dim(3)}) / (taps[0] * taps[1]);
}

}  // namespace tenon
