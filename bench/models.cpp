// Whole models, written as a user would write them, at sizes from the command line. models.py is the same work.
#include "recipe.hpp"
#include "small_work.hpp"

namespace bench {
namespace {

Shapes repeated(const Shapes& block, std::int64_t times, Shapes before) {
  for (std::int64_t i = 0; i < times; ++i) before = joined(std::move(before), block);
  return before;
}

Var batch_norm(const Var& x, const Var& scale, const Var& shift) {
  const Var normal = (x - mean(x, {0, 2, 3}, keepdims)) * rsqrt(variance(x, {0, 2, 3}, keepdims) + 1e-5);
  return normal * reshape(1 + scale, {-1, 1, 1}) + reshape(shift, {-1, 1, 1});
}

// ---- Networks ----

Recipe mlp_train(const Extents& sizes) {
  const std::int64_t batch = sizes[0];
  const Extents widths = from(sizes, 1);
  return trainer(dense(widths), {noise({batch, widths[0]}, 1), noise({batch, widths.back()}, 2)},
                 [](const Vars& p, const Vars& in) { return nn::mse(mlp(p, in[0]), in[1]); });
}

Recipe mlp_infer(const Extents& sizes) {
  const std::int64_t batch = sizes[0];
  const Extents widths = from(sizes, 1);
  return pure(joined({noise({batch, widths[0]}, 1)}, weights(dense(widths))),
              [](const Vars& in) { return Vars{mlp(from(in, 1), in[0])}; });
}

Recipe resnet(const Extents& sizes) {
  const std::int64_t batch = sizes[0], c = sizes[1], side = sizes[2], blocks = sizes[3];
  const Shapes shapes = dense({c, 10}, repeated({{c, c, 3, 3}, {c}, {c}}, 2 * blocks, {{c, 3, 3, 3}}));
  const Tensors data{noise({batch, 3, side, side}, 1), labels({batch}, 10, 2)};
  return trainer(shapes, data, [](const Vars& p, const Vars& in) {
    const auto layer = [&](const Var& x, std::size_t i) {
      return batch_norm(conv2d(x, p[i], {.padding = 1}), p[i + 1], p[i + 2]);
    };
    Var x = conv2d(in[0], p[0], {.padding = 1});
    for (std::size_t i = 1; i + 2 < p.size(); i += 6) x = relu(x + layer(relu(layer(x, i)), i + 3));
    return nn::cross_entropy(matmul(mean(x, {2, 3}), p[p.size() - 2]) + p.back(), in[1]);
  });
}

Recipe mobilenet(const Extents& sizes) {
  const std::int64_t batch = sizes[0], c = sizes[1], side = sizes[2], expanded = c * sizes[3];
  const Shapes shapes{{expanded, c, 1, 1}, {expanded}, {expanded}, {expanded, 1, 3, 3}, {expanded}, {expanded},
                      {c, expanded, 1, 1}, {c},        {c}};
  const Extents image{batch, c, side, side};
  return trainer(shapes, {noise(image, 1), noise(image, 2)}, [=](const Vars& p, const Vars& in) {
    Var x = silu(batch_norm(conv2d(in[0], p[0]), p[1], p[2]));
    x = silu(batch_norm(conv2d(x, p[3], {.padding = 1, .groups = static_cast<int>(expanded)}), p[4], p[5]));
    return nn::mse(in[0] + batch_norm(conv2d(x, p[6]), p[7], p[8]), in[1]);
  });
}

Recipe attention(const Extents& shape) {
  return pure({noise(shape, 1), noise(shape, 2), noise(shape, 3)}, [](const Vars& in) {
    return grad(sum(square(nn::attention(in[0], in[1], in[2], {.causal = true}))), in);
  });
}

// Each head has a width of 32.
Recipe gpt(const Extents& sizes) {
  const std::int64_t b = sizes[0], t = sizes[1], w = sizes[2], layers = sizes[3], vocabulary = sizes[4];
  const Shapes shapes = repeated(dense({w, 4 * w, w}, {{w, 3 * w}, {w, w}}), layers, {{vocabulary, w}, {t, w}});
  const Tensors data{labels({b, t}, vocabulary, 1), labels({b * t}, vocabulary, 2)};
  return trainer(shapes, data, [=](const Vars& p, const Vars& in) {
    Var x = p[0][in[0]] + p[1];
    for (std::size_t i = 2; i < p.size(); i += 6) {
      const Var qkv = transpose(reshape(matmul(nn::layer_norm(x), p[i]), {b, t, 3, w / 32, 32}), {2, 0, 3, 1, 4});
      x +=
          matmul(reshape(swapaxes(nn::attention(qkv[0], qkv[1], qkv[2], {.causal = true}), 1, 2), {b, t, w}), p[i + 1]);
      x += matmul(gelu(matmul(nn::layer_norm(x), p[i + 2]) + p[i + 3]), p[i + 4]) + p[i + 5];
    }
    return nn::cross_entropy(matmul(reshape(nn::layer_norm(x), {b * t, w}), transpose(p[0])), in[1]);
  });
}

Recipe gru(const Extents& sizes) {
  const std::int64_t batch = sizes[0], steps = sizes[1], inputs = sizes[2], h = sizes[3];
  const Shapes shapes{{inputs, 3 * h}, {h, 3 * h}, {3 * h}, {3 * h}};
  const Tensors data{noise({steps, batch, inputs}, 1), noise({steps, batch, h}, 2)};
  return trainer(shapes, data, [=](const Vars& p, const Vars& in) {
    const auto cell = [&](const Vars& state, const Vars& x) -> Step {
      const Vars a = split(matmul(x[0], p[0]) + p[2], 3, 1), b = split(matmul(state[0], p[1]) + p[3], 3, 1);
      const Var keep = sigmoid(a[1] + b[1]);
      const Var next = (1 - keep) * tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]) + keep * state[0];
      return {{next}, {next}};
    };
    return nn::mse(scan(cell, {zeros({batch, h})}, {in[0]}).outputs[0], in[1]);
  });
}

