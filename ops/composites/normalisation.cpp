#include "ops/composites/normalisation.hpp"

#include "ops/norms.hpp"

namespace tenon {

void LayerNormalisation::check(const Form& form) const {
  form.operands(1);
  Composite::check(form);
}

Var layer_normalised(const Var& x, double epsilon) {
  return emit_composite(LayerNormalisation{{}, epsilon}, {x}, [&](const Vars& given) {
    const Standardised parts(given[0], {axis_of(-1, x)}, epsilon);
    return Vars{parts.centred * parts.inverse_deviation};
  })[0];
}

void BatchNormalisation::check(const Form& form) const {
  form.operands(3);
  Composite::check(form);
}

BatchNormalised batch_normalised(const Var& x, const Var& weight, const Var& bias, double epsilon) {
  const Vars made = emit_composite(BatchNormalisation{{}, epsilon}, {x, weight, bias}, [&](const Vars& given) {
    const Standardised parts(given[0], other_axes({1}, x.rank()), epsilon);
    const Var scale = along_channels(given[1], x) * parts.inverse_deviation;
    return Vars{parts.centred * scale + along_channels(given[2], x), parts.mean, parts.variance};
  });
  return {made[0], made[1], made[2]};
}

Var along_channels(const Var& values, const Var& x) {
  return reshaped(values, with_item(Shape(x.shape().size(), Dim(1)), 1, values.dim(0)));
}

}  // namespace tenon
