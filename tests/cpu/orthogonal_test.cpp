// The kernels of qr, svd and lstsq: in lanes and in blocks, and on matrices that make a divide and conquer deflate.
#include <omp.h>

#include <cmath>

#include "cpu/harness.hpp"
#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

TENON_TEST_ON_EVERY_TARGET(OrthogonalKernels);

Var transposed(const Var& a) { return swapaxes(a, -1, -2); }

// Each is 0 for exact factors of a matrix whose entries are near 1.
Vars errors_of_factors(const Var& a) {
  const auto [q, r] = linalg::qr(a);
  const auto [u, s, vt] = linalg::svd(a);
  const auto off_identity = [](const Var& m) { return matmul(transposed(m), m) - eye(m.dim(-1), f64); };
  Vars errors{matmul(q, r) - a,
              off_identity(q),
              tril(r, -1),
              minimum(r - triu(r, 1), 0),
              matmul(u * expand_dims(s, -2), vt) - a,
              off_identity(u),
              off_identity(transposed(vt)),
              s - flip(sort(abs(s)), -1),
              s - linalg::svdvals(transposed(a)),
              minimum(amax(vt, -1) + amin(vt, -1) + 1e-8, 0)};
  for (Var& error : errors) error = amax(abs(error));
  return errors;
}

Function compiled_errors() {
  const Var a = input("a", f64, {"count", "m", "n"});
  return compile({a}, {stack(errors_of_factors(a))});
}

void expect_exact_factors(const Function& errors, const Tensor& a) {
  const double side = static_cast<double>(std::max(a.shape()[1], a.shape()[2]));
  const Tensor found = errors({a})[0];
  expect_close(found, Tensor::zeros(found.shape(), f64), 2e-15 * (side + 4));
}

template <class Entry>
Tensor tabulated(std::int64_t count, std::int64_t rows, std::int64_t columns, const Entry& entry) {
  Numbers entries = noise_values({count, rows, columns}, 1);
  for (std::int64_t place = 0; double& value : entries) {
    value = entry(static_cast<double>(place / columns % rows), static_cast<double>(place % columns), value);
    ++place;
  }
  return Tensor::from(entries, {count, rows, columns});
}

TEST_P(OrthogonalKernels, AgreeWithTheReferenceAtEveryKindOfSize) {
  const std::vector<Extents> shapes{{1, 1}, {5, 1},      {1, 5},      {3, 3},   {37, 3, 3}, {9, 7, 4}, {9, 4, 7},
                                    {8, 8}, {5, 12, 12}, {3, 17, 13}, {33, 33}, {130, 21},  {21, 130}};
  for (const Extents& shape : shapes)
    for (const DType dtype : {f32, f64}) {
      SCOPED_TRACE(::testing::PrintToString(shape));
      const Var a = fed(noise(shape, 1, 1, dtype)), b = fed(noise(shape, 2, 1, dtype));
      const auto [q, r] = linalg::qr(a);
      const auto [u, s, vt] = linalg::svd(a);
      const Vars results{q, r, u, s, vt, linalg::svdvals(b), linalg::lstsq(a, b), linalg::qr(transposed(a)).q};
      expect_all_same(results, results, dtype == f32 ? 2e-7 : 1e-11);
    }
}

TEST_P(OrthogonalKernels, TakeOperandsAtAnyStrides) {
  for (const std::int64_t side : {4, 40})
    for (const DType dtype : {f32, f64}) {
      const Var whole = fed(noise({5, side, 2 * side}, 1, 1, dtype));
      for (const Var& a : {flip(whole, 1), transposed(flip(whole, 1)), whole[{ellipsis, Slice{{}, {}, -3}}],
                           broadcast_to(whole[0], whole.shape())}) {
        const Var b = broadcast_to(a[{ellipsis, Slice{0, 1}}], {5, a.dim(1), 3});
        const Vars results{linalg::qr(a).q, linalg::svd(a).u, linalg::lstsq(a, b)};
        expect_all_same(results, results, dtype == f32 ? 2e-7 : 1e-11);
      }
    }
}

TEST_P(OrthogonalKernels, LargeFactorsAreExact) {
  const Function errors = compiled_errors();
  for (const Extents& shape : {Extents{1, 300, 300}, {1, 700, 130}, {2, 140, 190}})
    expect_exact_factors(errors, noise(shape, 1, 1, f64));
}

