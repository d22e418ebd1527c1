// `qr`, `svd` and `lstsq`: their values, and their derivatives where singular values are equal or zero.
#include <cmath>

#include "ops/build.hpp"
#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

Var example() { return doubles({2, -1, 0, 1, 3, -2, 0, 1, 4, -3, 0, 1}, {{4, 3}}); }
Var of_rank_two() { return doubles({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, {{4, 3}}); }
Tensor orthonormal(const Extents& shape) { return value_of(linalg::qr(noisy(shape, 1)).q); }
void expect_all_nan(const Var& x, Location where = Location::current()) {
  expect_values(all_true(isnan(x)), {1}, 0, where);
}

Vars all_results(const Vars& x) {
  const auto [q, r] = linalg::qr(x[0]);
  const auto [u, s, vt] = linalg::svd(x[0]);
  return {q, r, u, s, vt, linalg::lstsq(x[0], x[1])};
}

// numpy.linalg.qr, and svd with full_matrices=False, with the signs changed to Tenon's.
TEST(Orthogonal, FactorsAreNumpys) {
  const auto [q, r] = linalg::qr(example());
  expect_values(q[{Slice{}, 2}], {0.12456145509783026, -0.27613623780723817, 0.9529701685195449, -0.009004442537192556},
                1e-14);
  expect_values(r,
                {3.7416573867739413, 0.2672612419124245, -1.3363062095621219, 0, 3.3058389901160385,
                 -0.49695618805665953, 0, 0, 4.355148707155464},
                1e-14);
  const auto [u, s, vt] = linalg::svd(example());
  // From mpmath.svd_r with 40 digits, since NumPy's are off by 2e-14.
  expect_values(u[0], {-0.15103034499623852, 0.5405697006943114, -0.32514388791364845}, 1e-14);
  expect_values(s, {4.89776929481456, 3.3761492843091334, 3.2578323997453604}, 1e-14);
  expect_values(vt[0], {-0.45467857729925854, -0.16964536829069077, 0.8743499530294712}, 1e-14);
  expect_same(linalg::svdvals(transpose(example())), s);
}

// numpy.linalg.lstsq.
TEST(Orthogonal, LeastSquaresIsNumpys) {
  expect_values(linalg::lstsq(example(), doubles({1, 2, 3, 4})),
                {-0.43694004135079084, 0.8669882839421081, 0.5499655410062037}, 1e-14);
  expect_values(linalg::lstsq(transpose(example()), doubles({1, 2, 3})),
                {0.04548587181254321, 0.3569951757408684, 0.974500344589938, -0.18401102687801543}, 1e-14);
  const Numbers shortest{0.6722222222222207, 0.15555555555555467, -0.3611111111111089};
  expect_values(linalg::lstsq(of_rank_two(), doubles({1, 0, 2, 5})), shortest, 1e-13);
  // Rounding a tenth to f32 raises the rank, but not by enough to count.
  expect_values(linalg::lstsq(cast(of_rank_two() / 10, f32), floats({0.1, 0, 0.2, 0.5})), shortest, 1e-5);
  expect_values(linalg::lstsq(zeros({2, 3}), floats({1, 2})), {0, 0, 0});
}

TEST(Orthogonal, RcondDropsSmallValues) {
  const Var a = doubles({4, 0, 0, 0.01}, {{2, 2}}), b = doubles({2, 1});
  const Var kept = linalg::lstsq(a, b, {.rcond = 0.001}), dropped = linalg::lstsq(a, b, {.rcond = 0.1});
  expect_values(kept, {0.5, 100}, 1e-14);
  expect_values(dropped, {0.5, 0});
  expect_same(grad(sum(kept), a), grad(sum(linalg::solve(a, b)), a));
  expect_values(grad(sum(dropped), b), {0.25, 0});
  expect_all_nan(grad(sum(dropped), a));
  expect_same(
      parse_graph(to_text({linalg::lstsq(constant(value_of(a)), constant(value_of(b)), {.rcond = 0.1})})).outputs[0],
      dropped);
}

TEST(Orthogonal, EveryShapeHasSecondDerivatives) {
  for (const Extents& shape : {Extents{4, 2}, {2, 4}, {2, 3, 3}, {1, 1}})
    EXPECT_NO_THROW(check_derivatives(all_results, {noise(shape, 1, 1, f64), noise(shape, 2, 1, f64)}));
}

TEST(Orthogonal, NamesMayBeBoundTallWideOrEmpty) {
  const auto with_derivatives = [](const Var& a, const Var& b) {
    const Vars results = all_results({a, b});
    Var cost = zeros({}, f64);
    for (const Var& result : results) cost += sum(sin(result));
    return joined(results, {grad(cost, a), hvp(cost, a, a * a)});
  };
  const Var a = input("a", f64, {"count", "m", "n"}), b = input("b", f64, {"m"});
  const Function f = compile({a, b}, with_derivatives(a, b));
  for (const Extents& shape : {Extents{2, 5, 3}, {2, 3, 5}, {1, 4, 4}, {0, 2, 3}, {2, 0, 3}, {2, 3, 0}}) {
    const Tensors arguments{noise(shape, 1, 1, f64), noise({shape[1]}, 2, 1, f64)}, found = f(arguments);
    const Tensors expected = reference_values_of(with_derivatives(fed(arguments[0]), fed(arguments[1])));
    for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], expected[i], 1e-9);
  }
}

