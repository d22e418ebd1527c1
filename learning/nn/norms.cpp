// Group norm and RMS norm.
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

}  // namespace

Var group_norm(Operand x, std::int64_t groups, double epsilon) {
  const Site site("group_norm", x);
  if (x->rank() < 2) fail<ShapeError>("the input must be [batch, channels, ...], but is {}", str(x->shape()));
  require_groups(groups, x->dim(1));
  require_epsilon(epsilon);
  const Shape rows{x->dim(0), groups, x->dim(1) / groups * product_of(part_of(x->shape(), 2))};
  return reshaped(layer_normalised(reshaped(as_float(*x), rows), epsilon), x->shape());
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
  return group_norm(x, groups, options.epsilon) * along_channels(weight, *x) + along_channels(bias, *x);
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
