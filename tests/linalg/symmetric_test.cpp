#include <cmath>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using namespace linalg;

struct Case {
  const char* name;
  std::function<Var(const Var&)> of_matrix, of_number;
};

std::vector<Case> cases() {
  return {{"exp", [](const Var& a) { return expm_symmetric(a); }, [](const Var& x) { return exp(x); }},
          {"log", [](const Var& a) { return logm_symmetric(a); }, [](const Var& x) { return log(x); }},
          {"sqrt", [](const Var& a) { return sqrtm_symmetric(a); }, [](const Var& x) { return sqrt(x); }},
          {"power", [](const Var& a) { return powm_symmetric(a, -1.3); }, [](const Var& x) { return pow(x, -1.3); }}};
}

Var symmetric_noise(std::int64_t size, int seed) {
  const Var x = noisy({size, size}, seed);
  return (x + transpose(x)) / 2;
}

// With those of a reflection as its eigenvectors.
Var with_eigenvalues(const Var& values) {
  const Var v = arange(values.dim(0), values.dtype()) + 1, q = eye(v.dim(0)) - 2 * outer(v, v) / dot(v, v);
  return matmul(q * values, q);
}

// The value, and so many derivatives along a line.
Vars along(const std::function<Var(const Var&)>& f, const Var& a, const Var& direction, int order) {
  const Var t = scalar(0, a.dtype());
  Vars found{f(a + t * direction)};
  while (std::ssize(found) <= order) found.push_back(rop(found.back(), t, ones_like(t)));
  return found;
}

class SymmetricFunction : public ::testing::TestWithParam<int> {
 protected:
  const Case function_ = cases().at(static_cast<std::size_t>(GetParam()));
};
INSTANTIATE_TEST_SUITE_P(, SymmetricFunction, ::testing::Range(0, 4),
                         [](const auto& row) { return cases().at(static_cast<std::size_t>(row.param)).name; });

TEST_P(SymmetricFunction, AppliesToEachEigenvalue) {
  for (const DType dtype : {f32, f64})
    for (const std::int64_t size : {1, 3, 40}) {
      const Var values = 0.5 + floor(arange(size, dtype) / 2) / size * scalar(3, dtype);
      expect_same(function_.of_matrix(with_eigenvalues(values)), with_eigenvalues(function_.of_number(values)),
                  dtype == f32 ? 5e-6 : 1e-13);
    }
}

// A multiple of the identity commutes with everything, so the derivative of order k is the number's, times E^k.
TEST_P(SymmetricFunction, HasTheDerivativesOfANumberAtAMultipleOfTheIdentity) {
  const Var c = scalar(1.5, f64), e = symmetric_noise(3, 1);
  Vars expected = along(function_.of_number, c, ones_like(c), 4);
  Var power = eye(3, f64);
  for (Var& term : expected) term *= std::exchange(power, matmul(power, e));
  expect_all_same(along(function_.of_matrix, c * eye(3), e, 4), expected, 1e-13);
}

TEST_P(SymmetricFunction, PassesTheCheckAtEqualAndNearlyEqualEigenvalues) {
  const Var all =
      stack({eye(3, f64), with_eigenvalues(doubles({1, 2, 2})), with_eigenvalues(doubles({1, 1 + 1e-9, 3}))});
  check_derivatives([&](const Vars& x) { return Vars{function_.of_matrix(x[0])}; }, {value_of(all)});
}

// Along a diagonal each entry is on its own, however far apart they are.
TEST_P(SymmetricFunction, KeepsTheDigitsOfSmallEigenvalues) {
  const Var values = doubles({1e-40, 1e-9, 1, 200}), ones = ones_like(values);
  const Vars found = along(function_.of_matrix, diag(values), diag(values), 2);
  const Vars expected = along(function_.of_number, values, values, 2);
  for (const std::size_t order : {1U, 2U}) expect_same(diag(found[order]) / expected[order], ones, 1e-12);
}

TEST_P(SymmetricFunction, TakesLanesAndNamedExtents) {
  const Var x = fed(noise({2, 3, 3}, 1, 0.2, f64), {"batch", "n", "n"}), a = x + eye("n");
  const auto with_slopes = [&](const Vars& m) {
    const Var y = function_.of_matrix(m[0]), cost = sum(sin(y));
    return Vars{y, grad(cost, m[0]), hvp(cost, m[0], m[0])};
  };
  expect_all_same(vmap(with_slopes, {a}), with_slopes({a}));
  const Function f = compile({x}, with_slopes({a}));
  for (const Extents& shape : {Extents{0, 2, 2}, {2, 0, 0}}) EXPECT_EQ(f(Tensor::zeros(shape, f64))[2].shape(), shape);
}

TEST_P(SymmetricFunction, WorksInsideALoopAndABranch) {
  const Var a = eye(2) + noisy({3, 2, 2}, 1) / 4;
  const auto add = [&](const Vars& total, const Vars& m) {
    return Step{cond(
        m[0][0][0] > 0, [&] { return Vars{total[0] + sum(sin(function_.of_matrix(m[0])))}; }, [&] { return total; })};
  };
  const Var stepped = scan(add, {zeros({}, f64)}, {a}).carry[0], at_once = sum(sin(function_.of_matrix(a)));
  expect_same(grad(sum(square(grad(stepped, a))), a), grad(sum(square(grad(at_once, a))), a));
}

