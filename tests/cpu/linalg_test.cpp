// The kernels of linear algebra, at sizes on both sides of each change of method.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <omp.h>

#include <cmath>

#include "cpu/harness.hpp"
#include "ops/primitives/linalg.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

TENON_TEST_ON_EVERY_TARGET(LinalgKernels);

// Groups that are whole and ragged, lone small matrices, matrices for each worker, and ones that the workers share.
std::vector<Extents> stack_shapes() {
  std::vector<Extents> shapes;
  for (const std::int64_t size : {1, 2, 3, 5, 7, 13, 24, 37}) {
    shapes.push_back({size, size});
    shapes.push_back({11, size, size});
  }
  return joined(shapes, {{2, 37, 2, 2}, {3, 67, 67}, {131, 131}});
}

Extents with_columns(Extents shape, std::int64_t columns) { return shape.back() = columns, shape; }

// Well conditioned, as are its triangles and its symmetric part, which is positive definite.
Tensor dominant(const Extents& shape, DType dtype = f64) {
  const std::int64_t size = shape.back();
  Numbers values = noise_values(shape, 1);
  for (std::int64_t i = 0; double& value : values) {
    value = value / std::sqrt(size) + (i / size % size == i % size ? 3 : 0);
    ++i;
  }
  return Tensor::from(values, shape).astype(dtype);
}

Vars all_solves(const Var& a, const Var& b) {
  // With its rows reversed, every pivot must be looked for.
  return {linalg::solve(flip(a, -2), b), linalg::solve_triangular(a, b),
          linalg::solve_triangular(a, b, {.lower = false})};
}

Vars cholesky_and_derivatives(const Var& a, const Var& x) {
  return {linalg::cholesky(a), emit(CholeskyDerivative{false}, {a, x}), emit(CholeskyDerivative{true}, {a, x})};
}

TEST_P(LinalgKernels, MatchTheReference) {
  for (const Extents& shape : stack_shapes())
    for (const DType dtype : {f32, f64}) {
      SCOPED_TRACE(fmt::format("{} axes, {} rows, {} bytes", shape.size(), shape.back(), size_of(dtype)));
      const Var a = fed(dominant(shape, dtype));
      Vars all = joined(cholesky_and_derivatives(a, fed(noise(shape, 2, 1, dtype))), {linalg::logabsdet(flip(a, -1))});
      for (const std::int64_t columns : {1, 2, 5, 43})
        all = joined(all, all_solves(a, fed(noise(with_columns(shape, columns), 3, 1, dtype))));
      expect_all_same(all, all, dtype == f32 ? 4e-6 : 1e-13);
      const Vars whole = part_of(all, 3, 2);
      const Tensors unshared = values_of(whole, {.disable = {"solve-by-factors", "logabsdet-by-factors"}});
      for (std::size_t i = 0; const Tensor& expected : reference_values_of(whole))
        expect_close(unshared[i++], expected, dtype == f32 ? 1e-6 : 1e-13);
    }
}

TEST_P(LinalgKernels, TakeOperandsAtAnyStrides) {
  for (const std::int64_t size : {3, 70})
    for (const DType dtype : {f32, f64}) {
      const Var a = fed(dominant({5, size, size}, dtype)), x = fed(noise({5, size, size}, 2, 1, dtype));
      const Var large = fed(dominant({5, 2 * size, 2 * size}, dtype));
      const Slice alternate{{}, {}, 2}, front{0, size};
      for (const Var& view : {swapaxes(a, 1, 2), flip(a, {0, 1, 2}), large[{Slice{}, alternate, alternate}],
                              large[{Slice{}, front, front}], expanded(a[0], a.shape())}) {
        const Vars all = joined(joined(all_solves(view, swapaxes(x, 1, 2)), all_solves(a, view)),
                                joined(cholesky_and_derivatives(view, x), cholesky_and_derivatives(a, view)));
        expect_all_same(all, all, dtype == f32 ? 4e-6 : 1e-13);
      }
    }
}

