// The curvature tools across ranks. The reference is one process with the whole batch, and all ranks must agree
// exactly.
#include "support/ranks.hpp"

#include "ops/build.hpp"
#include "support/shares.hpp"

namespace tenon::testing {
namespace {

using namespace curvature;
using distributed::Group;

struct Classifier {
  explicit Classifier(SharedBatch& given) {
    const nn::Linear first(given.store["first"], 3, 4), second(given.store["second"], 4, 2);
    logits = second(tanh(first(given.examples({3}))));
    weights = given.store.parameters();
    loss = nn::cross_entropy(logits, given.labels({}, 2));
    for (const Var& weight : weights) {
      loss += 0.1 * sum(square(weight));
      direction.push_back(eval(cos(7 * weight)));
    }
  }

  Tensors values() const { return compile({}, weights)(); }

  Var logits, loss;
  Vars weights;
  Tensors direction;
};

Tensor as_tensor(const Numbers& numbers) { return Tensor::from<double>(numbers, {std::ssize(numbers)}); }

void expect_same_for_classifier(
    const std::function<Tensors(const Classifier&, SharedBatch&, const CompileOptions&)>& work,
    double tolerance = 1e-10, Location where = Location::current()) {
  expect_same_on_ranks(
      {5, 0, 2},
      [&](SharedBatch& given, const Group& ranks) { return work(Classifier(given), given, {.ranks = ranks}); },
      tolerance, where);
}

TEST(CurvatureOnRanks, Matrices) {
  expect_same_for_classifier([](const Classifier& net, SharedBatch& given, const CompileOptions& options) {
    const auto product = [&](const Vars& vector) { return hvp(net.loss, net.weights, vector); };
    Tensors products;
    for (const Matrix& matrix :
         {hessian(given.inputs, net.loss, net.weights, options),
          gauss_newton(given.inputs, nn::cross_entropy(net.logits, given.inputs[1]), net.logits, net.weights, options),
          fisher(given.inputs, net.logits, Likelihood::categorical, net.weights, options),
          empirical_fisher(given.inputs, logsumexp(net.logits, 1), net.weights, options),
          Matrix(given.inputs, net.weights, product, options)})
      products = joined(products, matrix.at(given.arguments)(net.direction));
    return products;
  });
}

TEST(CurvatureOnRanks, HessianThroughALoopAndBatchNorm) {
  expect_same_on_ranks({1, 3, 0, 2}, [](SharedBatch& given, const Group& ranks) {
    const Var last = nn::GRU(given.store["gru"], 2, 3)(given.examples({4, 2}), given.mode).state[0][0];
    const Var loss = mean(sin(nn::BatchNorm(given.store["norm"], 3)(last, given.mode) + given.examples({3})));
    const Vars weights = given.store.parameters();
    return hessian(given.inputs, loss, weights, {.ranks = ranks}).at(given.arguments)(compile({}, weights)());
  });
}

TEST(CurvatureOnRanks, SolversAndEstimates) {
  expect_same_for_classifier(
      [](const Classifier& net, SharedBatch& given, const CompileOptions& options) {
        const Operator a = hessian(given.inputs, net.loss, net.weights, options).at(given.arguments).damped(2);
        const Solution solution = conjugate_gradients(a, net.direction);
        EXPECT_TRUE(solution.converged);
        return joined(solution.x, {as_tensor(lanczos(a, 2).values),
                                   as_tensor({hutchinson_trace(a, {.probes = 5}).value, 1.0 * solution.steps})});
      },
      1e-8);
}

TEST(CurvatureOnRanks, Minimisers) {
  expect_same_for_classifier(
      [](const Classifier& net, SharedBatch& given, const CompileOptions& options) {
        const Problem problem(given.inputs, net.loss, net.weights, options);
        const Minimum first = lbfgs(problem, given.arguments, {.max_steps = 3});
        const Minimum second =
            newton_cg(problem, hessian(given.inputs, net.loss, net.weights, options), given.arguments);
        EXPECT_TRUE(second.converged);
        return joined(net.values(),
                      {as_tensor({first.cost, 1.0 * first.evaluations, second.cost, 1.0 * second.products})});
      },
      1e-8);
}

TEST(CurvatureOnRanks, Kfac) {
  expect_same_on_ranks({2, 0, 3}, [](SharedBatch& given, const Group& ranks) {
    const nn::Conv2d conv(given.store["conv"], 1, 2, 2);
    const nn::Linear head(given.store["head"], 8, 3);
    const Var features = reshape(tanh(conv(given.examples({1, 3, 3}))), {given.batch, 8});
    const Var logits =
        head(features) + nn::Embedding(given.store["table"], 4, 3)(given.labels({}, 4)) * exp(given.weight({3}));
    const Vars weights = given.store.parameters();
    Tensors products;
    for (const int samples : {0, 2}) {
      const Kfac kfac(given.inputs, logits, Likelihood::categorical, weights, {.samples = samples}, {.ranks = ranks});
      products = joined(products, kfac.at(given.arguments).inverse(0.1)(compile({}, weights)()));
    }
    return products;
  });
}

TEST(CurvatureOnRanks, Laplace) {
  for (const Structure structure : {Structure::kronecker, Structure::diagonal, Structure::dense})
    expect_same_for_classifier([&](const Classifier& net, SharedBatch& given, const CompileOptions& options) {
      const Laplace posterior({given.inputs[0]}, net.logits, Likelihood::categorical, net.weights,
                              {{given.arguments[0]}}, {.structure = structure}, options);
      return joined(posterior.covariance()(net.direction),
                    {posterior.predict({Tensor::full({2, 3}, 0.5, f64)}).variance,
                     as_tensor({posterior.best_prior_precision()})});
    });
}

TEST(CurvatureOnRanks, WhatCannotBeSharedOutIsRefused) {
  const Var w = shared(Tensor::full({2, 2}, 1.0, f64), "w"), fixed = input("x", f64, {4, 2}),
            x = input("x", f64, {"n", 2});
  EXPECT_ERROR(ShapeError, "must be one name", on_ranks(2, [&](const Group& ranks) {
                 hessian({fixed}, sum(matmul(fixed, w)), {w}, {.ranks = ranks});
               }));
  EXPECT_ERROR(Error, "cannot interact", on_ranks(2, [&](const Group& ranks) {
                 const Laplace refused({x}, matmul(x, w), Likelihood::gaussian, {w}, {}, {.examples_interact = true},
                                       {.ranks = ranks});
               }));
}

TEST(CompileOnRanks, AWholeStepTakesOneOption) {
  expect_same_on_ranks({0, 3, 2}, [](SharedBatch& given, const Group& ranks) {
    const nn::BatchNorm norm(given.store["norm"], 3);
    const Var w = given.weight({3}),
              loss = mean(sin(nn::dropout(norm(given.examples({3}), given.mode), 0.2, given.mode) * w));
    const Updates updates = joined(given.mode.updates(), {{w, w - 0.5 * grad(loss, w)}});
    const Function step = compile(given.inputs, {loss}, {.updates = updates, .ranks = ranks});
    step(given.arguments);
    return joined(step(given.arguments), {w.value(), norm.running_var.value()});
  });
}

}  // namespace
}  // namespace tenon::testing