Recipe gnn(const Extents& sizes) {
  const std::int64_t nodes = sizes[0], edges = sizes[1], w = sizes[2];
  const Tensors data{noise({nodes, w}, 1), labels({edges}, nodes, 2), labels({edges}, nodes, 3), labels({nodes}, 7, 4)};
  return trainer(dense({w, w, w, 7}), data, [](const Vars& p, const Vars& in) {
    Var x = in[0];
    for (const std::size_t i : {0U, 2U}) x = relu(matmul(add_at(x, {in[2]}, x[in[1]] * 0.1), p[i]) + p[i + 1]);
    return nn::cross_entropy(matmul(x, p[4]) + p[5], in[3]);
  });
}

// ---- Derivatives ----

Recipe mlp_hvp(const Extents& sizes) { return hessian_product(from(sizes, 1), sizes[0]); }

// What a model-predictive controller asks of a learned model at each point.
Recipe sensitivities(const Extents& widths) {
  return pure(joined({noise({widths[0]}, 1, 1, f64)}, weights(dense(widths), f64)), [](const Vars& in) {
    const Var y = mlp(from(in, 1), in[0]);
    return Vars{y, jacobian(y, in[0]), hessian(sum(square(y)), in[0])};
  });
}

Recipe poisson(const Extents& sizes) {
  const std::int64_t points = sizes[0], dimensions = sizes[1], width = sizes[2];
  const Tensors data{noise({points, dimensions}, 1), noise({points}, 2)};
  return trainer(dense({dimensions, width, width, 1}), data, [](const Vars& p, const Vars& in) {
    return nn::mse(laplacian(squeeze(mlp(p, in[0]), 1), in[0], {.batch_axes = 1}), in[1]);
  });
}