TEST_P(LinalgKernels, ReadOnlyTheirTriangle) {
  for (const Extents& shape : stack_shapes()) {
    const Var a = fed(dominant(shape)), b = noisy(shape, 2), lower = tril(ones(shape, boolean));
    const auto results = [](const Var& l, const Var& side, const Var& cotangent) {
      return Vars{linalg::solve_triangular(l, side), linalg::solve_triangular(l, narrowed(side, side.rank() - 1, 0, 1)),
                  linalg::solve_triangular(matrix_transpose(l), side, {.lower = false}),
                  emit(CholeskyDerivative{false}, {l, side}), emit(CholeskyDerivative{true}, {l, cotangent})};
    };
    expect_all_same(results(where(lower, a, nan), b, where(lower, b, nan)), results(a, b, b));
  }
}

void expect_eigensystem(const Var& a) {
  const auto [values, vectors] = linalg::eigh(a);
  const Var largest = amax(abs(a), {-2, -1}, keepdims) + 1e-300,
            rising = narrowed(values, a.rank() - 2, 1, a.dim(-1) - 1);
  const Tensors errors =
      values_of({amax(abs(matmul(a, vectors) - vectors * expand_dims(values, -2)) / largest),
                 amax(abs(matmul(matrix_transpose(vectors), vectors) - eye(a.dim(-1), f64))),
                 all_true(isfinite(vectors)), all_true(rising >= narrowed(values, a.rank() - 2, 0, a.dim(-1) - 1)),
                 all_true(amax(vectors, -2) >= -amin(vectors, -2) * (1 - 2e-9))});
  const double rounding = 1e-15 * static_cast<double>(4 + extent_of(a.dim(-1)));
  EXPECT_LE(errors[0].item<double>(), 2 * rounding);
  EXPECT_LE(errors[1].item<double>(), rounding);
  for (const Tensor& holds : part_of(errors, 2)) EXPECT_TRUE(holds.item<bool>());
}

TEST_P(LinalgKernels, FindOrthogonalEigenvectors) {
  for (const Extents& shape : joined(stack_shapes(), {{230, 230}})) {
    SCOPED_TRACE(fmt::format("{} axes, {} rows", shape.size(), shape.back()));
    const Var x = noisy(shape, 1);
    expect_eigensystem(x + matrix_transpose(x));
  }
}

// These make poles deflate, in both ways, and roots crowd them.
TEST_P(LinalgKernels, FindEigenvectorsOfClustersAndExtremeScales) {
  for (const Extents& shape : {Extents{9, 6, 6}, Extents{1, 21, 21}, Extents{1, 105, 105}}) {
    const std::int64_t size = shape.back();
    const Var half = noisy(shape, 1), x = half + matrix_transpose(half), unit = eye(size, f64), zero = x * 0;
    const Var i = cast(arange(size), f64), j = expand_dims(i, 1), beside = cast(abs(i - j) == 1, f64);
    const Var thin = noisy(with_columns(shape, 2), 2), low_rank = matmul(thin, matrix_transpose(thin));
    const Var block_of_i = floor(i / 21), is_one_block = block_of_i == expand_dims(block_of_i, 1);
    const Var glued_wilkinson = unit * abs(i - 21 * block_of_i - 10) + beside * where(is_one_block, 1, 1e-9);
    for (int kind = 0; const Var& a : {zero, unit + zero, zero + 1, unit + 1e-14 * x, low_rank, unit + low_rank,
                                       beside + zero, glued_wilkinson + zero, x * exp(-3 * (i + j)), x * 1e300,
                                       x * 1e-280, exp(-square(i - j) / 50) + zero, 1 / (1 + i + j) + zero}) {
      SCOPED_TRACE(fmt::format("{} rows, kind {}", size, kind++));
      expect_eigensystem(a);
    }
  }
}

TEST_P(LinalgKernels, KeepTheSmallEigenvaluesOfAGradedMatrix) {
  for (const Extents& shape : {Extents{8, 8}, Extents{9, 8, 8}}) {
    const Var scales = exp(-4 * cast(arange(8), f64)), a = fed(dominant(shape)) * scales * expand_dims(scales, 1);
    expect_same(log(linalg::eigh(a).values), log(linalg::eigh(a).values), 1e-12);
  }
}

