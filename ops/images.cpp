// The public convolutions, pools and resizing. These read the options, and `spatial/` does the work.
#include <tenon/nn.hpp>

#include "ops/spatial/convolutions.hpp"
#include "ops/spatial/pools.hpp"
#include "ops/spatial/resizing.hpp"

namespace tenon {
namespace {

// The options of a convolution, whatever its number of axes.
struct AnyConvOptions {
  SlideOptions sliding;
  Extents output_padding;
  int groups;
  nn::PadMode padding_mode;

  Slides slides(const Var& image, const Var& filter) const {
    require_rank("image", image, sliding.stride.size() + 2);
    require_rank("filter", filter, sliding.stride.size() + 2);
    return sliding.slides(spatial_shape(filter), image);
  }
};

AnyConvOptions any_axes(const auto& options) {
  return {slide_options(options), per_axis(options.output_padding), options.groups, options.padding_mode};
}

Var convolution(const char* name, const Operand& image, const Operand& filter, const AnyConvOptions& options) {
  const Site site(name, {{"image", image}, {"filter", filter}});
  Slides slides = options.slides(*image, *filter);
  if (options.output_padding != Extents(slides.size(), 0))
    fail<ShapeError>("only a transposed convolution has an output padding");
  Vars operands = promoted({*image, *filter}, true);
  if (options.padding_mode != nn::PadMode::zeros) {
    Margins margins;
    for (Slide& slide : slides) margins.push_back(std::exchange(slide.padding, {}));
    operands[0] = padded(operands[0], margins, options.padding_mode);
  }
  return convolved(operands[0], operands[1], slides, options.groups);
}

Var transposed_convolution(const char* name, const Operand& image, const Operand& filter,
                           const AnyConvOptions& options) {
  const Site site(name, {{"image", image}, {"filter", filter}});
  Slides slides = options.slides(*image, *filter);
  if (options.padding_mode != nn::PadMode::zeros) fail<ShapeError>("a transposed convolution pads only with zeros");
  for (std::size_t axis = 0; axis < slides.size(); ++axis) {
    Slide& slide = slides[axis];
    const std::int64_t extra = options.output_padding[axis];
    if (extra < 0 || extra >= std::max(slide.stride, slide.dilation))
      fail<ShapeError>("the output padding must be at least 0 and below the stride or the dilation, but is {}", extra);
    if (options.sliding.same) {
      const Dim extent = image->shape()[axis + 2] * slide.stride;
      const Dim before = slide.same_padding(extent).before;
      slide.padding = {before, slide.reach() - slide.stride - before};
    }
    slide.padding.after = slide.padding.after - extra;
  }
  const Vars operands = promoted({*filter, *image}, true);
  return transpose_convolved(operands[1], operands[0], slides, options.groups);
}

Pooling pooling(const Var& image, const Extents& window, SlideOptions options, bool ceil_mode) {
  for (std::size_t axis = 0; axis < window.size(); ++axis)
    if (options.stride[axis] == 0) options.stride[axis] = window[axis];
  return {options.slides(window, image), ceil_mode && !options.same};
}

nn::Maxima max_pool(const char* name, const Operand& x, const auto& window, const auto& options) {
  const Site site(name, {{"image", x}});
  return window_maxima(hardened(*x), pooling(*x, per_axis(window), slide_options(options), options.ceil_mode));
}

Var avg_pool(const char* name, const Operand& x, const auto& window, const auto& options) {
  const Site site(name, {{"image", x}});
  return window_means(as_float(hardened(*x)), pooling(*x, per_axis(window), slide_options(options), options.ceil_mode),
                      options.count_include_pad);
}

}  // namespace

Var conv1d(Operand ncw, Operand oiw, Conv1dOptions options) {
  return convolution("conv1d", ncw, oiw, any_axes(options));
}
Var conv2d(Operand nchw, Operand oihw, ConvOptions options) {
  return convolution("conv2d", nchw, oihw, any_axes(options));
}
Var conv3d(Operand ncdhw, Operand oidhw, Conv3dOptions options) {
  return convolution("conv3d", ncdhw, oidhw, any_axes(options));
}

Var conv_transpose1d(Operand ncw, Operand iow, Conv1dOptions options) {
  return transposed_convolution("conv_transpose1d", ncw, iow, any_axes(options));
}
Var conv_transpose2d(Operand nchw, Operand iohw, ConvOptions options) {
  return transposed_convolution("conv_transpose2d", nchw, iohw, any_axes(options));
}
Var conv_transpose3d(Operand ncdhw, Operand iodhw, Conv3dOptions options) {
  return transposed_convolution("conv_transpose3d", ncdhw, iodhw, any_axes(options));
}

Var max_pool1d(Operand ncw, int window, Pool1dOptions options) {
  return max_pool("max_pool1d", ncw, window, options).values;
}
Var max_pool2d(Operand nchw, Pair window, PoolOptions options) {
  return max_pool("max_pool2d", nchw, window, options).values;
}
Var max_pool3d(Operand ncdhw, nn::Triple window, Pool3dOptions options) {
  return max_pool("max_pool3d", ncdhw, window, options).values;
}

nn::Maxima max_pool1d_with_indices(Operand ncw, int window, Pool1dOptions options) {
  return max_pool("max_pool1d_with_indices", ncw, window, options);
}
nn::Maxima max_pool2d_with_indices(Operand nchw, Pair window, PoolOptions options) {
  return max_pool("max_pool2d_with_indices", nchw, window, options);
}
nn::Maxima max_pool3d_with_indices(Operand ncdhw, nn::Triple window, Pool3dOptions options) {
  return max_pool("max_pool3d_with_indices", ncdhw, window, options);
}

Var avg_pool1d(Operand ncw, int window, Pool1dOptions options) { return avg_pool("avg_pool1d", ncw, window, options); }
Var avg_pool2d(Operand nchw, Pair window, PoolOptions options) { return avg_pool("avg_pool2d", nchw, window, options); }
Var avg_pool3d(Operand ncdhw, nn::Triple window, Pool3dOptions options) {
  return avg_pool("avg_pool3d", ncdhw, window, options);
}

Var nn::adaptive_avg_pool(Operand image, Shape size) {
  const Site site("adaptive_avg_pool", {{"image", image}});
  check_size(*image, size);
  return adaptive_means(as_float(hardened(*image)), size);
}

Var nn::adaptive_max_pool(Operand image, Shape size) {
  const Site site("adaptive_max_pool", {{"image", image}});
  check_size(*image, size);
  return adaptive_maxima(hardened(*image), size);
}

Var nn::resize(Operand image, Shape size, ResizeOptions options) {
  const Site site("resize", {{"image", image}});
  return resized(*image, size, options);
}

}  // namespace tenon
