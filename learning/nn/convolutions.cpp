// The layers of convolutions.
#include "learning/nn/parts.hpp"
#include "ops/composites/normalisation.hpp"
#include "ops/spatial/slides.hpp"

namespace tenon::nn {
namespace {

Var with_channel_bias(const Var& x, const std::optional<Var>& bias) { return bias ? x + along_channels(*bias, x) : x; }

// The first axis of a filter is whole, and the second is shared among the groups.
Var drawn_filter(const Store& store, std::int64_t whole, std::int64_t grouped, const Extents& kernel, int groups) {
  require_positive({{"number of channels", std::min(whole, grouped)},
                    {"kernel's size", std::ranges::min(kernel)},
                    {"number of groups", groups}});
  for (const std::int64_t channels : {whole, grouped})
    if (channels % groups != 0) fail<ShapeError>("{} channels do not divide into {} groups", channels, groups);
  const Shape shape = joined(Extents{whole, grouped / groups}, kernel);
  return drawn(store, "weight", shape, extent_of(product_of(part_of(shape, 1))));
}

template <class Options>
Options without_bias(const auto& given) {
  return {.stride = given.stride,
          .padding = given.padding,
          .dilation = given.dilation,
          .groups = given.groups,
          .padding_after = given.padding_after,
          .same = given.same,
          .padding_mode = given.padding_mode,
          .output_padding = given.output_padding};
}

}  // namespace

Conv1d::Conv1d(const Store& store, std::int64_t in, std::int64_t out, int kernel, Conv1dLayerOptions given,
               Location where)
    : options(without_bias<Conv1dOptions>(given)) {
  const Site site("Conv1d", where);
  weight = drawn_filter(store, out, in, per_axis(kernel), given.groups);
  if (given.bias) bias = drawn_bias(store, out, weight);
}

Var Conv1d::operator()(Operand x) const {
  const Site site("Conv1d", {{"input", x}, {"weight", weight}});
  return with_channel_bias(conv1d(x, weight, options), bias);
}

ConvTranspose1d::ConvTranspose1d(const Store& store, std::int64_t in, std::int64_t out, int kernel,
                                 Conv1dLayerOptions given, Location where)
    : options(without_bias<Conv1dOptions>(given)) {
  const Site site("ConvTranspose1d", where);
  weight = drawn_filter(store, in, out, per_axis(kernel), given.groups);
  if (given.bias) bias = drawn_bias(store, out, weight);
}

Var ConvTranspose1d::operator()(Operand x) const {
  const Site site("ConvTranspose1d", {{"input", x}, {"weight", weight}});
  return with_channel_bias(conv_transpose1d(x, weight, options), bias);
}

Conv2d::Conv2d(const Store& store, std::int64_t in, std::int64_t out, Pair kernel, ConvLayerOptions given,
               Location where)
    : options(without_bias<ConvOptions>(given)) {
  const Site site("Conv2d", where);
  weight = drawn_filter(store, out, in, per_axis(kernel), given.groups);
  if (given.bias) bias = drawn_bias(store, out, weight);
}

Var Conv2d::operator()(Operand x) const {
  const Site site("Conv2d", {{"input", x}, {"weight", weight}});
  return with_channel_bias(conv2d(x, weight, options), bias);
}

ConvTranspose2d::ConvTranspose2d(const Store& store, std::int64_t in, std::int64_t out, Pair kernel,
                                 ConvLayerOptions given, Location where)
    : options(without_bias<ConvOptions>(given)) {
  const Site site("ConvTranspose2d", where);
  weight = drawn_filter(store, in, out, per_axis(kernel), given.groups);
  if (given.bias) bias = drawn_bias(store, out, weight);
}

Var ConvTranspose2d::operator()(Operand x) const {
  const Site site("ConvTranspose2d", {{"input", x}, {"weight", weight}});
  return with_channel_bias(conv_transpose2d(x, weight, options), bias);
}

Conv3d::Conv3d(const Store& store, std::int64_t in, std::int64_t out, Triple kernel, Conv3dLayerOptions given,
               Location where)
    : options(without_bias<Conv3dOptions>(given)) {
  const Site site("Conv3d", where);
  weight = drawn_filter(store, out, in, per_axis(kernel), given.groups);
  if (given.bias) bias = drawn_bias(store, out, weight);
}

Var Conv3d::operator()(Operand x) const {
  const Site site("Conv3d", {{"input", x}, {"weight", weight}});
  return with_channel_bias(conv3d(x, weight, options), bias);
}

ConvTranspose3d::ConvTranspose3d(const Store& store, std::int64_t in, std::int64_t out, Triple kernel,
                                 Conv3dLayerOptions given, Location where)
    : options(without_bias<Conv3dOptions>(given)) {
  const Site site("ConvTranspose3d", where);
  weight = drawn_filter(store, in, out, per_axis(kernel), given.groups);
  if (given.bias) bias = drawn_bias(store, out, weight);
}

Var ConvTranspose3d::operator()(Operand x) const {
  const Site site("ConvTranspose3d", {{"input", x}, {"weight", weight}});
  return with_channel_bias(conv_transpose3d(x, weight, options), bias);
}

}  // namespace tenon::nn