TEST(Linalg, OnePlanServesNeighbouringSizes) {
  const Var a = input("a", f64, {"n", "n"}), b = input("b", f64, {"k", "n", 1});
  const auto slopes = [](const Var& m, const Var& sides) {
    return grad(sum(square(linalg::solve(m, sides))) + linalg::logabsdet(m) + sum(linalg::cholesky(m)), {m, sides});
  };
  const Function function = compile({a, b}, slopes(a, b));
  for (const std::int64_t size : {1, 20, 50, 31, 33, 64, 17, 90}) {
    const Tensors arguments{dominant({size, size}), noise({size % 5 + 1, size, 1}, 2, 1, f64)},
        found = function(arguments);
    const Tensors expected = reference_values_of(slopes(fed(arguments[0]), fed(arguments[1])));
    for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], expected[i], 1e-12);
  }
}

TEST_P(LinalgKernels, RefuseTheFirstBadMatrix) {
  for (const Extents& shape : {Extents{3001, 3, 3}, Extents{14, 10, 10}, Extents{14, 70, 70}}) {
    const std::int64_t last = shape.back() - 1;
    const Var a = fed(dominant(shape)), place = reshape(arange(shape[0]), {-1, 1, 1}), b = noisy({shape.back()}, 2);
    const Var is_bad = (place == 6) | (place == shape[0] - 1);
    const Var twice_a_row = where(is_bad, set_at(a, {Slice{}, last}, 2 * a[{Slice{}, 1}]), a);
    const Var zero_pivot = where(is_bad, set_at(a, {Slice{}, last, last}, 0), a);
    const std::string which = fmt::format("matrix 6 of {} is ", shape[0]);
    EXPECT_ERROR(NumericError, which + "singular", value_of(linalg::solve(twice_a_row, b)));
    EXPECT_ERROR(NumericError, which + "singular", value_of(linalg::solve_triangular(zero_pivot, b)));
    EXPECT_ERROR(NumericError, which + "not positive definite", value_of(linalg::cholesky(zero_pivot)));
    expect_same(linalg::logabsdet(twice_a_row) == -inf, reshape(is_bad, {-1}));
  }
}

TEST_P(LinalgKernels, KeepANaNInItsOwnMatrix) {
  for (const std::int64_t size : {3, 10, 70}) {
    const Var a = fed(dominant({9, size, size})), b = noisy({9, size, 4}, 2);
    const auto results = [&](const Var& m) {
      const auto [values, vectors] = linalg::eigh(m);
      return values_of(joined(all_solves(m, b), {linalg::cholesky(m), linalg::logabsdet(m), values, vectors}));
    };
    const Tensors clean = results(a), poisoned = results(set_at(a, {2, 1, 1}, nan));
    for (std::size_t i = 0; i < clean.size(); ++i) {
      EXPECT_TRUE(std::ranges::any_of(poisoned[i].slice(0, 2, 3).to_vector<double>(), [](double x) { return x != x; }));
      expect_close(poisoned[i].slice(0, 0, 2), clean[i].slice(0, 0, 2), 0);
      expect_close(poisoned[i].slice(0, 3, 9), clean[i].slice(0, 3, 9), 0);
    }
    expect_values(all_true(isnan(linalg::eigh(set_at(a, {2, 1, 0}, inf)).vectors[2])), {1});
  }
}

// Too large for the reference, so each result is put back into its equation.
TEST(LargeMatrices, SatisfyTheirEquationsWithTheSameBitsOnAnyThreads) {
  const std::int64_t size = 611;
  const Var a = fed(dominant({size, size})), x = noisy({size, size}, 2), b = noisy({size}, 3);
  const Var factor = linalg::cholesky(a), tangent = emit(CholeskyDerivative{false}, {factor, x});
  const auto symmetric = [](const Var& m) { return (m + transpose(m)) / 2; };
  const auto [values, vectors] = linalg::eigh(a);
  Vars errors{matmul(factor, transpose(factor)) - symmetric(a),
              2 * symmetric(matmul(tangent, transpose(factor))) - symmetric(x),
              tril(2 * matmul(emit(CholeskyDerivative{true}, {factor, x}), factor) - x),
              matmul(vectors * values, transpose(vectors)) - symmetric(a)};
  for (const Var& side : {x, b, x[{Slice{}, Slice{0, 7}}]}) {
    const Vars solved = all_solves(a, side);
    errors = joined(
        errors,
        {matmul(flip(a, 0), solved[0]) - side, matmul(tril(a), solved[1]) - side, matmul(triu(a), solved[2]) - side,
         matmul(transpose(factor), linalg::solve_triangular(transpose(factor), side, {.lower = false})) - side});
  }
  const Planned planned(errors);
  set_num_threads(1);
  const Tensors alone = planned.run();
  for (const Tensor& error : alone) expect_close(error, Tensor::zeros(error.shape(), f64), 1e-12);
  for (const int threads : {2, 3}) {
    set_num_threads(threads);
    const Tensors shared = planned.run();
    for (std::size_t i = 0; i < alone.size(); ++i) expect_close(shared[i], alone[i], 0);
  }
  set_num_threads(omp_get_max_threads());
}

