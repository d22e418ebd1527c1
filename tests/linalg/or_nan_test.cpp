#include "c/in_c.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

namespace or_nan = linalg::or_nan;

struct Case {
  const char* name;
  std::function<Var(const Var&)> lenient, strict;
};

std::vector<Case> cases() {
  const auto side = [](const Var& a) { return cos(arange(a.dim(-1), a.dtype())); };
  return {
      {"cholesky", &or_nan::cholesky, &linalg::cholesky},
      {"inv", &or_nan::inv, &linalg::inv},
      {"solve", [=](const Var& a) { return or_nan::solve(a, side(a)); },
       [=](const Var& a) { return linalg::solve(a, side(a)); }},
      {"lower", [=](const Var& a) { return or_nan::solve_triangular(a, side(a)); },
       [=](const Var& a) { return linalg::solve_triangular(a, side(a)); }},
      {"upper", [=](const Var& a) { return or_nan::solve_triangular(a, outer(side(a), side(a)), {.lower = false}); },
       [=](const Var& a) { return linalg::solve_triangular(a, outer(side(a), side(a)), {.lower = false}); }},
      {"logm", &or_nan::logm_symmetric, &linalg::logm_symmetric},
      {"powm", [](const Var& a) { return or_nan::powm_symmetric(a, -0.5); },
       [](const Var& a) { return linalg::powm_symmetric(a, -0.5); }}};
}

// Regular matrices, and the same with a last row and column of zeros in every third.
struct Stacks {
  Stacks(std::int64_t count, std::int64_t size, DType dtype)
      : fails(fed(value_of(mod(arange(count), 3) == (count == 1 ? 0 : 1)))),
        good(fed(value_of(constant(noise({count, size, size}, 1, 0.02, dtype)) + eye(size, dtype)))) {
    const Var is_last = arange(size) == size - 1;
    mixed = fed(value_of(where(expand_dims(fails, {1, 2}) & (is_last | expand_dims(is_last, 1)), 0, good)));
  }

  Var spoiled(const Var& x) const {
    return where(x.rank() == 2 ? expand_dims(fails, 1) : expand_dims(fails, {1, 2}), nan, x);
  }

  Var fails, good, mixed;
};

Vars with_gradient(const std::function<Var(const Var&)>& f, const Var& a) {
  const Var y = f(a);
  return {y, grad(sum(sin(y)), a)};
}

class OrNan : public ::testing::TestWithParam<int> {
 protected:
  const Case op_ = cases().at(static_cast<std::size_t>(GetParam()));
};
INSTANTIATE_TEST_SUITE_P(, OrNan, ::testing::Range(0, 7),
                         [](const auto& row) { return cases().at(static_cast<std::size_t>(row.param)).name; });

// The sizes reach groups with and without padding, single matrices, and factors that the optimiser shares.
TEST_P(OrNan, SpoilsOnlyTheMatricesThatFail) {
  for (const DType dtype : {f32, f64})
    for (const auto& [count, size] : {std::pair{1, 1}, {2, 3}, {37, 2}, {9, 7}, {2, 20}, {3, 40}}) {
      SCOPED_TRACE(std::to_string(count) + " of size " + std::to_string(size));
      const Stacks stacks(count, size, dtype);
      const Vars found = with_gradient(op_.lenient, stacks.mixed), strict = with_gradient(op_.strict, stacks.good);
      const double tolerance = dtype == f32 ? 1e-3 : 1e-11;
      // A triangular solve has no derivative in what it does not read.
      expect_all_same({found[0], found[1]},
                      {stacks.spoiled(strict[0]), where(strict[1] == 0, 0, stacks.spoiled(strict[1]))}, tolerance);
      expect_close(reference_values_of(found)[0], value_of(found[0]), tolerance);
      EXPECT_ERROR(NumericError, count == 1 ? "the matrix is" : "matrix 1 of", value_of(op_.strict(stacks.mixed)));
    }
}

