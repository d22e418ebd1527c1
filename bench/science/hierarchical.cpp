// A hierarchical regression, as a sampler sees it. hierarchical.py is the same work.
#include "../recipe.hpp"

namespace bench {

// The log-density of a model in which each group has an intercept and a slope of its own, and its gradient. As in the
// eight-schools example the groups' effects are not centred, and the scales are sampled by their logarithms.
Recipe hierarchical(const Extents& sizes) {
  const std::int64_t rows = sizes[0], groups = sizes[1];
  const Tensors data{labels({rows}, groups, 1), noise({rows}, 2, 1, f64), noise({rows}, 3, 2, f64)};
  const Tensors parameters{noise({2}, 4, 1, f64), noise({3}, 5, 1, f64), noise({groups}, 6, 1, f64),
                           noise({groups}, 7, 1, f64)};
  return pure(joined(data, parameters), [](const Vars& in) {
    using namespace distributions;
    const Var &group = in[0], &x = in[1], &y = in[2], &means = in[3], &log_scales = in[4];
    const Var scales = exp(log_scales);
    const Var intercepts = means[0] + scales[0] * in[5], slopes = means[1] + scales[1] * in[6];
    const Var prior = sum(normal_logpdf(means, 0, 5)) + sum(half_cauchy_logpdf(scales, 5) + log_scales) +
                      sum(normal_logpdf(in[5], 0, 1)) + sum(normal_logpdf(in[6], 0, 1));
    const Var density = prior + sum(normal_logpdf(y, intercepts[group] + slopes[group] * x, scales[2]));
    return joined({density}, grad(density, from(in, 3)));
  });
}

}  // namespace bench
