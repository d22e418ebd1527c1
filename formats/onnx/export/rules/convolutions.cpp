// The three forms of convolution. Readers have Conv and ConvTranspose only in f32 and for a fixed number of groups.
// Any other convolution gathers its windows, and is then a matrix product.
#include "formats/onnx/export/rules/rules.hpp"

namespace tenon::onnx::exporting {
namespace {

bool readers_have(const Var& convolution) {
  const VarSpan x = operands_of(convolution);
  return convolution.dtype() == f32 && made_by<Convolve>(convolution)->groups.known() &&
         product_of(joined(x[0].shape(), x[1].shape())) != 0;
}

Attributes attributes_of(const Sliding& sliding, const Dim& groups, const Shape& taps) {
  Attributes attributes{{"strides", sliding.stride},
                        {"pads", joined(sliding.padding, sliding.padding)},
                        {"dilations", sliding.dilation},
                        {"group", extent_of(groups)}};
  if (is_known(taps)) attributes["kernel_shape"] = extents_of(taps);
  return attributes;
}

Var without_height(const Var& x) { return reshaped(x, {x.dim(0), x.dim(1), x.dim(3)}); }

// The first rows and columns of each plane.
Var cropped(const Var& x, const Shape& plane) {
  Region region = Region::whole(x.shape());
  region.lengths = joined(part_of(x.shape(), 0, 2), plane);
  return emit(Window{region}, {x});
}

// `operands` are the response, the filter and any bias. An image may have rows that no window reached. If their
// number has a name in it, as many as there can be are made, and cropped.
Var transposed_convolution(const Sliding& sliding, const Dim& groups, const Vars& operands, const Type& image) {
  const Shape taps = part_of(operands[1].shape(), 2), plane = part_of(image.shape, 2);
  Shape unreached, most;
  for (std::size_t axis = 0; axis < taps.size(); ++axis) {
    const Dim reached = (operands[0].shape()[2 + axis] - 1) * sliding.stride[axis] +
                        (taps[axis] - 1) * sliding.dilation[axis] + 1 - 2 * sliding.padding[axis];
    unreached.push_back(plane[axis] - reached);
    most.push_back(reached + sliding.stride[axis] - 1);
  }
  Attributes attributes = attributes_of(sliding, groups, taps);
  const bool is_exact = is_known(unreached);
  if (!is_exact) std::ranges::transform(sliding.stride, unreached.begin(), [](std::int64_t step) { return step - 1; });
  if (unreached != Shape(taps.size(), 0)) attributes["output_padding"] = extents_of(unreached);
  const Type made{image.dtype, joined(part_of(image.shape, 0, 2), is_exact ? plane : most)};
  const Var result = onnx_op("ConvTranspose", operands, made, attributes);
  return is_exact ? result : cropped(result, plane);
}

// The response slides over the image. Examples and channels swap their parts, and so do stride and dilation.
Var filter_by_convolution(const Convolve& op, const Var& image, const Var& response, const Shape& filter) {
  const Var grouped = reshaped(image, {image.dim(0), op.groups, filter[1], image.dim(2), image.dim(3)});
  const Var by_channel =
      reshaped(permuted(grouped, {2, 1, 0, 3, 4}), {filter[1], op.groups * image.dim(0), image.dim(2), image.dim(3)});
  const Convolve swapped{
      ConvResult::response, {op.sliding.dilation, op.sliding.padding, op.sliding.stride}, op.groups, {}};
  const Var taps = emit(swapped, {by_channel, permuted(response, {1, 0, 2, 3})});
  return permuted(cropped(taps, op.plane), {1, 0, 2, 3});
}

// Any of the three as a product with the windows of the padded image, which are [batch, group, in * taps, places].
class ByWindows {
 public:
  ByWindows(const Convolve& op, const Vars& all_three)
      : op_(op), image_(all_three[0]), filter_(all_three[1]), response_(all_three[2]) {
    const Extents& padding = op.sliding.padding;
    inside_ = Region::whole(image_.shape());
    inside_.starts = {0, 0, padding[0], padding[1]};
    padded_ = {image_.dim(0), image_.dim(1), image_.dim(2) + 2 * padding[0], image_.dim(3) + 2 * padding[1]};
  }

