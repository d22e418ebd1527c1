// Minimisers at the edge of a cost's domain, and Lanczos on repeated eigenvalues.
#include <algorithm>
#include <numeric>

#include "faults/expect.hpp"

namespace tenon::faults {
namespace {

using curvature::Which;

// ---- Minimisers ----

curvature::Minimum minimise(bool is_newton, const Var& cost, const Var& p) {
  return is_newton ? curvature::newton_cg({{}, cost, {p}}, curvature::hessian({}, cost, {p}), {}, {.radius = 100})
                   : curvature::lbfgs({{}, cost, {p}});
}

TEST(Solvers, ALineSearchBacksOffFromAFailedCholesky) {
  const Var p = shared(Tensor::from<double>({3}, {1, 1}));
  EXPECT_TRUE(curvature::lbfgs({{}, sum(5 * p - 2 * log(linalg::cholesky(p))), {p}}).converged);
  near(p.value().to_vector<double>(), {0.2}, 1e-4);
}

TEST(Solvers, AFailedFactorisationIsTakenJustAsANan) {
  for (const bool is_newton : {false, true}) {
    const Var p = shared(Tensor::from<double>({3}, {1, 1})), q = shared(p.value());
    const curvature::Minimum failing = minimise(is_newton, sum(5 * p - 2 * log(linalg::cholesky(p))), p);
    const curvature::Minimum with_nan = minimise(is_newton, sum(5 * q - log(q)), q);
    EXPECT_TRUE(failing.converged);
    EXPECT_EQ(failing.evaluations, with_nan.evaluations);
    near(p.value().to_vector<double>(), q.value().to_vector<double>(), 1e-9);
  }
}

TEST(Solvers, MinimisersBackOffFromASingularMatrix) {
  for (const bool is_newton : {false, true}) {
    const Var p = shared(Tensor::from<double>({1}, {1, 1}));
    EXPECT_TRUE(minimise(is_newton, sum(25 * p + linalg::inv(relu(p))), p).converged);
    near(p.value().to_vector<double>(), {0.2}, 1e-4);
  }
}

TEST(Solvers, AMinimumBeyondTheEdgeLeavesTheBestPoint) {
  for (const bool is_newton : {false, true}) {
    const Var p = shared(Tensor::from<double>({1}, {1, 1})), cost = sum(square(square(linalg::cholesky(p)) + 1));
    const curvature::Minimum found = minimise(is_newton, cost, p);
    EXPECT_FALSE(found.converged);
    near({found.cost, eval(cost).item<double>()}, {1, 1});
  }
}

TEST(Solvers, AFailureAtTheStartOrOfAnotherKindIsThrown) {
  for (const bool is_newton : {false, true}) {
    const Var p = shared(Tensor::from<double>({-1}, {1, 1}));
    EXPECT_THROW(minimise(is_newton, sum(linalg::cholesky(p)), p), NumericError);
    const Var q = shared(vec({0})), table = constant(vec({1}));
    EXPECT_THROW(minimise(is_newton, sum(square(q - 9) + take(table, cast(q, i64), 0)), q), IndexError);
    EXPECT_EQ(q.value().item<double>(), 0);
  }
}

// ---- Lanczos ----

TEST(Solvers, LanczosFindsRepeatedEigenvalues) {  // Least squares with three outputs has each eigenvalue three times.
  const Var w = shared(Tensor::zeros({40, 3}, f64)), x = eye(40, f64) * sqrt(pow(0.8, arange(40, f64)));
  near(curvature::lanczos(curvature::hessian({}, 0.5 * sum(square(matmul(x, w) - 1)), {w}).at(), 3).values, {1, 1, 1},
       1e-3);
}

// These values, and 300 more that are spread evenly from 1 to 2.
Values beside_a_bulk(Values values) {
  for (int i = 0; i < 300; ++i) values.push_back(1 + i / 299.0);
  return values;
}

curvature::Operator diagonal_operator(const Values& values, DType dtype = f64) {
  const Tensor diagonal = vec(values, dtype);
  const Var v = input("v", dtype, diagonal.shape());
  return {{diagonal}, compile({v}, {v * constant(diagonal)})};
}

void expect_orthonormal(const std::vector<Tensors>& vectors) {
  for (std::size_t i = 0; i < vectors.size(); ++i)
    for (std::size_t j = 0; j <= i; ++j) {
      const Values u = vectors[i][0].to_vector<double>(), v = vectors[j][0].to_vector<double>();
      EXPECT_NEAR(std::inner_product(u.begin(), u.end(), v.begin(), 0.0), i == j ? 1 : 0, 1e-6);
    }
}

TEST(Solvers, LanczosFindsEveryCopyWithAVectorOfItsOwn) {
  struct Case {
    Values spectrum;
    Which which;
    Values want;
  };
  for (const auto& [spectrum, which, want] :
       std::vector<Case>{{beside_a_bulk({3, 3, 3, 3, 3, 3, 3, 2.5, 2.5}), Which::greatest, {3, 3, 3, 3, 3, 3, 3, 2.5}},
                         {beside_a_bulk({9, 7, 7, 5, 4}), Which::greatest, {9, 7, 7}},
                         {beside_a_bulk({0, 0, 0, 0.5, 0.7, 0.8}), Which::least, {0, 0, 0, 0.5}},
                         {beside_a_bulk({-5, 4, -5, 4, 3, -2.5}), Which::greatest_in_size, {-5, -5, 4, 4}},
                         {beside_a_bulk({3, 3 - 1e-6, 3 - 2e-6, 2.5, 2.4}), Which::greatest, {3, 3, 3}},
                         {Values(50, 1), Which::greatest, Values(30, 1)},
                         {{2, 1, 2, 1, 2, 1, 0, 0, 0, 0}, Which::greatest, {2, 2, 2, 1, 1}},
                         {{2, 2, 1, 1}, Which::least, {1, 1, 2, 2}}})
    for (const DType dtype : {f32, f64}) {
      SCOPED_TRACE(::testing::PrintToString(want));
      const curvature::Eigenpairs found =
          curvature::lanczos(diagonal_operator(spectrum, dtype), static_cast<int>(want.size()), {.which = which});
      EXPECT_TRUE(found.converged);
      for (std::size_t i = 0; i < want.size(); ++i) EXPECT_NEAR(found.values.at(i), want[i], 1e-4);
      expect_orthonormal(found.vectors);
    }
}

TEST(Solvers, RulingOutCopiesCostsFewSteps) {
  const curvature::Operator a = diagonal_operator(beside_a_bulk({9, 7, 5}));
  EXPECT_EQ(curvature::lanczos(a, 1).steps, 20);
  EXPECT_LE(curvature::lanczos(a, 3).steps, 30);
}

TEST(Solvers, LanczosHasNotConvergedWhileACopyMayBeMissing) {
  const curvature::Operator a = diagonal_operator(beside_a_bulk({2.5, 2.5, 2.4, 2.3}));
  int converged = 0;
  for (int max_steps = 3; max_steps < 40; ++max_steps) {
    const curvature::Eigenpairs found = curvature::lanczos(a, 3, {.max_steps = max_steps});
    converged += found.converged ? 1 : 0;
    if (found.converged) near(found.values, {2.5, 2.5, 2.4});
  }
  EXPECT_GT(converged, 0);
}

}  // namespace
}  // namespace tenon::faults
