#include "ops/primitives/convolution.hpp"

#include "backends/cuda/kernels.hpp"
#include "core/strides.hpp"

namespace tenon::cuda {
namespace {

template <std::size_t N>
std::array<int, N> as_ints(const Extents& extents) {
  std::array<int, N> ints{};
  std::ranges::transform(extents, ints.begin(), [](std::int64_t extent) { return static_cast<int>(extent); });
  return ints;
}

}  // namespace

void add_convolution(Sequence& work) {
  const KernelRequest& request = work.request;
  const Convolve& op = *request.node.op->as<Convolve>();
  // cuDNN refuses an empty tensor.
  if (count_of(request.shape(0)) == 0 || count_of(request.shape(1)) == 0)
    return work.clear(work.result(), count_of(request.result_shape()));
  const std::vector<Extents> shapes =
      op.all_three(std::vector{request.shape(0), request.shape(1)}, request.result_shape());
  const Convolution convolution{work.result().dtype,
                                work.tf32,
                                op.result,
                                as_ints<4>(shapes[0]),
                                as_ints<4>(shapes[1]),
                                as_ints<4>(shapes[2]),
                                as_ints<2>(op.sliding.stride),
                                as_ints<2>(op.sliding.padding),
                                as_ints<2>(op.sliding.dilation),
                                static_cast<int>(extent_of(op.groups))};
  work.run([&](Driver& driver) { return driver.convolution(convolution); },
           op.all_three(std::vector{work.operand(0), work.operand(1)}, work.result()));
}

void add_window_argmax(Sequence& work) {
  const WindowArgmax& op = *work.request.node.op->as<WindowArgmax>();
  const Extents image = work.request.shape(0), places = work.request.result_shape();
  const std::int64_t height = image[image.size() - 2], width = image.back(), down = places[places.size() - 2],
                     across = places.back();
  work.for_each(count_of(places), {{"x", work.operand(0)}, {"y", work.result()}},
                fmt::format(R"(using Way = Search<{0}, true>;
const auto* plane = x + long(i / {1}) * {2};
const long top = long(i / {3} % {4}) * {5} - {6}, left = long(i % {3}) * {7} - {8};
auto best = Way::start();
for (long row = top < 0 ? 0 : top; row < top + {9} && row < {10}; ++row)
  for (long column = left < 0 ? 0 : left; column < left + {11} && column < {12}; ++column)
    best = Way::join(best, Way::of(plane[row * {12} + column], row * {12} + column));
y[i] = Way::finish(best);)",
                            c_type(work.operand(0).dtype), down * across, height * width, across, down,
                            op.sliding.stride[0], op.sliding.padding[0], op.sliding.stride[1], op.sliding.padding[1],
                            op.taps[0], height, op.taps[1], width));
}

}  // namespace tenon::cuda
