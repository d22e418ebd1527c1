// Ops that the conformance set lacks, most of them made of many primitives. Each back end and file format runs them.
#pragma once

#include "support/check.hpp"
#include "support/spatial_cases.hpp"

namespace tenon::testing {

struct ComposedOp {
  std::string name;
  Vars outputs;  // On fed inputs: the op's results, and gradients through them.
};

inline std::vector<ComposedOp> composed_ops() {
  std::vector<ComposedOp> all;
  const auto add = [&](const std::string& name, const Var& result, const Vars& operands) {
    Vars outputs = grad(sum(sin(cast(result, f64))), operands, Disconnected::zero);
    outputs.insert(outputs.begin(), result);
    all.push_back({name, outputs});
  };
  const std::map<int, Extents> images{{1, {1, 2, 8}}, {2, {1, 2, 5, 6}}, {3, {1, 2, 4, 3, 5}}};
  const std::map<int, Extents> filters{{1, {2, 2, 3}}, {2, {2, 2, 2, 3}}, {3, {2, 1, 2, 2, 3}}};
  for (const SpatialCase& spatial : spatial_cases()) {
    const Var x = noisy(images.at(spatial.axes), 1), w = noisy(filters.at(spatial.axes), 2);
    add(spatial.name, spatial.run(x, w), {x, w});
  }
  const Var x = noisy({4, 4}, 1), values = noisy({5, 4}, 2), rows = integers({3, 0, 3, -1, 1});
  add("pad_edge", pad_edge(x, {{2, 1}, {0, 5}}), {x});
  add("pad_reflect", pad_reflect(x, {{2, 1}, {0, 5}}), {x});
  add("pad_wrap", pad_wrap(x, {{2, 1}, {0, 5}}), {x});
  add("max_at", max_at(x, {rows}, values), {x, values});
  add("min_at", min_at(x, {rows, flip(rows, 0)}, values[{Slice{}, 0}]), {x, values});
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const Var base = typed(dtype, {0, nan, -1, inf, 1}), edges = typed(dtype, {-inf, 3, nan, 0, 7, 1, 0x1p62, -2});
    const Var places = integers({0, 1, 2, 2, 2, 3, 0, 4});
    all.push_back({"extremes of edges", {max_at(base, {places}, edges), min_at(base, {places}, edges)}});
  }
  const Var heads = noisy({4, 3, 4}, 4), shared_heads = noisy({2, 3, 4}, 5), bias = noisy({4, 1, 3}, 6);
  add("rotary_embedding", nn::rotary_embedding(heads, {.interleaved = true, .width = 2, .offset = rows[0]}), {heads});
  add("grouped attention",
      nn::attention(heads, shared_heads, shared_heads,
                    {.causal = true, .bias = bias, .scale = 0.7, .enable_gqa = true, .rotary = nn::RotaryOptions{}}),
      {heads, shared_heads, bias});
  const Var ids = integers({2, 0, 2, 2, 1}), class_weights = exp(x[0]), image = noisy({2, 4, 3, 5}, 4);
  add("activations", nn::leaky_relu(x) + nn::elu(x) + nn::gelu_tanh(x) + nn::gelu_tanh(60 * x), {x});
  add("group and RMS norm", nn::group_norm(image, 2) + nn::rms_norm(image), {image});
  for (const double factor : {1.5, 2.0})
    add("Upsample", nn::Upsample({.scale_factor = factor, .mode = nn::Interpolation::linear})(image), {image});
  add("segments", nn::segment_mean(values, ids, 3) + nn::segment_max(values, ids, 3), {values});
  add("segment_softmax", nn::segment_softmax(values, ids, 4), {values});
  add("CrossEntropyLoss",
      nn::CrossEntropyLoss{.weight = class_weights, .ignore_index = -1}(values, rows) +
          nn::CrossEntropyLoss{.ignore_index = -1, .label_smoothing = 0.1}(values, rows),
      {values});
  add("Huber and KL", nn::huber_loss(3 * x, x) + nn::kl_div(log_softmax(x), relu(x)), {x});
  add("xlogy", xlogy(relu(x), abs(x)) + xlog1py(x, x), {x});
  add("digamma", digamma(x + 2), {x});
  add("log_ndtr", log_ndtr(x * 6), {x});
  const Var knots = doubles({-inf, -1, 0, 0, 2, nan}), queries = doubles({0, nan, -inf, 1, inf});
  all.push_back({"searchsorted", {searchsorted(knots, queries), searchsorted(sort(x), x, {.right = true})}});
  add("small det", linalg::det(x[{Slice{1}, Slice{1}}]), {x});
  add("det", linalg::det(x), {x});
  const Var singular = take(x, integers({0, 1, 2, 1}), 0);
  add("singular det", linalg::det(singular), {singular});
  add("slogdet", linalg::slogdet(x).logabsdet, {x});
  const auto contraction = [&](const Vars& z) { return Vars{tanh(0.2 * matmul(x, z[0]) + values[0])}; };
  const auto rest_of = [&](const Vars& z) { return Vars{contraction(z)[0] - z[0]}; };
  const auto shifted = [&](const Vars& z) { return Vars{matmul(x, z[0]) + 4 * z[0]}; };
  add("fixed_point", solvers::fixed_point(contraction, {values[1]})[0], {x, values});
  add("find_root", solvers::find_root(rest_of, {values[1]})[0], {x, values});
  add("linear_solve", solvers::linear_solve(shifted, {values[1]}, {.solver = solvers::minimal_residual})[0],
      {x, values});
  const auto slope = [&](const Var&, const Vars& y) { return rest_of(y); };
  add("odeint", solvers::odeint(slope, {values[1]}, doubles({0, 0.1, 0.3}), {.max_steps = 30})[0], {x, values});
  const Var pair = noisy({2, 3, 3}, 3), positive = matmul(pair, swapaxes(pair, 1, 2)) + eye(3),
            exponent = scalar(0.3, f64);
  add("expm", linalg::expm(pair * doubles({0.1, 4}, Extents{2, 1, 1})), {pair});
  add("expm_symmetric", linalg::expm_symmetric(pair), {pair});
  add("sqrtm_symmetric", linalg::sqrtm_symmetric(positive), {pair});
  add("powm_symmetric", linalg::powm_symmetric(positive, exponent), {pair, exponent});
  add("slope of logm_symmetric", rop(linalg::logm_symmetric(positive), pair, pair), {pair});
  const Var second_fails = positive * doubles({1, 0}, Extents{2, 1, 1});
  add("cholesky or NaN", linalg::or_nan::cholesky(second_fails), {pair});
  add("inv or NaN", linalg::or_nan::inv(second_fails), {pair});
  add("solve_triangular or NaN", linalg::or_nan::solve_triangular(second_fails, pair), {pair});
  add("logm_symmetric or NaN", linalg::or_nan::logm_symmetric(second_fails), {pair});
  add("diag", linalg::diag(linalg::diag(x, 1), -2), {x});
  add("cross", linalg::cross(pair, positive[0][0]), {pair});
  for (const Var& a : {values, transpose(values)}) {
    const auto [q, r] = linalg::qr(a);
    const auto [u, s, vt] = linalg::svd(a);
    add("qr", concatenate({q, transpose(r)}), {values});
    add("svd", concatenate({u, expand_dims(s, 0), transpose(vt)}), {values});
    add("lstsq", linalg::lstsq(a, cos(a[{Slice{}, Slice{2}}])), {values});
  }
  all.push_back({"svdvals", {linalg::svdvals(x)}});
  const Var counts = integers({0, 3, 12, 1}), shapes = exp(3 * x[0]);
  add("log-densities",
      distributions::negative_binomial_logpmf(counts, shapes, distributions::LogMean(x[1])) +
          distributions::categorical_logpmf(rows[1], distributions::Logit(x)) +
          distributions::multivariate_normal_logpdf(x, 0, distributions::CholeskyFactor(x + 2 * eye(4))),
      {x});
  return all;
}

}  // namespace tenon::testing