// No step of these references divides by a gap, and the direction does not commute with the matrix.
TEST(SymmetricFunctions, UndoOneAnotherToTheThirdOrderAtAnyGap) {
  Vars all;
  for (const double gap : {0.0, 1e-15, 1e-12, 1e-8, 1e-5, 1e-2, 1.0})
    all.push_back(with_eigenvalues(doubles({0.3, 2, 2 + gap, 2 + 2.5 * gap})));
  const auto zeros = [](const Var& m) {
    const Var root = sqrtm_symmetric(m), third = powm_symmetric(m, 1.0 / 3);
    return stack({expm_symmetric(m) - expm(m), expm(logm_symmetric(m)) - m, matmul(root, root) - m,
                  matmul(third, matmul(third, third)) - m});
  };
  for (const Tensor& errors : values_of(along(zeros, stack(all), symmetric_noise(4, 2), 3)))
    expect_close(errors, Tensor::zeros(errors.shape(), f64), 1e-11);
}

TEST(SymmetricFunctions, GiveTheHessianOfTheLogDeterminant) {
  const Var a = fed(value_of(with_eigenvalues(doubles({2, 2, 5})))), s = (a + transpose(a)) / 2;
  expect_same(hessian(trace(logm_symmetric(a)), a), hessian(logabsdet(s), a), 1e-14);
  const Var narrow = cast(a, f32);
  expect_same(cast(hessian(trace(logm_symmetric(narrow)), narrow), f64), hessian(logabsdet(s), a), 1e-6);
}

TEST(SymmetricFunctions, PassTheCheckInEveryModeToTheThirdOrder) {
  check_derivatives([](const Vars& x) { return Vars{logm_symmetric(x[0]) + sqrtm_symmetric(x[0])}; },
                    {value_of(eye(2, f64))}, {.order = 3});
}

TEST(SymmetricPower, HasDerivativesInItsExponentWhichBroadcasts) {
  const Var a = with_eigenvalues(doubles({0.5, 2, 2})), p = doubles({0, 1, -0.5});
  expect_same(powm_symmetric(a, p), stack({eye(3, f64), a, inv(sqrtm_symmetric(a))}), 1e-14);
  const Var cost = sum(sin(powm_symmetric(a, p)));
  const auto slope = [&](const Vars& one) { return Vars{grad(sum(sin(powm_symmetric(a, one[0]))), one[0])}; };
  expect_same(vmap(slope, {p})[0], grad(cost, p));
  check_derivatives([](const Vars& x) { return Vars{powm_symmetric(x[0], x[1])}; }, {value_of(a), value_of(p)});
}

TEST(SymmetricPower, OfAPlainWholeNumberTakesAnyMatrix) {
  const Var a = with_eigenvalues(doubles({-2, 0.5, 3}));
  for (const int p : {-3, 0, 1, 6})
    expect_same(powm_symmetric(a, p), with_eigenvalues(pow(doubles({-2, 0.5, 3}), p)), 1e-12);
  expect_values(grad(sum(powm_symmetric(a, 0)), a), Numbers(9, 0));
  EXPECT_ERROR(NumericError, "singular", value_of(powm_symmetric(a * 0, -1)));
}

TEST(SymmetricFunctions, TakeASingularMatrixWhereTheyHaveAValue) {
  for (const DType dtype : {f32, f64}) {
    const Var x = cast(noisy({50, 6, 2}, 1), dtype), a = matmul(x, swapaxes(x, 1, 2)), root = sqrtm_symmetric(a);
    expect_same(matmul(root, root), a, dtype == f32 ? 1e-5 : 1e-13);
  }
  const Var a = diag(doubles({0, 0, 4})), p = scalar(1.5, f64);
  expect_values(grad(sum(powm_symmetric(a, p)), a), {0, 0, 2, 0, 0, 2, 2, 2, 3}, 1e-15);
  expect_values(rop(powm_symmetric(a, p), a, ones_like(a)), {0, 0, 2, 0, 0, 2, 2, 2, 3}, 1e-15);
  for (const Var& slope : {grad(sum(sqrtm_symmetric(a)), a), grad(sum(powm_symmetric(a, p)), p),
                           hvp(sum(powm_symmetric(a, p)), a, ones_like(a))})
    expect_values(all_true(isfinite(slope)), {0});
}

TEST(SymmetricFunctions, NameTheMatrixThatIsOutsideTheirDomain) {
  const Var singular = diag(doubles({0, 1})), pair = stack({singular, diag(doubles({-1e-9, 1}))});
  EXPECT_ERROR(NumericError, "sqrtm_symmetric: matrix 1 of 2 is not positive", value_of(sqrtm_symmetric(pair)));
  EXPECT_ERROR(NumericError, "matrix 1 of 2 is not positive", value_of(grad(sum(powm_symmetric(pair, 2.5)), pair)));
  EXPECT_ERROR(NumericError, "logm_symmetric: the matrix is not positive definite", value_of(logm_symmetric(singular)));
  EXPECT_ERROR(NumericError, "not positive definite", value_of(powm_symmetric(singular, -0.5)));
  EXPECT_ERROR(ShapeError, "not a square", expm_symmetric(noisy({2, 3}, 1)));
  expect_values(logm_symmetric(diag(doubles({nan, 1}))), Numbers(4, nan));
}

}  // namespace
}  // namespace tenon::testing
