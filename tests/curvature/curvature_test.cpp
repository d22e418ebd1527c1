// Matrix-free operators and solvers, against dense matrices.
#include <gmock/gmock.h>

#include <numeric>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;

// A small network over one flat vector, so that `hessian` and `jacobian` give the dense matrices.
struct Network {
  Vars weights{shared(noise({3, 4}, 1, 1, f64)), shared(noise({4, 2}, 2, 1, f64))};
  Var x = input("x", f64, {"n", 3}), flat = concatenate({reshape(weights[0], {12}), reshape(weights[1], {8})});
  Var outputs = dot(tanh(dot(x, reshape(flat[Slice{0, 12}], {3, 4}))), reshape(flat[Slice{12}], {4, 2}));
  Var losses = -log_softmax(outputs)[{Slice{}, 0}], loss = mean(losses);
  Tensor data = noise({7, 3}, 3, 1, f64);

  Tensor dense(const Var& matrix) const { return compile({x}, {matrix})(data)[0]; }
  curvature::Operator hessian_operator() const { return curvature::hessian({x}, loss, weights).at({data}); }
};

Tensors as_vector(const Tensor& flat) {
  return {flat.slice(0, 0, 12).reshape({3, 4}), flat.slice(0, 12, 20).reshape({4, 2})};
}
Var as_flat(const Tensors& vector) {
  return concatenate({reshape(constant(vector[0]), {12}), reshape(constant(vector[1]), {8})});
}

void expect_matrix(const curvature::Operator& a, const Tensor& dense, Location where = Location::current()) {
  for (const int seed : {4, 5}) {
    const Tensor v = noise({20}, seed, 1, f64);
    expect_close(eval(as_flat(a(as_vector(v)))), eval(dot(constant(dense), constant(v))), 1e-12, where);
  }
}

curvature::Operator diagonal_operator(const Numbers& values, DType dtype = f64) {
  const Tensor diagonal = Tensor::from(values, {std::ssize(values)}).astype(dtype);
  const Var v = input("v", dtype, diagonal.shape());
  return {{diagonal}, compile({v}, {v * constant(diagonal)})};
}

TEST(Curvature, OperatorsAreTheDenseMatrices) {
  using enum curvature::Likelihood;
  const Network net;
  const Var j = jacobian(net.outputs, net.flat), p = softmax(net.outputs), g = jacobian(net.losses, net.flat);
  const Var centred = j - einsum("nc,nci->ni", {p, j})[{Slice{}, newaxis}], n = cast(net.x.dim(0), f64);
  const Tensor fisher = net.dense(einsum("nc,nci,ncj->ij", {p, centred, centred}) / n);
  const auto fisher_under = [&](curvature::Likelihood likelihood) {
    return curvature::fisher({net.x}, net.outputs, likelihood, net.weights).at({net.data});
  };
  expect_matrix(net.hessian_operator(), net.dense(hessian(net.loss, net.flat)));
  expect_matrix(net.hessian_operator().damped(2), net.dense(hessian(net.loss, net.flat) + 2 * eye(20, f64)));
  expect_matrix(curvature::gauss_newton({net.x}, net.loss, net.outputs, net.weights).at({net.data}), fisher);
  expect_matrix(fisher_under(categorical), fisher);
  expect_matrix(fisher_under(gaussian), net.dense(einsum("nci,ncj->ij", {j, j}) / n));
  expect_matrix(fisher_under(bernoulli),
                net.dense(einsum("nc,nci,ncj->ij", {sigmoid(net.outputs) * sigmoid(-net.outputs), j, j}) / n));
  expect_matrix(curvature::empirical_fisher({net.x}, net.losses, net.weights).at({net.data}),
                net.dense(dot(transpose(g), g) / n));
  EXPECT_ERROR(ShapeError, "tensor 1 of the vector must be f64[4, 2], but is f64[3, 4]",
               net.hessian_operator()({net.weights[0].value(), net.weights[0].value()}));
}