TEST(Orthogonal, LeastSquaresBroadcasts) {
  const Var a = noisy({1, 2, 1, 5, 3}, 1), b = noisy({4, 1, 3, 5, 2}, 2), x = linalg::lstsq(a, b);
  expect_type(x, "f64[4, 2, 3, 3, 2]");
  expect_same(x[{3, 1, 2}], linalg::lstsq(a[{0, 1, 0}], b[{3, 0, 2}]));
  expect_type(linalg::lstsq(ones({2, 5, 3}, i32), ones({5}, i64)), "f32[2, 3]");
}

TEST(Orthogonal, TheyWorkInLoopsAndLanes) {
  const auto iterated = [](const Vars& x) {
    const auto step = [&](const Vars& c, const Vars&) {
      const Var q = linalg::qr(matmul(x[0], c[0])).q;
      return Step{{q}, {linalg::svdvals(linalg::lstsq(x[0], q))}};
    };
    return scan(step, {x[1]}, {}, {.length = 2}).outputs;
  };
  EXPECT_NO_THROW(check_derivatives([&](const Vars& x) { return vmap(iterated, x); },
                                    {noise({2, 3, 3}, 1, 1, f64), noise({2, 3, 2}, 2, 1, f64)}));
}

TEST(Orthogonal, BadInputIsNamed) {
  EXPECT_ERROR(ShapeError, "qr: [3] is not a matrix", linalg::qr(ones({3})));
  EXPECT_ERROR(ShapeError, "svdvals: [] is not a matrix", linalg::svdvals(ones({})));
  EXPECT_ERROR(ShapeError, "has 4 rows but the right side has 3", linalg::lstsq(example(), ones({3})));
  EXPECT_ERROR(ShapeError, "a vector or a matrix", linalg::lstsq(example(), 1));
  EXPECT_ERROR(Error, "rcond must be in [0, 1), but is -1", linalg::lstsq(example(), ones({4}), {.rcond = -1}));
}

// ---- Equal and zero singular values ----

TEST(OrthogonalDerivatives, OfSymmetricFunctionsOfTheValuesNeedNoGaps) {
  for (const DType dtype : {f32, f64}) {
    const Var q = fed(orthonormal({5, 3}).astype(dtype)), low = cast(of_rank_two(), dtype);
    expect_same(grad(sum(linalg::svdvals(q)), q), q, 1e-6);
    expect_same(grad(sum(square(linalg::svdvals(low))), low), 2 * low, 1e-5);
  }
  const Var zero = fed(Tensor::zeros({2, 3}, f64));
  expect_same(grad(sum(linalg::svdvals(zero)), zero), zero, 0);
}

TEST(OrthogonalDerivatives, ThatNeedAGapAreNanWithoutIt) {
  for (const DType dtype : {f32, f64}) {
    const Var q = fed(orthonormal({4, 3}).astype(dtype)), low = fed(value_of(cast(of_rank_two() / 10, dtype)));
    const Var zero = fed(Tensor::zeros({1, 1}, dtype)), wide = transpose(low);
    expect_all_nan(grad(linalg::svd(q).u[{0, 0}], q));
    expect_all_nan(rop(linalg::svd(q).vt, q, ones_like(q)));
    expect_all_nan(hvp(sum(square(linalg::svdvals(q))), q, ones_like(q)));
    expect_all_nan(hvp(sum(square(linalg::svdvals(zero))), zero, ones_like(zero)));
    expect_all_nan(grad(linalg::svd(low).u[{0, 2}], low));
    expect_all_nan(grad(linalg::svd(wide).vt[{2, 0}], wide));
  }
}