// Rounding in f32 would hide the zero pivot of the first, and give the second a negative one.
TEST_P(LinalgKernels, JudgeMatricesOfF32InF64) {
  const std::int64_t size = 80;
  const Var whole = round(fed(noise({size, size}, 1, 9))),
            dependent = set_at(whole, {7}, whole[1] + whole[2] - whole[3]);
  EXPECT_ERROR(NumericError, "solve: the matrix is singular", value_of(linalg::solve(dependent, whole[0])));
  expect_values(linalg::logabsdet(dependent), {-inf});

  const Var points = fed(noise({size}, 2)), bumps = exp(-square(points - expand_dims(points, 1)));
  const Var near_singular = fed(value_of(bumps + 1e-6 * eye(size)));
  expect_same(linalg::cholesky(near_singular), linalg::cholesky(near_singular), 1e-7);
}

TEST(Linalg, SolvesAndTheirDerivativesShareOneFactorisation) {
  const Var a = fed(dominant({2, 40, 40}).slice(1, 39, -41, -1)), b = noisy({2, 40, 3}, 2);
  const Var cost = sum(square(linalg::solve(a, b))) + sum(linalg::logabsdet(a));
  const Vars results = joined(grad(cost, {a, b}), {cost});
  EXPECT_EQ(Planned(results).count("lu"), 1);
  expect_all_same(results, results);
}

TEST(Linalg, ALoopFactorisesAFixedMatrixOutside) {
  const Var a = fed(dominant({40, 40})), start = noisy({40}, 2);
  const auto step = [&](const Vars& x, const Vars&) { return Step{{linalg::solve(a, sin(x[0]))}}; };
  const Var slope = grad(sum(scan(step, {start}, {}, {.length = 3}).carry[0]), start);
  const Planned planned({slope});
  EXPECT_EQ(planned.count("lu"), 1);
  EXPECT_THAT(planned.text(), ::testing::ContainsRegex("\n%[^\n]* = lu\\(")) << "it is indented, so in a body";
  expect_same(slope, slope);
}

TEST(Linalg, ProductsOfManyTinyMatricesRunAcrossTheLanes) {
  const Var a = fed(dominant({100, 2, 2})), x = linalg::solve(a, matmul(a, noisy({100, 2, 2}, 2)) + 1);
  EXPECT_TRUE(Planned({x}).fires("fuse-lanes"));
  expect_same(x, x);
}

TEST(Linalg, FactorisesABroadcastMatrixOnce) {
  const Var a = fed(dominant({2, 1, 3, 3})), b = noisy({4, 1, 5, 3, 2}, 2);
  const Planned planned({linalg::solve(a, b)});
  EXPECT_NE(planned.text().find("f64[2, 3, 40]"), std::string::npos) << planned.text();
  expect_same(linalg::solve(a, b), linalg::solve(expanded(a, {4, 2, 5, 3, 3}), b));
}

// At this size the diagonal joins the triangle's mask as a scatter.
TEST(Linalg, ALikelihoodReadsEveryColumnOfItsFactorAndNeedsNoMask) {
  const Var x = noisy({300, 300}, 1), factor = linalg::cholesky(sqrt(x));
  const Planned planned({grad(sum(linalg::solve_triangular(factor, x[0])) + sum(log(diagonal(factor))), x)});
  EXPECT_EQ(planned.count("less"), 0) << planned.text();
}

TEST(Linalg, ColumnsOfAFactorThatAreNotReadGiveNoNaN) {
  const Var x = doubles({16, 1, 1, 1, 81, 0, 1, 0, 256}, Extents{3, 3});
  const Var first_column = linalg::cholesky(sqrt(x))[{Slice{}, 0}];
  expect_values(grad(sum(first_column), x), {0.015625, 0.125, 0.125, 0.125, 0, 0, 0.125, 0, 0}, 1e-15);
}

}  // namespace
}  // namespace tenon::testing