TEST(Curvature, TheForwardPassRunsOnceInsideLoopsToo) {
  int calls = 0;
  const Primitive counted("counted", {[](const Vars& x) { return TensorType{x[0].dtype(), x[0].shape()}; },
                                      [&](const Tensors& x, const Tensor& y) {
                                        ++calls;
                                        std::ranges::copy(x[0].data<double>(), y.data<double>().begin());
                                      },
                                      [](const Vars&, const Var&, const Vars& dx) { return dx[0]; }});
  const Var w = shared(noise({3, 3}, 1, 1, f64)), x = input("x", f64, {"time", 3});
  const auto cell = [&](const Vars& h, const Vars& item) { return Step{{tanh(counted({dot(h[0], w) + item[0]}))}}; };
  const Tensor data = noise({5, 3}, 2, 1, f64), v = noise({3, 3}, 3, 1, f64);
  for (const Var& y : {tanh(counted({dot(x, w)})), scan(cell, {ones({3}, f64)}, {x}).carry[0]}) {
    const Var cost = sum(exp(y));
    const Tensors expected =
        compile({x}, {hvp(cost, w, constant(v)), gauss_newton_vp(cost, y, {w}, {constant(v)})[0]})(data);
    const std::vector operators{curvature::hessian({x}, cost, {w}).at({data}),
                                curvature::gauss_newton({x}, cost, y, {w}).at({data})};
    const Tensor kept = w.value();
    w.set_value(v);
    calls = 0;
    for (std::size_t i = 0; i < 2; ++i) expect_close(operators[i]({v})[0], expected[i], 1e-12);
    EXPECT_EQ(calls, 0);
    w.set_value(kept);
  }
}

TEST(Curvature, ConjugateGradientsSolveOrSayWhyNot) {
  const Network net;
  const Tensor b = noise({20}, 6, 1, f64), dense = net.dense(hessian(net.loss, net.flat) + 2 * eye(20, f64));
  const curvature::Operator a = net.hessian_operator().damped(2);
  const curvature::Solution solved = curvature::conjugate_gradients(a, as_vector(b), {.tolerance = 1e-12});
  EXPECT_TRUE(solved.converged);
  expect_close(eval(as_flat(solved.x)), eval(linalg::solve(constant(dense), constant(b))), 1e-10);
  EXPECT_EQ(curvature::conjugate_gradients(a, as_vector(b), {.initial = solved.x}).steps, 0);
  EXPECT_FALSE(curvature::conjugate_gradients(a, as_vector(b), {.max_steps = 1}).converged);
  EXPECT_THAT(curvature::conjugate_gradients(a.damped(-2), as_vector(b)).reason, HasSubstr("not positive definite"));

  const Tensors ones{Tensor::full({3}, 1, f64)};
  EXPECT_EQ(curvature::conjugate_gradients(diagonal_operator({1, 100, 1e4}), ones,
                                           {.preconditioner = diagonal_operator({1, 0.01, 1e-4})})
                .steps,
            1);
  EXPECT_ERROR(ShapeError, "the preconditioner's vector must be f64[2]",
               curvature::conjugate_gradients(diagonal_operator({1, 2, 3}), ones,
                                              {.preconditioner = diagonal_operator({1, 2})}));
  const curvature::Solution tiny =
      curvature::conjugate_gradients(diagonal_operator({1, 2, 4}), {Tensor::full({3}, 1e-200, f64)});
  EXPECT_TRUE(tiny.converged);
  EXPECT_NEAR(tiny.x[0].to_vector<double>()[2] * 1e200, 0.25, 1e-9);
  const curvature::Solution rounded = curvature::conjugate_gradients(
      diagonal_operator(numbers_of(noisy({50}, 1) + 2), f32), {noise({50}, 1)}, {.tolerance = 1e-12});
  EXPECT_FALSE(rounded.converged);
  EXPECT_THAT(rounded.reason, HasSubstr("rounding"));
}

TEST(Curvature, LanczosFindsTheExtremeEigenpairs) {
  const Network net;
  const Var dense = constant(net.dense(hessian(net.loss, net.flat)));
  const Numbers values = numbers_of(linalg::eigh(dense).values);
  const curvature::Eigenpairs top = curvature::lanczos(net.hessian_operator(), 3, {.tolerance = 1e-10});
  EXPECT_TRUE(top.converged);
  for (std::size_t i = 0; i < 3; ++i) {
    EXPECT_NEAR(top.values[i], values[19 - i], 1e-10);
    expect_same(dot(dense, as_flat(top.vectors[i])), top.values[i] * as_flat(top.vectors[i]), 1e-9);
  }
  EXPECT_NEAR(curvature::lanczos(net.hessian_operator(), 1, {.which = curvature::Which::least}).values[0], values[0],
              1e-6);
  EXPECT_FALSE(curvature::lanczos(net.hessian_operator(), 3, {.max_steps = 4}).converged);
  EXPECT_THAT(
      curvature::lanczos(diagonal_operator({1, 5, 1, 5, -7, 1}), 3, {.which = curvature::Which::greatest_in_size})
          .values,
      ::testing::Pointwise(::testing::DoubleNear(1e-9), {-7, 5, 5}));
  EXPECT_TRUE(curvature::lanczos(diagonal_operator({0, 0, 0}), 2).converged);
  // One great eigenvalue must not make the others count as found.
  EXPECT_THAT(curvature::lanczos(diagonal_operator({1e6, 1, 2, 3, 4, 5, 6, 7}), 2).values,
              ::testing::Pointwise(::testing::DoubleNear(1e-6), {1e6, 7.0}));
}

