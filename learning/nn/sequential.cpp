#include <tenon/sequential.hpp>

#include "learning/nn/parts.hpp"

namespace tenon::nn {
namespace {

// A function as a layer, with its other arguments.
template <class... Arguments>
Layer bound(Var (*function)(Operand, Arguments...), Arguments... arguments) {
  return [=](const Operand& x) { return function(x, arguments...); };
}

Var flattened(Operand x, int first, int last) {
  const Site site("Flatten", {{"input", x}});
  const int from = axis_of(first, *x), to = axis_of(last, *x);
  if (from > to) fail<ShapeError>("the first axis, {}, comes after the last, {}", from, to);
  const auto extents = [&](int start, int stop) { return picked(x->shape(), axis_range(start, stop)); };
  const Shape front = joined(extents(0, from), {product_of(extents(from, to + 1))});
  return reshaped(*x, joined(front, extents(to + 1, x->rank())));
}

}  // namespace

// No Site is open while a layer runs, so that its errors have its own name.
Var Layer::operator()(Operand x, const Mode& mode) const { return with_mode_ ? with_mode_(x, mode) : (*this)(x); }

Var Layer::operator()(Operand x) const {
  if (plain_) return plain_(x);
  const Site site("layer", {{"input", x}});
  if (!with_mode_) fail<Error>("this layer is empty");
  fail<Error>("a Mode is needed, as it is by Dropout and BatchNorm: pass one after the input");
}

Sequential& Sequential::append(Layer layer) {
  layers_.push_back(std::move(layer));
  return *this;
}

const Layer& Sequential::operator[](std::int64_t position) const {
  const std::int64_t count = std::ssize(layers_);
  if (position < -count || position >= count)
    fail<IndexError>("a Sequential of {} layers has no position {}", count, position);
  return layers_[static_cast<std::size_t>(position < 0 ? position + count : position)];
}

Var Sequential::operator()(Operand x, const Mode& mode) const {
  Var y = *x;
  for (const Layer& layer : layers_) y = layer({y, x.where()}, mode);
  return y;
}

Var Sequential::operator()(Operand x) const {
  Var y = *x;
  for (const Layer& layer : layers_) y = layer({y, x.where()});
  return y;
}

Dropout::Dropout(double probability)
    : Layer([=](const Operand& x, const Mode& mode) { return dropout(x, probability, mode); }) {
  require_probability(probability, "probability of dropout");
}

LeakyReLU::LeakyReLU(double negative_slope) : Layer(bound<double>(leaky_relu, negative_slope)) {}
ELU::ELU(double alpha) : Layer(bound<double>(elu, alpha)) {}
Flatten::Flatten(int first, int last) : Layer(bound(flattened, first, last)) {}

MaxPool1d::MaxPool1d(int window, Pool1dOptions options) : Layer(bound(max_pool1d, window, options)) {}
MaxPool2d::MaxPool2d(Pair window, PoolOptions options) : Layer(bound(max_pool2d, window, options)) {}
MaxPool3d::MaxPool3d(Triple window, Pool3dOptions options) : Layer(bound(max_pool3d, window, options)) {}
AvgPool1d::AvgPool1d(int window, Pool1dOptions options) : Layer(bound(avg_pool1d, window, options)) {}
AvgPool2d::AvgPool2d(Pair window, PoolOptions options) : Layer(bound(avg_pool2d, window, options)) {}
AvgPool3d::AvgPool3d(Triple window, Pool3dOptions options) : Layer(bound(avg_pool3d, window, options)) {}
AdaptiveAvgPool::AdaptiveAvgPool(Shape size) : Layer(bound(adaptive_avg_pool, std::move(size))) {}
AdaptiveMaxPool::AdaptiveMaxPool(Shape size) : Layer(bound(adaptive_max_pool, std::move(size))) {}

}  // namespace tenon::nn