TEST_P(OrthogonalKernels, SoAreThoseOfMatricesWithStructure) {
  using Entry = double (*)(double i, double j, double random);
  const std::map<std::string, Entry> kinds{
      {"zeros", [](double, double, double) { return 0.0; }},
      {"ones", [](double, double, double) { return 1.0; }},
      {"identity", [](double i, double j, double) { return i == j ? 1.0 : 0; }},
      {"nearly the identity", [](double i, double j, double x) { return (i == j ? 1 : 0) + 1e-15 * x; }},
      {"diagonal", [](double i, double j, double x) { return i == j ? std::round(2 * x) : 0; }},
      {"shift", [](double i, double j, double) { return i + 1 == j ? 1.0 : 0; }},
      {"differences", [](double i, double j, double) { return i == j       ? 1.0
                                                              : i + 1 == j ? -1
                                                                           : 0; }},
      {"glued",
       [](double i, double j, double) {
         return i == j ? 1 : i + 1 != j ? 0 : std::fmod(j, 5) == 0 ? 1e-13 : 1;
       }},
      {"bidiagonal with holes",
       [](double i, double j, double x) { return (i == j || i + 1 == j) && x > -0.6 ? x : 0; }},
      {"rank two", [](double i, double j, double) { return std::sin(i + 2 * j); }},
      {"Hilbert's", [](double i, double j, double) { return 1 / (1 + i + j); }},
      {"graded", [](double i, double j, double x) { return x * std::pow(0.01, i + j); }},
      {"graded columns", [](double, double j, double x) { return x * std::pow(1e-9, std::fmod(7 * j, 30)); }},
      {"zero rows", [](double i, double, double x) { return std::fmod(i, 2) == 0 ? 0 : x; }},
      {"triangular", [](double i, double j, double x) { return i <= j ? x : 0; }}};
  const Function errors = compiled_errors();
  for (const auto& [name, entry] : kinds)
    for (const Extents& shape : {Extents{8, 3, 3}, {8, 5, 9}, {1, 9, 9}, {1, 100, 100}, {1, 90, 40}}) {
      SCOPED_TRACE(name + ::testing::PrintToString(shape));
      expect_exact_factors(errors, tabulated(shape[0], shape[1], shape[2], entry));
    }
}

TEST_P(OrthogonalKernels, LeastSquaresFindsTheShortestSolutionAtAnyRank) {
  for (const auto& [count, rows, columns, rank] : std::vector<std::array<std::int64_t, 4>>{
           {9, 5, 4, 2}, {9, 4, 5, 3}, {1, 150, 110, 110}, {1, 110, 150, 110}, {1, 120, 100, 37}, {2, 30, 100, 11}}) {
    // The solution lies in the span of the rows, and the rest of the right side outside that of the columns.
    const Var left = linalg::qr(noisy({count, rows, rank}, 1)).q, right = noisy({count, rank, columns}, 2);
    const Var x = matmul(transposed(right), noisy({count, rank, 13}, 3)), other = noisy({count, rows, 13}, 4);
    const Var a = fed(value_of(matmul(left, right)));
    const Var b = fed(value_of(matmul(a, x) + other - matmul(left, matmul(transposed(left), other))));
    expect_close(value_of(linalg::lstsq(a, b)), value_of(x), 1e-10);
  }
}

// Kahan's matrix has no small pivot, and yet is singular but for rounding.
TEST_P(OrthogonalKernels, LeastSquaresIsNotFooledByTheDiagonal) {
  const auto entry = [](double i, double j, double) { return std::pow(0.8, i) * (i == j ? 1 : i < j ? -0.6 : 0); };
  const Var x = linalg::lstsq(fed(tabulated(1, 60, 60, entry)), noisy({60}, 1));
  expect_same(x, x, 1e-7);
}

TEST_P(OrthogonalKernels, ExtremeScalesLoseNothing) {
  for (const Extents& shape : {Extents{6, 4, 3}, Extents{1, 40, 20}})
    for (const double scale : {1e-290, 1e290}) {
      const Var a = noisy(shape, 1), b = noisy({shape[1]}, 2), scaled = fed(value_of(a * scale));
      const Var by_column = where(mod(arange(shape[2]), 2) == 0, scalar(scale, f64), 1 / scale);
      const auto [q, r] = linalg::qr(a * by_column);
      expect_all_same(
          {q, r / by_column, linalg::svd(scaled).u, linalg::svdvals(scaled) / scale, linalg::lstsq(scaled, b) * scale},
          {linalg::qr(a).q, linalg::qr(a).r, linalg::svd(a).u, linalg::svdvals(a), linalg::lstsq(a, b)});
    }
}

TEST_P(OrthogonalKernels, AMatrixThatIsNotFiniteSpoilsOnlyItself) {
  for (const std::int64_t side : {3, 20})
    for (const double bad : {nan, inf}) {
      const Var good = noisy({5, side, side + 1}, 1), a = set_at(good, {2, 1, side}, bad), b = noisy({side}, 2);
      const auto all_of = [&](const Var& m) {
        const auto [u, s, vt] = linalg::svd(m);
        return Vars{linalg::qr(m).q, linalg::qr(m).r, u, s, vt, linalg::svdvals(-m), linalg::lstsq(m, b)};
      };
      Vars expected = all_of(good);
      for (Var& result : expected) result = set_at(result, {2}, nan);
      expect_all_same(all_of(a), expected);
      expect_all_same(expected, all_of(a));
    }
}

TEST_P(OrthogonalKernels, ThreadsChangeNoBit) {
  const Var a = noisy({330, 300}, 1);
  const Vars results{linalg::qr(a).q, linalg::svd(a).u, linalg::lstsq(a, a[{Slice{}, Slice{200}}] + 1)};
  set_num_threads(1);
  const Tensors alone = values_of(results);
  set_num_threads(3);
  const Tensors shared = values_of(results);
  set_num_threads(omp_get_max_threads());
  for (std::size_t i = 0; i < results.size(); ++i) expect_close(shared[i], alone[i], 0);
}

}  // namespace
}  // namespace tenon::testing