Recipe neural_ode(const Extents& sizes) {
  const std::int64_t batch = sizes[0], steps = sizes[1], dimensions = sizes[2], width = sizes[3];
  const Extents state{batch, dimensions};
  return trainer(dense({dimensions, width, dimensions}), {noise(state, 1), noise(state, 2)},
                 [=](const Vars& p, const Vars& in) {
                   const double h = 1 / static_cast<double>(steps);
                   const auto step = [&](const Vars& c, const Vars&) -> Step {
                     const Var &x = c[0], k1 = mlp(p, x), k2 = mlp(p, x + h / 2 * k1), k3 = mlp(p, x + h / 2 * k2),
                               k4 = mlp(p, x + h * k3);
                     return {{x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)}};
                   };
                   return nn::mse(scan(step, {in[0]}, {}, {.length = steps}).carry[0], in[1]);
                 });
}

Recipe rollout(const Extents& steps) { return pure({noise(steps, 1, 1, f64)}, small_work::rollout); }

Recipe gaussian_process(const Extents& sizes) {
  const std::int64_t points = sizes[0], dimensions = sizes[1];
  const Tensors data{noise({points, dimensions}, 1, 1, f64), noise({points}, 2, 1, f64),
                     noise({dimensions}, 3, 0.3, f64)};
  return pure(data, [=](const Vars& in) {
    const Var z = in[0] * exp(in[2]), distances = sum(square(expand_dims(z, 0) - expand_dims(z, 1)), 2);
    const Var factor = linalg::cholesky(exp(-0.5 * distances) + 0.1 * eye(points, f64));
    return Vars{grad(0.5 * sum(square(linalg::solve_triangular(factor, in[1]))) + sum(log(diagonal(factor))), in[2])};
  });
}

// ---- Kernels ----

Recipe softmax_rows(const Extents& shape) { return softmax_of(shape, 1); }

Recipe cumsum_columns(const Extents& shape) { return cumsum_of(shape, 0); }

Recipe gathered(const Extents& sizes) {
  const std::int64_t matrices = sizes[0], outputs = sizes[1], inputs = sizes[2], rows = sizes[3];
  const Tensors data{noise({matrices, outputs, inputs}, 1, 1.0 / 32), labels({rows}, matrices, 2),
                     noise({rows, inputs}, 3)};
  return pure(data, [](const Vars& in) {
    return grad(sum(square(einsum("kij,kj->ki", {in[0][in[1]], in[2]}))), {in[0], in[2]});
  });
}

Recipe dot3d(const Extents& sizes) {
  const std::int64_t a = sizes[0], b = sizes[1], k = sizes[2], c = sizes[3], d = sizes[4];
  return pure({noise({a, b, k}, 1), noise({c, k, d}, 2)}, [](const Vars& in) {
    const Var z = dot(in[0], in[1]);
    return grad(sum(z * z * z), in);
  });
}

}  // namespace

std::vector<Model> models() {
  return {{"mlp_train", "batch,inputs,widths...", mlp_train},
          {"mlp_infer", "batch,inputs,widths...", mlp_infer},
          {"resnet", "batch,channels,side,blocks", resnet},
          {"mobilenet", "batch,channels,side,expansion", mobilenet},
          {"attention", "batch,heads,length,width", attention},
          {"gpt", "batch,length,width,layers,vocabulary", gpt},
          {"gru", "batch,steps,inputs,hidden", gru},
          {"gnn", "nodes,edges,width", gnn},
          {"mlp_hvp", "batch,inputs,widths...", mlp_hvp},
          {"sensitivities", "inputs,widths...", sensitivities},
          {"poisson", "points,dimensions,width", poisson},
          {"neural_ode", "batch,steps,dimensions,width", neural_ode},
          {"rollout", "steps", rollout},
          {"gaussian_process", "points,dimensions", gaussian_process},
          {"softmax", "rows,columns", softmax_rows},
          {"cumsum", "rows,columns", cumsum_columns},
          {"gathered", "matrices,outputs,inputs,rows", gathered},
          {"dot3d", "a,b,depth,c,d", dot3d}};
}

}  // namespace bench