TEST_P(OrNan, DoesSoInLanesAndInALoopThatIsUnrolled) {
  const Stacks stacks(5, 2, f64);
  const Vars expected = with_gradient(op_.lenient, stacks.mixed);
  expect_all_same(vmap([&](const Vars& a) { return with_gradient(op_.lenient, a[0]); }, {stacks.mixed}), expected);
  const auto step = [&](const Vars& count, const Vars& a) {
    return Step{{count[0] + 1}, with_gradient(op_.lenient, a[0])};
  };
  expect_all_same(scan(step, {zeros({})}, {stacks.mixed}).outputs, expected);
}

TEST_P(OrNan, LeavesNoTraceInTheDerivativesOfWhatIsKept) {
  const Stacks stacks(4, 3, f64);
  const Var shift = scalar(1, f64);
  const auto slopes = [&](const std::function<Var(const Var&)>& f, const Var& a) {
    const Var each = sum(reshape(sin(f(a * shift)), {4, -1}), 1), cost = sum(where(stacks.fails, 0, each));
    return Vars{grad(cost, shift), rop(cost, shift, shift), hvp(cost, shift, shift), grad(grad(cost, shift), shift)};
  };
  expect_all_same(slopes(op_.lenient, stacks.mixed), slopes(op_.strict, stacks.good));
}

TEST(OrNanSampler, RejectsAChainAndGivesItAGradientOfZero) {
  const Stacks stacks(3, 3, f64);
  const auto log_density = [](const Vars& a) {
    const Var factor = or_nan::cholesky(a[0]), whitened = or_nan::solve_triangular(factor, ones({3}));
    const Var value = -sum(square(whitened)) / 2 - sum(log(linalg::diag(factor)));
    return Vars{where(isnan(value), -inf, value)};
  };
  const Var found = vmap(log_density, {stacks.mixed})[0], good = vmap(log_density, {stacks.good})[0];
  expect_same(found, where(stacks.fails, -inf, good));
  expect_same(grad(sum(found), stacks.mixed), grad(sum(where(stacks.fails, 0, good)), stacks.good));
}

TEST(OrNanInC, GivesWhatTheReferenceDoes) {
  InC in_c;
  for (const std::int64_t count : {1, 3})
    for (const Case& op : cases()) {
      const Stacks stacks(count, 4, count == 1 ? f32 : f64);
      in_c.add(with_gradient(op.lenient, stacks.mixed), 1e-11);
    }
  in_c.expect_reference_values();
}

TEST(OrNanDeterminant, IsMinusInfinityWithDerivativesOfNan) {
  const Stacks stacks(3, 4, f64);
  const auto [sign, size] = or_nan::slogdet(stacks.mixed);
  expect_same(size, where(stacks.fails, -inf, linalg::logabsdet(stacks.good)));
  expect_values(sign, {1, 0, 1});
  expect_same(grad(sum(size), stacks.mixed), stacks.spoiled(swapaxes(linalg::inv(stacks.good), 1, 2)));
  check_derivatives([](const Vars& a) { return Vars{or_nan::logabsdet(a[0])}; }, {value_of(stacks.good)});
}

TEST(OrNanEigenvalues, AreAllNanForAMatrixThatIsNotFinite) {
  const Var a = doubles({1, 0, 0, 2, inf, 0, 0, 2, 1, 0, 0, nan}, Extents{3, 2, 2});
  const auto [values, vectors] = or_nan::eigh(a);
  expect_close(reference_values_of({values})[0], value_of(doubles({1, 2, nan, nan, nan, nan}, Extents{3, 2})), 0);
  for (const Var& identity : {vectors, grad(sum(values), a)})
    expect_values(identity, {1, 0, 0, 1, nan, nan, nan, nan, nan, nan, nan, nan});
}

TEST(OrNanRoot, TakesASingularMatrixButNoIndefiniteOne) {
  const Var a = doubles({4, 0, 0, 0, 4, 0, 0, -1}, Extents{2, 2, 2});
  expect_values(or_nan::sqrtm_symmetric(a), {2, 0, 0, 0, nan, nan, nan, nan});
  expect_values(or_nan::powm_symmetric(a, scalar(0, f64)), {1, 0, 0, 1, nan, nan, nan, nan});
}

}  // namespace
}  // namespace tenon::testing