TEST(OrthogonalDerivatives, OfASimpleValueAndItsVectorsExistBesideEqualAndZeroOnes) {
  const auto leading = [](const Vars& a) {
    const auto [u, s, vt] = linalg::svd(a[0]);
    return Vars{u[{Slice{}, 0}], s[0], vt[0]};
  };
  const Var left = fed(orthonormal({5, 4})), right = fed(orthonormal({4, 4}));
  const Var a = matmul(left * doubles({3, 1, 1, 0}), right);
  for (const Var& matrix : {a, transpose(a)})
    EXPECT_NO_THROW(check_derivatives(leading, {value_of(matrix)}, {.order = 3}));
}

// Such as the normal of points that lie exactly in a plane.
TEST(OrthogonalDerivatives, OfASimpleNullVectorExist) {
  const auto normal = [](const Vars& a) { return Vars{linalg::svd(a[0]).vt[-1]}; };
  for (const Var& a : {of_rank_two(), doubles({2, 0, 0, 0, 1, 0, 0, 0, 0}, {{3, 3}})})
    EXPECT_NO_THROW(check_derivatives(normal, {value_of(a)}, {.order = 3}));
}

// For a diagonal matrix, u[1, 2] and vt[2, 1] move with a[1, 2] at the rates s[2] and s[1] over s[2]^2 - s[1]^2.
TEST(OrthogonalDerivatives, SmallValuesBesideALargeOneAreSimple) {
  const Var a = doubles({1, 0, 0, 0, 2e-10, 0, 0, 0, 1e-10}, {{3, 3}});
  const auto [u, s, vt] = linalg::svd(a);
  expect_values(stack({grad(u[{1, 2}], a)[{1, 2}], grad(vt[{2, 1}], a)[{1, 2}]}), {-1e10 / 3, -2e10 / 3}, 1e-12);
}

TEST(OrthogonalDerivatives, OfQrHaveAThirdOrder) {
  const auto factors = [](const Vars& a) { return Vars{linalg::qr(a[0]).q, linalg::qr(transpose(a[0])).r}; };
  EXPECT_NO_THROW(check_derivatives(factors, {noise({3, 2}, 1, 1, f64)}, {.order = 3}));
}

TEST(OrthogonalDerivatives, OfQrEndAtTheFirstDependentColumn) {
  const Var a = concatenate({of_rank_two(), noisy({4, 1}, 1)}, 1), first = a[{Slice{}, Slice{0, 2}}];
  const auto [q, r] = linalg::qr(a);
  const Var early = sum(sin(q[{Slice{}, Slice{0, 2}}])) + r[{1, 3}];
  const Var basis = linalg::qr(first).q, expected = sum(sin(basis)) + dot(basis[{Slice{}, 1}], a[{Slice{}, 3}]);
  expect_same(grad(early, a), grad(expected, a));
  expect_same(rop(early, a, cos(a)), rop(expected, a, cos(a)));
  expect_all_nan(rop(q, a, cos(a))[{Slice{}, Slice{2}}]);
  expect_all_nan(grad(r[{2, 3}], a)[{Slice{}, 0}]);
}

TEST(OrthogonalDerivatives, OfLeastSquaresAreRightAtEqualValues) {
  const auto solution = [](const Vars& x) { return Vars{linalg::lstsq(x[0], x[1])}; };
  for (const Tensor& a : {eval(eye(3, f64)), orthonormal({4, 2}), orthonormal({4, 2}).transpose()})
    EXPECT_NO_THROW(check_derivatives(solution, {a, noise({a.shape()[0]}, 2, 1, f64)}, {.order = 3}));
}

TEST(OrthogonalDerivatives, OfLeastSquaresAreRightAlongPathsThatKeepTheRank) {
  const auto solution = [](const Vars& x) { return Vars{linalg::lstsq(matmul(x[0], x[1]), x[2], {.rcond = 1e-12})}; };
  EXPECT_NO_THROW(check_derivatives(solution, {orthonormal({4, 2}), noise({2, 3}, 2, 1, f64), noise({4}, 3, 1, f64)}));
}

TEST(OrthogonalDerivatives, ALaneThatIsDroppedAddsNothing) {
  const Var a = noisy({4, 3}, 1), b = noisy({4}, 2), poison = doubles({1, nan}, {{2, 1, 1}});
  const Var both = a + log(poison);
  const Vars stacked = all_results({both, b}), alone = all_results({a, b});
  for (std::size_t i = 0; i < alone.size(); ++i)
    expect_all_same(grad(sum(sin(stacked[i][0])), {a, b}, Disconnected::zero),
                    grad(sum(sin(alone[i])), {a, b}, Disconnected::zero));
}

}  // namespace
}  // namespace tenon::testing
