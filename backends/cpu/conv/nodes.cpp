#include "backends/cpu/conv/nodes.hpp"

#include "core/strides.hpp"

namespace tenon::cpu {
namespace {

WindowAxis window_axis(const Sliding& sliding, std::size_t axis, const Extents& image, const Extents& taps,
                       const Extents& response) {
  const auto of_plane = [&](const Extents& shape) { return shape[shape.size() - 2 + axis]; };
  return {of_plane(image),      of_plane(taps),        of_plane(response),
          sliding.stride[axis], sliding.padding[axis], sliding.dilation[axis]};
}

}  // namespace

ConvShape shape_of(const Convolve& op, const KernelRequest& request) {
  const std::vector<Extents> shapes =
      op.all_three(std::vector{request.shape(0), request.shape(1)}, request.result_shape());
  const Extents &image = shapes[0], &filter = shapes[1];
  const auto axis = [&](std::size_t i) { return window_axis(op.sliding, i, image, filter, shapes[2]); };
  const std::int64_t groups = request.extent(op.groups);
  return {request.node.operands[0].dtype(), image[0], groups, filter[1], filter[0] / groups, axis(0), axis(1)};
}

Kernel pooling_kernel(const WindowArgmax& op, const KernelRequest& request) {
  const Extents image = request.shape(0);
  const auto axis = [&](std::size_t i) { return window_axis(op.sliding, i, image, op.taps, request.result_shape()); };
  return window_argmax_kernel(request.node.operands[0].dtype(), count_of(part_of(image, 0, image.size() - 2)), axis(0),
                              axis(1));
}

}  // namespace tenon::cpu