  Var computed() const {
    switch (op_.result) {
      case ConvResult::response: return einsum("got,bgtp->bgop", {filters(), windows()});
      case ConvResult::filter: return einsum("bgop,bgtp->got", {responses(), windows()});
      default: return image_from(einsum("got,bgop->bgtp", {filters(), responses()}));
    }
  }

 private:
  Dim planes() const { return image_.dim(0) * image_.dim(1); }
  Dim taps_of_group() const { return product_of(part_of(filter_.shape(), 1)); }
  Dim places() const { return response_.dim(2) * response_.dim(3); }
  Dim outputs_of_group() const { return floor_quotient(filter_.dim(0), op_.groups); }

  Var filters() const { return reshaped(filter_, {op_.groups, outputs_of_group(), taps_of_group()}); }
  Var responses() const { return reshaped(response_, {image_.dim(0), op_.groups, outputs_of_group(), places()}); }

  // In a padded plane, for each tap and place.
  Var positions() const {
    const Shape shape = joined(part_of(filter_.shape(), 2), part_of(response_.shape(), 2));
    const auto along = [&](int axis) {
      return positions_along(shape, axis) * at(op_.sliding.dilation, axis) +
             positions_along(shape, 2 + axis) * at(op_.sliding.stride, axis);
    };
    const Var rows = along(0);
    return reshaped(rows * padded_[3] + along(1), {product_of(shape)});
  }

  Var windows() const {
    const Var rows = reshaped(emit(Embed{inside_, padded_}, {image_}), {planes(), padded_[2] * padded_[3]});
    return reshaped(taken(rows, positions(), 1), {image_.dim(0), op_.groups, taps_of_group(), places()});
  }

  Var image_from(const Var& shares) const {
    const Var targets = positions(), base = zeros_of({shares.dtype(), {padded_[2] * padded_[3], planes()}});
    const Var columns = matrix_transpose(reshaped(shares, {planes(), targets.dim(0)}));
    return emit(Window{inside_}, {reshaped(matrix_transpose(emit(Scatter{true}, {base, columns, targets})), padded_)});
  }

  const Convolve& op_;
  Var image_, filter_, response_;  // Of the one that is computed, only the shape is used.
  Region inside_;
  Shape padded_;
};

}  // namespace

Var as_convolution(const Var& convolution, const Var& bias) {
  const Convolve& op = *made_by<Convolve>(convolution);
  if (!readers_have(convolution) || op.result == ConvResult::filter) return {};
  Vars operands = convolution.operands();
  if (op.result == ConvResult::image) std::swap(operands[0], operands[1]);
  Sliding sliding = op.sliding;
  Type type = type_of(convolution);
  // As `conv1d` makes it.
  if (operands[0].dim(2) == 1 && operands[1].dim(2) == 1 && type.shape[2] == 1 && sliding.padding[0] == 0 &&
      under_reshape(operands[1]).rank() == 3) {
    for (Var& operand : operands) operand = without_height(operand);
    for (Extents* pair : {&sliding.stride, &sliding.padding, &sliding.dilation}) pair->erase(pair->begin());
    type.shape.erase(type.shape.begin() + 2);
  }
  if (is_set(bias)) operands.push_back(bias);
  const Var result =
      op.result == ConvResult::image
          ? transposed_convolution(sliding, op.groups, operands, type)
          : onnx_op("Conv", operands, type, attributes_of(sliding, op.groups, part_of(operands[1].shape(), 2)));
  return reshaped(result, convolution.shape());
}

Var lower(const Convolve& op, const Given& given) {
  if (!readers_have(given.y)) return ByWindows(op, op.all_three(given.x, given.y)).computed();
  if (op.result == ConvResult::filter) return filter_by_convolution(op, given.x[0], given.x[1], given.y.shape());
  return as_convolution(given.y, {});
}

}  // namespace tenon::onnx::exporting