TEST(Curvature, EstimatesLieWithinTheirErrors) {
  const Network net;
  const Var dense = constant(net.dense(hessian(net.loss, net.flat)));
  const auto [total, error] = curvature::hutchinson_trace(net.hessian_operator(), {.probes = 2000});
  EXPECT_NEAR(total, numbers_of(trace(dense))[0], 4 * error);
  EXPECT_NEAR(error, numbers_of(sqrt(2 * (sum(square(dense)) - sum(square(diagonal(dense)))) / 2000))[0], error / 5);
  const auto [entries, errors] = curvature::hutchinson_diagonal(net.hessian_operator(), {.probes = 2000});
  EXPECT_LT(numbers_of(amax(abs(as_flat(entries) - diagonal(dense)) / as_flat(errors)))[0], 4);

  const curvature::Density density = curvature::spectral_density(net.hessian_operator(), {.steps = 20, .probes = 500});
  for (const double x : {-0.3, 0.0, 0.2}) {
    const Var bumps = exp(-square((linalg::eigh(dense).values - x) / 0.2) / 2) / (0.2 * std::sqrt(2 * M_PI));
    EXPECT_NEAR(density(x, 0.2), numbers_of(mean(bumps))[0], 0.04);
  }
  EXPECT_NEAR(std::accumulate(density.weights.begin(), density.weights.end(), 0.0), 1, 1e-12);
}

struct Valley {
  explicit Valley(DType dtype) : w(shared(Tensor::from<double>({-1.2, 1, -1.2, 1, -1.2, 1}, {6}).astype(dtype))) {}
  Var w, cost = 1 + sum(100 * square(w[Slice{1, {}, 2}] - square(w[Slice{0, {}, 2}])) + square(1 - w[Slice{0, {}, 2}]));
  curvature::Problem problem{{}, cost, {w}};
};

TEST(Curvature, MinimisersFindTheFloorOfRosenbrocksValley) {
  for (const auto& [dtype, tolerance] : {std::pair(f64, 1e-10), {f32, 1e-3}})
    for (const bool is_newton : {false, true}) {
      const Valley valley(dtype);
      const curvature::Minimum found =
          is_newton ? curvature::newton_cg(valley.problem, curvature::hessian({}, valley.cost, {valley.w}), {},
                                           {.tolerance = tolerance})
                    : curvature::lbfgs(valley.problem, {}, {.tolerance = tolerance});
      EXPECT_TRUE(found.converged) << found.reason;
      EXPECT_LT(found.evaluations, 100);
      expect_close(valley.w.value(), Tensor::full({6}, 1, dtype), 10 * tolerance);
    }
}

TEST(Curvature, MinimisersSayWhyTheyStoppedShortAndStepBackFromNan) {
  const Valley valley(f64);
  const curvature::Minimum early = curvature::lbfgs(valley.problem, {}, {.max_steps = 3});
  EXPECT_FALSE(early.converged);
  EXPECT_EQ(early.reason, "it ran out of steps");
  EXPECT_EQ(early.cost, eval(valley.cost).item<double>());

  const Var w = shared(Tensor::scalar<double>(0.5)), barrier = 30 * w - log(w);
  EXPECT_TRUE(curvature::lbfgs({{}, barrier, {w}}).converged);
  w.set_value(Tensor::scalar<double>(0.5));
  EXPECT_TRUE(curvature::newton_cg({{}, barrier, {w}}, curvature::hessian({}, barrier, {w})).converged);
  EXPECT_NEAR(w.value().item<double>(), 1.0 / 30, 1e-7);
  EXPECT_THAT(curvature::lbfgs({{}, log(-w), {w}}).reason, HasSubstr("not finite"));
  EXPECT_FALSE(curvature::lbfgs({{}, abs(w - 0.3) + w / 2, {w}}, {}, {.max_steps = 50}).converged);
}

}  // namespace
}  // namespace tenon::testing
