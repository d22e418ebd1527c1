// `det` and `slogdet`.
#include <cmath>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

// Rows of a triangle, with the last moved to the front. The determinant is (-1)^(size - 1) * size!.
Var rolled_triangle(int size, DType dtype) {
  return cast(roll(triu(noisy({size, size}, 1), 1) + eye(size, f64) * (arange(size) + 1), 1, 0), dtype);
}

TEST(Determinant, HasItsSignAtEverySize) {
  double factorial = 1;
  for (int size = 1; size <= 34; ++size) {
    factorial *= size;
    if (size > 5 && size < 33) continue;
    const double sign = size % 2 == 0 ? -1 : 1;
    for (const DType dtype : {f32, f64}) {
      const Var a = rolled_triangle(size, dtype);
      const double tolerance = dtype == f32 ? 1e-6 : 1e-13;
      expect_values(linalg::det(a), {sign * factorial}, tolerance);
      expect_values(linalg::slogdet(a).sign, {sign});
      expect_values(linalg::slogdet(a).logabsdet, {std::log(factorial)}, tolerance);
    }
  }
  expect_values(linalg::det(zeros({2, 0, 0})), {1, 1});
  expect_values(linalg::det(eye(4, f64) * doubles({1e200, 1e200, 1e-200, -1e-200})), {-1}, 1e-12);
  expect_values(scalar(1, f64) * linalg::det(0.7 * eye(4)), {0.2401}, 1e-15);
  EXPECT_ERROR(ShapeError, "det: the last two axes", linalg::det(ones({2, 3})));
}

TEST(Determinant, HasLanesNamesAndSecondDerivatives) {
  const auto f = [](const Vars& v) {
    const auto [sign, size] = linalg::slogdet(v[0]);
    return Vars{linalg::det(v[0]), sign * exp(size)};
  };
  for (const std::int64_t size : {2, 3, 5}) {
    const Tensor stack = noise({2, size, size}, 1, 1, f64);
    check_derivatives(f, {stack});
    const Var expected = f({fed(stack)})[1];
    expect_all_same(vmap(f, {fed(stack, {"lanes", "n", "n"})}), {expected, expected});
  }
}

TEST(Determinant, AtASingularMatrixItsDerivativeIsRightOrNan) {
  const Var three = doubles({1, 2, 3, 4, 5, 6, 7, 8, 9}, {{3, 3}});
  expect_values(linalg::det(three), {0});
  expect_values(linalg::slogdet(three).sign, {0});
  expect_values(grad(linalg::det(three), three), {-3, 6, -3, 6, -12, 6, -3, 6, -3});
  const Var two = doubles({0, 0, 0, 0}, {{2, 2}});
  expect_values(hvp(linalg::det(two), two, doubles({1, 2, 3, 4}, {{2, 2}})), {4, -3, -2, 1});

  // The regular matrix beside it keeps its own.
  const Var diagonals = doubles({1, 0, 3, 4, 1, 2, 3, 4}, {{2, 1, 4}}), a = eye(4, f64) * diagonals;
  const Var cost = sum(linalg::det(a));
  expect_values(linalg::det(a), {0, 24});
  expect_values(grad(cost, diagonals), {0, 12, 0, 0, 24, 12, 8, 6}, 1e-14);
  expect_values(hvp(cost, diagonals, ones_like(diagonals)), {12, 19, 4, 3, 26, 19, 14, 11}, 1e-14);
  expect_values(linalg::det(doubles({0, 1, 1, 0, 1, 1, 0, 1, nan}, {{3, 3}})), {nan});
}

TEST(Determinant, AMatrixThatLacksOneRankHasEveryDerivative) {
  const auto f = [](const Vars& v) { return Vars{linalg::det(v[0])}; };
  const Var rows = doubles({1, 2, 3, 4, 2, -1, 0, 5, 3, 1, 3, 9, 0, 1, -2, 1}, {{4, 4}});  // The third is a sum.
  expect_values(linalg::det(rows), {0});
  // Finite differences lose too many digits here, so this is held against the expansion by the first row.
  Var expansion = zeros({}, f64), found = linalg::det(rows);
  for (int j = 0; j < 4; ++j)
    expansion += (j % 2 == 0 ? 1 : -1) * rows[{0, j}] * linalg::det(roll(rows, -j, 1)[{Slice{1}, Slice{1}}]);
  for (int order = 1; order <= 3; ++order) {
    const Var direction = noisy({4, 4}, order), slope = grad(found, rows), expected = grad(expansion, rows);
    expect_all_same({slope, rop(found, rows, direction)}, {expected, sum(expected * direction)});
    found = sum(slope * direction);
    expansion = sum(expected * direction);
  }

  const Var diagonal = doubles({1e150, 0, 1e-150, 2}), a = eye(4, f64) * diagonal;
  expect_values(grad(linalg::det(a), diagonal), {0, 2, 0, 0}, 1e-14);
  const Var named = fed(Tensor::zeros({2, 1, 1}, f64), {"lanes", "n", "n"});
  expect_values(grad(sum(vmap(f, {named})[0]), named), {1, 1}, 1e-14);
}

TEST(Determinant, OneThatLacksMoreHasTheSlopeZero) {
  const Var a = outer(doubles({1, 2, 3, 4}), doubles({2, -1, 1, 3})) + outer(doubles({1, 0, 1, 1}), ones({4}));
  expect_same(grad(linalg::det(a), a), zeros_like(a), 0);
  expect_values(all_true(isnan(hvp(linalg::det(a), a, eye(4, f64)))), {1});
}

}  // namespace
}  // namespace tenon::testing
