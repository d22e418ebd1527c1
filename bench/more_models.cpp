// Models of other kinds than those in models.cpp, as a check that Tenon's speed carries over. more_models.py is the
// same work.
#include "recipe.hpp"

namespace bench {
namespace {

// Two levels down and up again, with two 3x3 convolutions at each stop.
Recipe unet(const Extents& sizes) {
  const std::int64_t batch = sizes[0], c = sizes[1], side = sizes[2];
  Shapes shapes{{4 * c, 2 * c, 2, 2}, {2 * c, c, 2, 2}, {1, c, 1, 1}, {1}};
  for (const Extents& stop : Shapes{{3, c}, {c, 2 * c}, {2 * c, 4 * c}, {4 * c, 2 * c}, {2 * c, c}})
    shapes = joined(shapes, {{stop[1], stop[0], 3, 3}, {stop[1]}, {stop[1], stop[1], 3, 3}, {stop[1]}});
  const Tensors data{noise({batch, 3, side, side}, 1), noise({batch, 1, side, side}, 2)};
  return trainer(shapes, data, [](const Vars& p, const Vars& in) {
    const auto stop = [&](Var x, std::size_t number) {
      for (const std::size_t i : {4 + 4 * number, 6 + 4 * number})
        x = relu(conv2d(x, p[i], {.padding = 1}) + reshape(p[i + 1], {-1, 1, 1}));
      return x;
    };
    const Var fine = stop(in[0], 0), coarse = stop(max_pool2d(fine, 2), 1);
    Var x = stop(max_pool2d(coarse, 2), 2);
    x = stop(concatenate({conv_transpose2d(x, p[0], {.stride = 2}), coarse}, 1), 3);
    x = stop(concatenate({conv_transpose2d(x, p[1], {.stride = 2}), fine}, 1), 4);
    return nn::mse(conv2d(x, p[2]) + p[3], in[1]);
  });
}

// A mixture of experts. A router sends each token to two of them, and mixes their answers.
Recipe experts(const Extents& sizes) {
  const std::int64_t tokens = sizes[0], width = sizes[1], hidden = sizes[2], count = sizes[3];
  const Shapes shapes{{width, count}, {count, width, hidden}, {count, hidden, width}};
  return trainer(shapes, {noise({tokens, width}, 1), noise({tokens, width}, 2)}, [](const Vars& p, const Vars& in) {
    const auto [scores, chosen] = topk(matmul(in[0], p[0]), 2);
    const Var inner = gelu(einsum("tw,tkwh->tkh", {in[0], p[1][chosen]}));
    const Var answers = einsum("tkh,tkhw->tkw", {inner, p[2][chosen]});
    return nn::mse(sum(answers * expand_dims(softmax(scores), 2), 1), in[1]);
  });
}

// A Kalman filter's negative log likelihood, and its gradient by the dynamics, the sensors and the two noises.
Recipe kalman(const Extents& sizes) {
  const std::int64_t steps = sizes[0], n = sizes[1], m = sizes[2];
  const Tensors data = joined({noise({steps, m}, 1, 1, f64)}, weights({{n, n}, {m, n}, {n}, {m}}, f64));
  return pure(data, [=](const Vars& in) {
    const Var &dynamics = in[1], &sensors = in[2];
    const Var drift = eye(n, f64) * exp(in[3]), error = eye(m, f64) * exp(in[4]);
    const auto step = [&](const Vars& state, const Vars& seen) -> Step {
      const Var centre = matmul(dynamics, state[0]);
      const Var spread = matmul(matmul(dynamics, state[1]), transpose(dynamics)) + drift;
      const Var cross = matmul(sensors, spread), factor = linalg::cholesky(matmul(cross, transpose(sensors)) + error);
      const Var surprise = linalg::solve_triangular(factor, seen[0] - matmul(sensors, centre));
      const Var gain = linalg::solve_triangular(factor, cross);
      return {{centre + matmul(surprise, gain), spread - matmul(transpose(gain), gain)},
              {0.5 * sum(square(surprise)) + sum(log(diagonal(factor)))}};
    };
    const Var cost = sum(scan(step, {zeros({n}, f64), eye(n, f64)}, {in[0]}).outputs[0]);
    return joined({cost}, grad(cost, from(in, 1)));
  });
}

// One round of Lloyd's algorithm. A point's own length does not change which centre is nearest.
Recipe kmeans(const Extents& sizes) {
  const std::int64_t points = sizes[0], dimensions = sizes[1], clusters = sizes[2];
  return pure({noise({points, dimensions}, 1), noise({clusters, dimensions}, 2)}, [=](const Vars& in) {
    const Var &x = in[0], &centres = in[1];
    const Var nearest = argmin(sum(square(centres), 1) - 2 * matmul(x, transpose(centres)), 1);
    const Var members = add_at(zeros({clusters}), {nearest}, 1);
    return Vars{add_at(zeros_like(centres), {nearest}, x) / expand_dims(maximum(members, 1), 1)};
  });
}

// A negative binomial regression's log likelihood, and its gradient by the coefficients and the dispersion.
Recipe counts(const Extents& sizes) {
  const std::int64_t rows = sizes[0], features = sizes[1];
  const Tensors data{noise({rows, features}, 1, 1, f64), labels({rows}, 30, 2).astype(f64)};
  return pure(joined(data, weights({{features}, {1}}, f64)), [](const Vars& in) {
    const Var &y = in[1], r = exp(in[3]), log_mean = matmul(in[0], in[2]), log_total = log(r + exp(log_mean));
    const Var likelihood =
        mean(lgamma(y + r) - lgamma(r) - lgamma(y + 1) + r * (in[3] - log_total) + y * (log_mean - log_total));
    return joined({likelihood}, grad(likelihood, from(in, 2)));
  });
}

// The pull of softened gravity on each body, from all the others.
Recipe nbody(const Extents& sizes) {
  const std::int64_t bodies = sizes[0];
  return pure({noise({bodies, 3}, 1), noise({bodies}, 2)}, [](const Vars& in) {
    const Var apart = expand_dims(in[0], 0) - expand_dims(in[0], 1);
    const Var nearness = rsqrt(sum(square(apart), 2) + 0.01);
    return Vars{sum(apart * expand_dims(exp(in[1]) * nearness * nearness * nearness, 2), 1)};
  });
}

}  // namespace

std::vector<Model> more_models() {
  return {{"unet", "batch,channels,side", unet},      {"experts", "tokens,width,hidden,experts", experts},
          {"kalman", "steps,states,sensors", kalman}, {"kmeans", "points,dimensions,clusters", kmeans},
          {"counts", "rows,features", counts},        {"nbody", "bodies", nbody}};
}

}  // namespace bench
