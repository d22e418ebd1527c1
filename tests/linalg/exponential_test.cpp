#include <cmath>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using linalg::expm;

Var two_by_two(const Numbers& values, DType dtype = f64) { return typed(dtype, values, Extents{2, 2}); }

// Entry by entry, however small.
void expect_digits(const Var& actual, const Numbers& expected, double tolerance) {
  const Numbers found = numbers_of(actual);
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i)
    EXPECT_NEAR(found[i], expected[i], tolerance * std::abs(expected[i])) << "entry " << i;
}

// Of [[a, b], [0, c]].
Numbers triangular_exponential(double a, double b, double c) {
  return {std::exp(a), b * std::exp(c) * std::expm1(a - c) / (a - c), 0, std::exp(c)};
}

TEST(Expm, OfARotationsGeneratorAtAnyNorm) {
  for (const DType dtype : {f32, f64})
    for (const double angle : {0.0, 0x1p-70, 0.125, 2.75, 40.0, 1024.0}) {
      const double c = std::cos(angle), s = std::sin(angle), tolerance = (dtype == f32 ? 3e-7 : 6e-16) * (1 + angle);
      const Var found = expm(two_by_two({0, -angle, angle, 0}, dtype));
      angle < 1 ? expect_digits(found, {c, -s, s, c}, tolerance) : expect_values(found, {c, -s, s, c}, tolerance);
    }
}

TEST(Expm, KeepsTheSlowPartOfAStiffMatrixAndTheDigitsOfADecayedOne) {
  expect_digits(expm(two_by_two({-1e12, 1e12, 0, -1})), triangular_exponential(-1e12, 1e12, -1), 1e-14);
  expect_digits(expm(two_by_two({1, 1e17, 0, -1})), triangular_exponential(1, 1e17, -1), 1e-14);
  expect_digits(expm(two_by_two({-300, 5, 0, -200})), triangular_exponential(-300, 5, -200), 1e-13);
  expect_digits(expm(two_by_two({700, 1, 0, 650})), triangular_exponential(700, 1, 650), 3e-13);
  expect_digits(expm(two_by_two({-1e6, 1e6, 0, -1}, f32)), triangular_exponential(-1e6, 1e6, -1), 2e-6);
}

TEST(Expm, OfADefectiveMatrix) {
  const double e = std::exp(3);
  expect_digits(expm(doubles({3, 2, 0, 0, 3, 2, 0, 0, 3}, Extents{3, 3})), {e, 2 * e, 2 * e, 0, e, 2 * e, 0, 0, e},
                2e-15);
}

TEST(Expm, OfLargeMatricesAgreesWithTheirEigenvalues) {
  const Var x = noisy({2, 70, 70}, 1), a = (x + swapaxes(x, 1, 2)) / 2;
  const auto [values, vectors] = linalg::eigh(a);
  const Tensors found = values_of({expm(a), matmul(vectors * expand_dims(exp(values), 1), swapaxes(vectors, 1, 2))});
  expect_close(found[0], found[1], 1e-11);
}

TEST(Expm, ScalesEachMatrixOnItsOwn) {
  const Var one = noisy({3, 3}, 1), skew = one - transpose(one);
  const Var all = expand_dims(doubles({1e-9, 1, 300, nan, inf, 1e30}), {1, 2}) * skew;
  const auto with_slope = [](const Vars& a) { return Vars{expm(a[0]), grad(sum(sin(expm(a[0]))), a[0])}; };
  const Vars together = with_slope({all});
  expect_all_same(vmap(with_slope, {all}), together, 1e-10);
  for (const int i : {0, 1, 2}) expect_all_same({together[0][i], together[1][i]}, with_slope({all[i]}), 1e-10);
  expect_values(all_true(isnan(stack(together)[{Slice{}, Slice{3}}])), {1});
  const Var kept = sum(where(isnan(together[0]), 0, sin(together[0])));
  expect_same(grad(kept, all), where(isnan(together[0]), 0, together[1]), 1e-10);
}

TEST(Expm, HasEveryDerivative) {
  const auto f = [](const Vars& x) { return Vars{expm(x[0])}; };
  check_derivatives(f, {noise({2, 3, 3}, 1, 2, f64)}, {.order = 3});
  check_derivatives(f, {Tensor::zeros({2, 2}, f64)});
}

TEST(Expm, HasTheDerivativeThatABlockMatrixShows) {
  const Var a = 3 * noisy({4, 4}, 1), e = noisy({4, 4}, 2);
  const Var blocks = concatenate({concatenate({a, e}, 1), concatenate({zeros_like(a), a}, 1)});
  expect_same(rop(expm(a), a, e), expm(blocks)[{Slice{0, 4}, Slice{4}}], 1e-13);
}

TEST(Expm, TakesNamedEmptyAndIntegerMatrices) {
  const Var a = input("a", f64, {"batch", "n", "n"});
  const Function f = compile({a}, {sum(expm(a)), sum(grad(sum(expm(a)), a))});
  for (const auto& [batch, n] : {std::pair{2, 3}, {0, 3}, {2, 0}, {1, 1}}) {
    const Tensors found = f(Tensor::full({batch, n, n}, 1, f64));
    expect_close(found[0], Tensor::full({}, batch * n * std::exp(n), f64), 1e-14);
    expect_close(found[1], Tensor::full({}, batch * n * n * std::exp(n), f64), 1e-14);
  }
  expect_type(expm(integers({0, 1, 0, 0}, Extents{2, 2})), "f32[2, 2]");
  EXPECT_ERROR(ShapeError, "not a square", expm(noisy({2, 3}, 1)));
}

TEST(Expm, WorksInsideALoop) {
  const Var a = noisy({2, 2}, 1), steps = doubles({0.5, 0.01, 4});
  const auto advance = [&](const Vars& state, const Vars& step) { return Step{{matmul(expm(a * step[0]), state[0])}}; };
  const Var stepped = sum(scan(advance, {eye(2, f64)}, {steps}).carry[0]), at_once = sum(expm(a * 4.51));
  expect_all_same({stepped, grad(stepped, a)}, {at_once, grad(at_once, a)});
}

}  // namespace
}  // namespace tenon::testing
