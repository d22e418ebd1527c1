#include <cmath>
#include <numbers>

#include "curvature/dense.hpp"

namespace tenon::testing {
namespace {

using namespace curvature;

constexpr Likelihood gaussian = Likelihood::gaussian, categorical = Likelihood::categorical;

// The diagonal of J covariance J^T.
Tensor variances(const Var& x, const Tensor& batch, const Var& y, const Vars& parameters, const Tensor& covariance) {
  const Var flat = reshape(y, {-1});
  Vars columns;
  for (const Var& parameter : parameters) columns.push_back(reshape(jacobian(flat, parameter), {flat.dim(0), -1}));
  const Var j = concatenate(columns, 1);
  return compile({x}, {reshape(sum(dot(j, constant(covariance)) * j, 1), y.shape())})(batch)[0];
}

TEST(Laplace, IsBayesianLinearRegression) {
  constexpr double prior = 2, sigma = 0.5;
  constexpr int count = 300;  // More than one part.
  const Tensor points = data({count, 3}), tests = data({200, 3}, 4);
  const auto design = [](const Tensor& rows) {
    return concatenate({constant(rows), ones({rows.shape()[0], 1}, f64)}, 1);
  };
  const Var phi = design(points), targets = constant(data({count}, 5)) + sum(phi, 1);
  const Var covariance = linalg::inv(dot(transpose(phi), phi) / (sigma * sigma) + prior * eye(4, f64));
  const Var best = dot(covariance, dot(targets, phi)) / (sigma * sigma);
  // The targets are normal around 0, with this covariance.
  const Var marginal = dot(phi, transpose(phi)) / prior + sigma * sigma * eye(count, f64);
  const double constant_term = count * std::log(2 * std::numbers::pi);
  const Tensor evidence =
      eval(-(dot(targets, linalg::solve(marginal, targets)) + linalg::logabsdet(marginal) + constant_term) / 2);
  const Tensor log_likelihood =
      eval(-(sum(square((targets - dot(phi, best)) / sigma)) + constant_term) / 2 - count * std::log(sigma));

  const Var x = input("x", f64, {"n", 3}), w = shared(eval(best[Slice{0, 3}])), b = shared(eval(best[3]));
  const std::vector<Tensors> batches{{points.slice(0, 0, 10)}, {points.slice(0, 0, 0)}, {points.slice(0, 10, count)}};
  for (const Structure structure : {Structure::dense, Structure::kronecker}) {
    const Laplace posterior({x}, dot(x, w) + b, gaussian, {w, b}, batches,
                            {.structure = structure, .prior_precision = prior, .noise = sigma});
    expect_close(dense(posterior.covariance()), eval(covariance), 1e-13);
    const Prediction prediction = posterior.predict({tests});
    expect_close(prediction.mean, eval(dot(design(tests), best)), 1e-12);
    expect_close(prediction.variance, eval(sum(dot(design(tests), covariance) * design(tests), 1)), 1e-13);
    EXPECT_NEAR(posterior.log_marginal_likelihood(log_likelihood.item<double>()), evidence.item<double>(), 1e-9);
    EXPECT_EQ(posterior.predict({data({0, 3})}).variance.size(), 0);

    const double tuned = posterior.best_prior_precision();
    const auto evidence_at = [&](double precision) {
      return posterior.with_prior_precision(precision).log_marginal_likelihood(0);
    };
    EXPECT_GT(evidence_at(tuned), std::max(evidence_at(tuned * 0.999), evidence_at(tuned * 1.001)));
  }
}

// It has a convolution, a layer with a row for each step, one with a single row, and a parameter that is in no layer.
TEST(Laplace, EachStructureMatchesDenseMatricesWhetherOrNotTheBatchHasAName) {
  const Vars p{weights({2, 1, 2, 2}, 1), weights({2, 1, 1}, 2), weights({6, 2}, 3),
               weights({4, 3}, 4),       weights({3}, 5),       weights({}, 6)};
  const Tensor batch = data({4, 1, 3, 4}), tests = data({4, 1, 3, 4}, 8);
  for (const Dim& n : {Dim("n"), Dim(4)}) {
    const Var x = input("x", f64, {n, 1, 3, 4}), steps = reshape(tanh(conv2d(x, p[0]) + p[1]), {n, 2, 6});
    const Var y = (dot(reshape(tanh(dot(steps, p[2])), {n, 4}), p[3]) + p[4]) * exp(p[5]);
    const Var information = 4 * constant(dense(fisher({x}, y, categorical, p).at({batch}))), one = eye(38, f64);
    for (const Structure structure : {Structure::dense, Structure::diagonal, Structure::kronecker}) {
      const Var kept = structure == Structure::dense ? information
                       : structure == Structure::diagonal
                           ? information * one
                           : 4 * constant(dense(Kfac({x}, y, categorical, p).at({batch}).matrix()));
      const Tensor covariance = eval(linalg::inv(kept + 0.5 * one));
      const Laplace posterior =
          Laplace({x}, y, categorical, p, {{batch}}, {.structure = structure}).with_prior_precision(0.5);
      expect_close(dense(posterior.covariance()), covariance, 1e-11);
      expect_close(posterior.predict({tests}).variance, variances(x, tests, y, p, covariance), 1e-11);
      const Var log_ratio = linalg::logabsdet(kept / 0.5 + one);
      Var squares = zeros({}, f64);
      for (const Var& parameter : p) squares += sum(square(parameter));
      EXPECT_NEAR(posterior.log_marginal_likelihood(0), eval(-(0.5 * squares + log_ratio) / 2).item<double>(), 1e-10);
    }
  }
}

TEST(Laplace, TiedWeightsAndLookups) {
  const Var words = input("words", i64, {"n", 2}), table = weights({5, 3}, 1);
  const Var y = dot(tanh(sum(table[words], 1)), transpose(table));
  const Tensor batch = labels({7, 2}, 5, 2);
  const Laplace posterior({words}, y, categorical, {table}, {{batch}});
  expect_close(posterior.predict({batch}).variance, variances(words, batch, y, {table}, dense(posterior.covariance())),
               1e-11);
}

TEST(Laplace, ExamplesThatInteractAreNoticed) {
  const Var x = input("x", f64, {"n", 2}), w = weights({2}, 1), y = dot(x - mean(x, 0), w);
  const Tensor batch = data({5, 2});
  EXPECT_ERROR(Error, "examples_interact", Laplace({x}, y, gaussian, {w}, {{batch}}));
  const Laplace posterior({x}, y, gaussian, {w}, {{batch}}, {.structure = Structure::dense, .examples_interact = true});
  const Tensor covariance =
      eval(linalg::inv(5 * constant(dense(fisher({x}, y, gaussian, {w}).at({batch}))) + eye(2, f64)));
  expect_close(posterior.predict({batch}).variance, variances(x, batch, y, {w}, covariance), 1e-12);
}

TEST(Laplace, BadInputIsRefused) {
  const Var x = input("x", f32, {"n", 2}), w = shared(Tensor::zeros({2})), y = dot(x, w);
  const std::vector<Tensors> batches{{noise({3, 2}, 1)}};
  EXPECT_ERROR(Error, "prior precision", Laplace({x}, y, gaussian, {w}, batches, {.prior_precision = 0}));
  EXPECT_ERROR(Error, "only a Gaussian", Laplace({x}, y, Likelihood::bernoulli, {w}, batches, {.noise = 2}));
  EXPECT_ERROR(ShapeError, "no examples", Laplace({x}, y, gaussian, {w}, {}));
  const Laplace posterior({x}, y, gaussian, {w}, batches);
  EXPECT_ERROR(TypeError, "\"x\" is f32[n, 2]", posterior.predict({data({3, 2})}));
  EXPECT_ERROR(NumericError, "all 0", posterior.best_prior_precision());
}

}  // namespace
}  // namespace tenon::testing
