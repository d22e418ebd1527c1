// Matrix-free operators, solvers and minimisers, on problems with known answers.
#include "expect.hpp"

namespace released {
namespace {

using namespace tenon::curvature;

Operator scaling_by(const Numbers& factors) {
  return {{tensor_of(factors)},
          [factors](const Tensors& vector) { return Tensors{eval(constant(vector[0]) * reals(factors))}; }};
}

void operators() {
  const Operator a = scaling_by({1, 2});
  expect_values(a({tensor_of({3, 4})})[0], {3, 8});
  expect_values(a.damped(10)({tensor_of({3, 4})})[0], {33, 48});
  expect(a.types() == std::vector{TensorType{f64, {2}}});
}

void matrices() {
  const Var x = input("x", f64, {"n", 2}), w = shared(tensor_of({0, 0}), "w"), outputs = dot(x, w);
  const Tensors data{tensor_of({1, 0, 1, 2}, {2, 2})}, ones_vector{tensor_of({1, 1})};
  // Each is a multiple of x^T x, whose product with that vector is 4, 6.
  const auto expect_multiple = [&](const Matrix& matrix, double multiple, Location where = Location::current()) {
    expect_values(matrix.at(data)(ones_vector)[0], {4 * multiple, 6 * multiple}, f64_tolerance, where);
  };
  const CompileOptions plain{.optimize = Optimize::none};
  expect_multiple(Matrix({x}, {w}, [&](const Vars& v) { return Vars{dot(dot(x, v[0]), x)}; }, plain), 1);
  expect_multiple(curvature::hessian({x}, sum(square(outputs)), {w}), 2);
  expect_multiple(gauss_newton({x}, sum(exp(outputs)), outputs, {w}, plain), 1);
  expect_multiple(fisher({x}, outputs, Likelihood::gaussian, {w}), 0.5);
  expect_multiple(fisher({x}, outputs, Likelihood::bernoulli, {w}, plain), 0.125);
  expect_multiple(fisher({x}, stack({outputs, zeros_like(outputs)}, 1), Likelihood::categorical, {w}), 0.125);
  expect_multiple(empirical_fisher({x}, 3 * outputs, {w}), 4.5);
  expect_values(curvature::hessian({}, sum(exp(2 * w)), {w}, plain).at()(ones_vector)[0], {4, 4});
}

void linear_systems() {
  const Operator a = scaling_by({1, 2, 4});
  const Tensors b{tensor_of({1, 1, 1})};
  const Solution solution = conjugate_gradients(a, b);
  expect(solution.converged && !solution.reason.empty() && solution.steps > 1 && solution.residual <= 1e-5);
  expect_values(solution.x[0], {1, 0.5, 0.25}, 1e-4);
  expect(!conjugate_gradients(a, b, {.max_steps = 1}).converged);
  // With the exact inverse, one step is enough.
  const SolveOptions helped{.max_steps = 1,
                            .tolerance = 1e-10,
                            .initial = {tensor_of({5, 5, 5})},
                            .preconditioner = scaling_by({1, 0.5, 0.25})};
  expect_values(conjugate_gradients(a, b, helped).x[0], {1, 0.5, 0.25});
}

void spectra() {
  const Operator a = scaling_by({-9, 1, 2, 3, 7});
  const Eigenpairs top = lanczos(a, 2);
  expect(top.converged && top.steps > 0 && top.residuals.at(0) <= 1e-3);
  expect_values(tensor_of(top.values), {7, 3}, 1e-4);
  expect_values(abs(constant(top.vectors.at(0)[0])), {0, 0, 0, 0, 1}, 1e-3);
  const auto extreme = [&](Which which) {
    return lanczos(a, 1, LanczosOptions{.which = which, .max_steps = 50, .tolerance = 1e-8, .seed = 5}).values.at(0);
  };
  expect_values(tensor_of({extreme(Which::greatest), extreme(Which::least), extreme(Which::greatest_in_size)}),
                {7, -9, -9}, 1e-6);

  const Density density = spectral_density(a, DensityOptions{.steps = 5, .probes = 2, .seed = 1});
  expect(std::ranges::is_sorted(density.values));
  expect_values(sum(reals(density.weights)), {1}, 1e-6);
  expect_near(density.values.at(0), -9, 1e-6);
  expect(density(7, 0.1) > 1000 * density(5, 0.1) && !spectral_density(a).values.empty());

  // Random signs are exact on a diagonal matrix.
  const auto [total, total_error] = hutchinson_trace(a);
  expect_values(tensor_of({total, total_error}), {4, 0}, 1e-6);
  const Estimate<Tensors> entries = hutchinson_diagonal(a, ProbeOptions{.probes = 3, .seed = 2});
  expect_values(entries.value[0], {-9, 1, 2, 3, 7});
  expect_values(entries.standard_error[0], {0, 0, 0, 0, 0}, 1e-6);
}

void minimisers() {
  // Rosenbrock's valley, whose floor is at a, a^2.
  const Var a = input("a", f64, {}), w = shared(tensor_of({-1, 1}), "w");
  const Var cost = square(a - w[0]) + 10 * square(w[1] - square(w[0]));
  const Tensors arguments{Tensor::scalar<double>(2)};
  const Problem problem({a}, cost, {w}, {.device = Device::cpu()});
  expect(problem.parameters()[0].is(w));
  expect_values(problem.function()(arguments)[0], {9});
  expect_values(problem.function()(arguments)[1], {-6, 0});

  int asked = 0;
  const auto count = [&](const Minimum&) { return ++asked > 0; };
  const Minimum first =
      lbfgs(problem, arguments, LbfgsOptions{.max_steps = 200, .tolerance = 1e-7, .history = 5, .keep_going = count});
  expect(first.converged && !first.reason.empty() && first.gradient <= 1e-7 && first.cost < 1e-9);
  expect(asked > 0 && first.steps > 0 && first.evaluations >= first.steps);
  expect_values(w, {2, 4}, 1e-5);

  w.set_value(tensor_of({-1, 1}));
  const Matrix second_derivatives = curvature::hessian({a}, cost, {w});
  const Minimum stopped = newton_cg(problem, second_derivatives, arguments,
                                    {.keep_going = [](const Minimum& so_far) { return so_far.steps < 2; }});
  expect(!stopped.converged && stopped.steps == 2 && stopped.products > 0 && stopped.radius > 0);
  const NewtonOptions onwards{.max_steps = 200, .tolerance = 1e-7, .max_products = 10, .radius = stopped.radius};
  expect(newton_cg(problem, second_derivatives, arguments, onwards).converged);
  expect_values(w, {2, 4}, 1e-5);

  const Var bowl = sum(square(w - 1));
  expect(lbfgs(Problem({}, bowl, {w})).converged);
  expect(newton_cg(Problem({}, bowl, {w}), curvature::hessian({}, bowl, {w})).converged);
  expect_values(w, {1, 1}, 1e-4);
}

int run_program(int argc, char** argv) {
  return run_checks(argc, argv, {operators, matrices, linear_systems, spectra, minimisers});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
