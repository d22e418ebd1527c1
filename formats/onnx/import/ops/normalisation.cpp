// Ops that standardise a tensor.
#include "ops/composites/normalisation.hpp"

#include "formats/onnx/import/translations.hpp"
#include "ops/norms.hpp"

namespace tenon::onnx {
namespace {

double epsilon_of(const Call& call) { return call.real("epsilon", 1e-5F); }

// A vector of the inputs, made to broadcast along the channels of x.
Var per_channel(const Call& call, std::size_t input, const Var& x) {
  const Var& values = call.of_rank(input, 1);
  equate(x.dim(1), values.dim(0));
  return along_channels(as_dtype(values, x.dtype()), x);
}

// Over the axes from `first` on.
Var standardised(const Var& x, int first, double epsilon) {
  if (first > x.rank()) refuse("its input needs {} axes, but is {}", first, str(type_of(x)));
  const auto kept = static_cast<std::size_t>(first);
  const Shape rows = joined(part_of(x.shape(), 0, kept), {product_of(part_of(x.shape(), kept))});
  return reshaped(layer_normalised(reshaped(x, rows), epsilon), x.shape());
}

Values batch_norm(const Call& call) {
  const Var x = call[0].rank() == 1 ? expand_dims(call[0], 1) : call[0];
  const Var scale = per_channel(call, 1, x), bias = per_channel(call, 2, x);
  const Var mean = per_channel(call, 3, x), variance = per_channel(call, 4, x);
  if (!call.flag("training_mode"))
    return {reshaped((x - mean) * (scale * rsqrt(variance + epsilon_of(call))) + bias, call[0].shape())};

  const auto made = batch_normalised(x, as_dtype(call[1], x.dtype()), as_dtype(call[2], x.dtype()), epsilon_of(call));
  const double momentum = call.real("momentum", 0.9F);
  const auto running = [&](const Var& old, const Var& of_batch) {
    return old * momentum + as_dtype(reshaped(of_batch, old.shape()), old.dtype()) * (1 - momentum);
  };
  return {reshaped(made.result, call[0].shape()), running(call[3], made.mean), running(call[4], made.variance)};
}

Values layer_norm(const Call& call) {
  const Var& x = call[0];
  const int axis = call.axis(x.rank(), -1);
  prepare_broadcast(x.shape(), call[1].shape());
  Var result = standardised(x, axis, epsilon_of(call)) * call[1];
  if (call.has(2)) result += call[2];
  if (!call.wants(1) && !call.wants(2)) return {result};
  const Standardised parts(x, axis_range(axis, x.rank()), epsilon_of(call));
  const DType dtype = call.dtype("stash_type", f32);
  return {result, as_dtype(parts.mean, dtype), as_dtype(rsqrt(parts.variance + epsilon_of(call)), dtype)};
}

Var rms_norm(const Call& call) {
  const Var& x = call[0];
  prepare_broadcast(x.shape(), call[1].shape());
  const Var mean_square = mean(square(x), axis_range(call.axis(x.rank(), -1), x.rank()), keepdims);
  return as_dtype(x * rsqrt(mean_square + epsilon_of(call)), call[1].dtype()) * call[1];
}

Var instance_norm(const Call& call) {
  const Var& x = call[0];
  return standardised(x, 2, epsilon_of(call)) * per_channel(call, 1, x) + per_channel(call, 2, x);
}

// Before opset 21, the scale and the bias were for each group.
Var group_norm(const Call& call) {
  const Var& x = call[0];
  const std::int64_t groups = call.count("num_groups");
  const Var grouped = reshaped(x, joined(Shape{x.dim(0), groups, x.dim(1) / groups}, part_of(x.shape(), 2)));
  Var result = standardised(grouped, 2, epsilon_of(call));
  if (call.opset >= 21) result = reshaped(result, x.shape());
  return reshaped(result * per_channel(call, 1, result) + per_channel(call, 2, result), x.shape());
}

Var unit_length(const Call& call) {
  const Var& x = call[0];
  const int axis = call.axis(x.rank(), -1);
  const std::int64_t order = call.integer("p", 2);
  if (order != 1 && order != 2) refuse("its p is {}, and not 1 or 2", order);
  const Var length = order == 1 ? sum(abs(x), axis, keepdims) : l2_norm(x, axis, keepdims);
  return where(length == 0, 0, x / length);
}

Var unit_variance(const Call& call) {
  const Var& x = call[0];
  AxisList axes = call.axes_from("axes", 1).value_or(AxisList{0, 2, 3});
  if (axes.empty()) axes = axis_range(0, x.rank());
  return (x - mean(x, axes, keepdims)) / (stddev(x, axes, keepdims) + call.real("epsilon", 1e-9F));
}

}  // namespace

Translations normalisation_ops() {
  return {
      {"BatchNormalization", batch_norm, "epsilon momentum training_mode"},
      {"LayerNormalization", layer_norm, "axis epsilon stash_type:dtype"},
      {"RMSNormalization", rms_norm, "axis epsilon stash_type:dtype"},
      {"InstanceNormalization", instance_norm, "epsilon"},
      {"GroupNormalization", group_norm, "epsilon num_groups stash_type:dtype"},
      {"LpNormalization", unit_length, "axis p"},
      {"MeanVarianceNormalization", unit_variance, "axes epsilon"},
  };
}

}  // namespace tenon::onnx
