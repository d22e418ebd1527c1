// Layer, group and RMS norm.
#include "ops/norms.hpp"

#include "learning/nn/parts.hpp"
#include "ops/composites/normalisation.hpp"

namespace tenon::nn {
namespace {

void require_groups(std::int64_t groups, const Dim& channels) {
  require_positive({{"number of groups", groups}});
  if (channels.known() && extent_of(channels) % groups != 0)
    fail<ShapeError>("{} channels do not divide among {} groups", str(channels), groups);
}

// Weight and bias are for each channel, or empty. They are applied while the groups are still an axis, so that one
// kernel does all the work on a group.
Var group_normalised(const Var& x, std::int64_t groups, double epsilon, const Var& weight = {}, const Var& bias = {}) {
  const Shape channels{groups, x.dim(1) / groups, 1};
  const Var grouped = reshaped(x, {x.dim(0), groups, channels[1], product_of(part_of(x.shape(), 2))});
  const Standardised parts(grouped, {2, 3}, epsilon);
  if (!is_set(weight)) return reshaped(parts.centred * parts.inverse_deviation, x.shape());
  const Var scale = parts.inverse_deviation * reshaped(weight, channels);
  return reshaped(parts.centred * scale + reshaped(bias, channels), x.shape());
}

}  // namespace

Var layer_norm(Operand x, double epsilon) {
  const Site site("layer_norm", x);
  return layer_normalised(as_float(*x), epsilon);
}

Var group_norm(Operand x, std::int64_t groups, double epsilon) {
  const Site site("group_norm", x);
  if (x->rank() < 2) fail<ShapeError>("the input must be [batch, channels, ...], but is {}", str(x->shape()));
  require_groups(groups, x->dim(1));
  require_epsilon(epsilon);
  return group_normalised(as_float(*x), groups, epsilon);
}

Var rms_norm(Operand x, std::optional<double> epsilon) {
  const Site site("rms_norm", x);
  if (epsilon) require_epsilon(*epsilon);
  const Var values = as_float(*x);
  return over_root_mean_square(values, {axis_of(-1, values)}, epsilon.value_or(epsilon_of(values.dtype())));
}

GroupNorm::GroupNorm(const Store& store, std::int64_t group_count, std::int64_t channels, GroupNormOptions given,
                     Location where)
    : groups(group_count), options(given) {
  const Site site("GroupNorm", where);
  require_positive({{"number of channels", channels}});
  require_groups(groups, channels);
  require_epsilon(options.epsilon);
  weight = store.parameter("weight", ones({channels}));
  bias = store.parameter("bias", zeros({channels}));
}

Var GroupNorm::operator()(Operand x) const {
  const Site site("GroupNorm", {{"input", x}, {"weight", weight}});
  require_extent(*x, 1, weight.dim(0), "channels");
  return group_normalised(promoted({*x, weight})[0], groups, options.epsilon, weight, bias);
}

RMSNorm::RMSNorm(const Store& store, std::int64_t width, RMSNormOptions given, Location where) : options(given) {
  const Site site("RMSNorm", where);
  require_positive({{"width", width}});
  if (options.epsilon) require_epsilon(*options.epsilon);
  weight = store.parameter("weight", ones({width}));
}

Var RMSNorm::operator()(Operand x) const {
  const Site site("RMSNorm", {{"input", x}, {"weight", weight}});
  require_extent(*x, -1, weight.dim(0), "features");
  return rms_norm(x, options.epsilon) * weight;
}

}  // namespace tenon::nn
