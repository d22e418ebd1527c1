#include <tenon/train.hpp>

#include <cmath>

#include "ops/build.hpp"

namespace tenon::train {

Updates adam(const Vars& parameters, const Vars& gradients, AdamOptions options, Location where) {
  const Site site("adam", where);
  const auto [beta1, beta2] = std::pair(options.beta1, options.beta2);
  if (parameters.size() != gradients.size())
    fail<GraphError>("there are {} parameters but {} gradients", parameters.size(), gradients.size());
  if (!(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1))
    fail<Error>("beta1 and beta2 must be in [0, 1), but are {} and {}", beta1, beta2);
  if (!(options.epsilon >= 0)) fail<Error>("epsilon cannot be negative, but is {}", options.epsilon);
  if (options.lr->rank() != 0)
    fail<ShapeError>("the learning rate must be a scalar, but is {}", str(type_of(*options.lr)));

  // The corrections for the moments' start at zero are scalars, so they are worked in f64.
  const Var count = shared(Tensor::zeros({}, i64), "adam.step"), next_count = count + 1, step = cast(next_count, f64);
  const Var rate = options.lr / (1 - pow(beta1, step)), unbias = 1 / (1 - pow(beta2, step));
  Updates updates{{count, next_count}};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Var &parameter = parameters[i], &gradient = gradients[i];
    const DType dtype = parameter.dtype();
    if (made_by<Shared>(parameter) == nullptr) fail<GraphError>("{} is not a shared variable", describe(parameter));
    if (!is_float(dtype)) fail<TypeError>("{} is {}, not a float", describe(parameter), name_of(dtype));
    require_type(gradient, type_of(parameter), "the gradient of " + describe(parameter));

    const std::string name = "adam." + (parameter.name().empty() ? std::to_string(i) : parameter.name());
    const Tensor start = Tensor::zeros(extents_of(parameter.shape()), dtype);
    const Var first = shared(start, name + ".exp_avg"), second = shared(start, name + ".exp_avg_sq");
    const Var next_first = beta1 * first + (1 - beta1) * gradient;
    const Var next_second = beta2 * second + (1 - beta2) * square(gradient);
    const Var spread = sqrt(next_second * cast(unbias, dtype)) + options.epsilon;
    updates.insert(
        updates.end(),
        {{parameter, parameter - cast(rate, dtype) * next_first / spread}, {first, next_first}, {second, next_second}});
  }
  return updates;
}

}  // namespace tenon::train
