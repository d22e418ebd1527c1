// Sparse derivatives as a user meets them: products, sizes, nesting, names and errors.
#include <tenon/eigen_sparse.hpp>

#include <random>

#include "sparsity/expect.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

Var rosenbrock(const Var& x) {
  const Var head = x[Slice{{}, -1}], tail = x[Slice{1}];
  return sum(100 * square(tail - square(head)) + square(1 - head));
}

std::int64_t entries_in(const SparseDerivative& sparse) { return std::ssize(sparse.pattern.rows); }
std::pair<std::int64_t, std::int64_t> colours_of(const SparseDerivative& sparse) {
  return {sparse.column_colours, sparse.row_colours};
}
std::pair<std::int64_t, std::int64_t> colours(std::int64_t forward, std::int64_t reverse) { return {forward, reverse}; }

TEST(SparseHessian, ALongChainMatchesItsClosedForm) {
  constexpr std::size_t n = 10000;
  const Var x = noisy({n}, 1);
  const SparseDerivative sparse = sparse_hessian(rosenbrock(x), x, {.lower_triangle = true});
  EXPECT_EQ(colours_of(sparse), colours(3, 0));
  const Numbers at = noise_values({n}, 1);
  SparsityPattern expected;
  Numbers values;
  const auto add = [&](std::size_t row, std::size_t column, double value) {
    expected.rows.push_back(static_cast<std::int64_t>(row));
    expected.columns.push_back(static_cast<std::int64_t>(column));
    values.push_back(value);
  };
  for (std::size_t i = 0; i < n; ++i) {
    if (i > 0) add(i, i - 1, -400 * at[i - 1]);
    add(i, i, (i > 0 ? 200 : 0) + (i + 1 < n ? 1200 * at[i] * at[i] - 400 * at[i + 1] + 2 : 0));
  }
  EXPECT_EQ(sparse.pattern.rows, expected.rows);
  EXPECT_EQ(sparse.pattern.columns, expected.columns);
  expect_values(sparse.values, values, 1e-11);
}

TEST(SparseHessian, DenseRowsCostAColourForEachLevel) {
  const Var top = noisy({}, 1), groups = noisy({20}, 2), leaves = noisy({20, 5}, 3);
  const auto cost_of = [](const Vars& in) { return sum(cos(in[1] - in[0])) + sum(cos(in[2] - expand_dims(in[1], 1))); };
  const SparseDerivative sparse = sparse_hessian(cost_of({top, groups, leaves}), {top, groups, leaves});
  EXPECT_EQ(colours_of(sparse), colours(3, 0));
  const Var all = concatenate({reshape(top, {1}), groups, reshape(leaves, {-1})});
  const Var cost = cost_of({all[0], all[Slice{1, 21}], reshape(all[Slice{21}], {20, 5})});
  EXPECT_EQ(expect_matrix(sparse, hessian(cost, all)), 0);
}

TEST(SparseJacobian, TakesTheCheaperModeOrBoth) {
  const Var x = noisy({50}, 1), total = reshape(sum(sin(x)), {1});
  const Var tall = x * x[0], wide = concatenate({total, square(x)}), arrow = concatenate({total, tall});
  for (const auto& [f, expected] : {std::pair(tall, colours(2, 0)), {wide, colours(0, 2)}, {arrow, colours(2, 1)}}) {
    const SparseDerivative sparse = sparse_jacobian(f, x);
    EXPECT_EQ(colours_of(sparse), expected);
    EXPECT_EQ(expect_matrix(sparse, jacobian(f, x)), 0);
  }
  EXPECT_EQ(colours_of(sparse_jacobian(wide, x, {.mode = SparseMode::forward})), colours(50, 0));
  EXPECT_EQ(colours_of(sparse_jacobian(tall, x, {.mode = SparseMode::reverse})), colours(0, 50));
}

// The densest need more than the 64 colours of one round.
TEST(SparseDerivatives, RandomPatternsAreRecovered) {
  constexpr std::size_t n = 90;
  std::mt19937 random(1);
  for (const unsigned one_in : {2U, 12U, 60U, 200U}) {
    Numbers weights = noise_values({n, n}, 2);
    for (std::size_t i = 0; i < weights.size(); ++i)
      if (random() % (i / n == 7 || i % n == 40 ? 2 : one_in) != 0) weights[i] = 0;
    const Var x = noisy({n}, 1), f = matmul(constant(Tensor::from(weights, {n, n})), sin(x)), cost = dot(f, exp(x));
    EXPECT_EQ(expect_matrix(sparse_jacobian(f, x), jacobian(f, x)), 0);
    EXPECT_EQ(expect_matrix(sparse_hessian(cost, x), hessian(cost, x)), 0);
  }
}

TEST(SparseDerivatives, ManyEdgesBetweenFewVariables) {
  const Var x = noisy({40}, 1), edge = constant(labels({5000}, 60, 2)), from = constant(labels({60}, 40, 3))[edge];
  const Var cost = mean(sin(x[from] * x[mod(from + 1 + mod(edge, 5), 40)]));
  const SparseDerivative sparse = sparse_hessian(cost, x);
  EXPECT_EQ(expect_matrix(sparse, hessian(cost, x)), 0);
  const Var rows = constant(Tensor::from(sparse.pattern.rows, {entries_in(sparse)}));
  const Var columns = constant(Tensor::from(sparse.pattern.columns, {entries_in(sparse)}));
  expect_same(grad(sum(square(sparse.values)), x), grad(sum(square(hessian(cost, x)[{rows, columns}])), x));
}

// Each of these takes minutes, or more memory than there is, if any step is quadratic.
TEST(SparseDerivatives, LargeSetsAlongTheWayAreNotListed) {
  constexpr std::int64_t n = 200000;
  const Var x = input("x", f64, {n}), p = input("p", f64, {2});
  EXPECT_EQ(entries_in(sparse_jacobian(sum(sin(cumsum(x, 0))), x)), n);
  EXPECT_EQ(entries_in(sparse_jacobian(sum(sin(x - mean(x))), x)), n);
  EXPECT_EQ(entries_in(sparse_jacobian(x * sum(sin(p[0] * stop_gradient(x)) * p[1]), {p, x})), 3 * n);
  const SparseDerivative arrow = sparse_hessian(sum(sin(x * x[0])), x);
  EXPECT_EQ(entries_in(arrow), 3 * n - 2);
  EXPECT_EQ(colours_of(arrow), colours(2, 0));
  const auto swing = [](const Vars& s, const Vars&) { return Step{{s[0] + sin(s[1]), s[1] - s[0]}, {s[0]}}; };
  EXPECT_EQ(entries_in(sparse_jacobian(scan(swing, {p[0], p[1]}, {}, {.length = n}).outputs[0], p)), 2 * n - 1);
}

TEST(SparseDerivatives, ValuesHaveEveryDerivative) {
  const auto f = [](const Vars& in) {
    const Var &x = in[0], residuals = concatenate({sin(x * roll(x, 1, 0)), reshape(sum(exp(x * in[1])), {1})});
    return Vars{sparse_jacobian(residuals, x).values, sparse_hessian(sum(sin(x * roll(x, 1, 0) * in[1])), x).values};
  };
  check_derivatives(f, {noise({20}, 1, 1, f64), noise({}, 2, 1, f64)});
}

TEST(SparseDerivatives, StencilsNeedNoLanes) {
  const auto stencil = [](const Var& u) { return sin(u * roll(u, 1, 0)) * roll(u, -1, 1); };
  const Var u = noisy({5, 7}, 1), cost = sum(stencil(u));
  const SparseDerivative sparse = sparse_hessian(cost, u);
  EXPECT_EQ(expect_matrix(sparse, hessian(cost, u)), 0);
  const std::string lanes = "[" + std::to_string(sparse.column_colours) + ", 5, 7]";
  EXPECT_EQ(to_text({sparse.values}).find(lanes), std::string::npos);
  const auto f = [&](const Vars& in) {
    return Vars{sparse_jacobian(stencil(in[0]), in[0]).values, sparse_hessian(sum(stencil(in[0])), in[0]).values};
  };
  check_derivatives(f, {noise({4, 5}, 1, 1, f64)});
}

TEST(SparseDerivatives, BandsOfEachWidth) {
  constexpr std::int64_t n = 120;
  const Var x = noisy({n}, 1);
  for (const std::int64_t reach : {0, 1, 2, 5}) {
    const Var f = sin(x[Slice{reach}] * x[Slice{0, n - reach}]) * x[Slice{reach / 2, n - reach + reach / 2}];
    const Var cost = sum(f) + sum(exp(x[Slice{30, 40}])), around = f * roll(f, 1, 0);
    EXPECT_EQ(expect_matrix(sparse_jacobian(f, x), jacobian(f, x)), 0);
    EXPECT_EQ(expect_matrix(sparse_jacobian(around, x), jacobian(around, x)), 0);
    EXPECT_EQ(expect_matrix(sparse_hessian(cost, x), hessian(cost, x)), 0);
    EXPECT_EQ(expect_matrix(sparse_hessian(cost, x, {.lower_triangle = true}), tril(hessian(cost, x))), 0);
  }
}

// Two diagonals cross in the middle, so neither has the whole of that entry.
TEST(SparseDerivatives, CrossingDiagonalsAddUp) {
  const Var x = doubles({2, 3, 5});
  expect_values(sparse_jacobian(x * flip(x, 0), x).values, {5, 2, 6, 5, 2});
}

TEST(SparseDerivatives, WhatIsDroppedMayBeNaN) {
  const Var x = doubles({-1, 4, 9, 0}), roots = where(x > 0, sqrt(x), 0),
            cost = sum(sqrt(x)[Slice{1, 3}] * x[Slice{2}]);
  for (const SparseMode mode : {SparseMode::automatic, SparseMode::forward, SparseMode::reverse})
    expect_values(sparse_jacobian(roots[Slice{1}] + roots[Slice{0, 3}], x, {.mode = mode}).values,
                  {0, 0.25, 0.25, 1.0 / 6, 1.0 / 6, 0}, 1e-15);
  expect_values(sparse_hessian(cost, x, {.lower_triangle = true}).values, {-9.0 / 32, 0.25, 0, 1.0 / 6}, 1e-15);
}

TEST(SparseDerivatives, AKinkKeepsItsCurvature) {
  const Var x = doubles({0, 0, 3, 4}, Extents{2, 2}), cost = sum(square(l2_norm(x, 1)));
  expect_values(sparse_hessian(cost, x, {.lower_triangle = true}).values, {2, 0, 2, 2, 0, 2}, 1e-14);
}

TEST(SparseDerivatives, WorkUnderVmapAndInLoops) {
  const Var points = noisy({3, 6}, 1);
  const auto of_one = [](const Vars& x) { return Vars{sparse_hessian(rosenbrock(x[0]), x[0]).values}; };
  const Var expected = stack({of_one({points[0]})[0], of_one({points[1]})[0], of_one({points[2]})[0]});
  expect_same(vmap(of_one, {points})[0], expected);
  expect_same(scan([&](const Vars&, const Vars& x) { return Step{{}, of_one(x)}; }, {}, {points}).outputs[0], expected);
}

TEST(SparseDerivatives, TheNumbersOfWrtDoNotShapeThePattern) {
  for (const Var& x : {constant(Tensor::zeros({3}, f64)), shared(Tensor::zeros({3}, f64)), 0 * arange(3, f64)}) {
    const SparseDerivative sparse = sparse_jacobian(x * roll(x, 1, 0), x);
    expect_values(sparse.values, Numbers(6, 0));
  }
}

TEST(SparseDerivatives, ListsFollowOneAnother) {
  const Var a = floats({2, 3}), b = doubles({5}), unused = doubles({7});
  const SparseDerivative sparse =
      sparse_jacobian({square(a), argmax(a, 0), a[1] * b}, {a, unused, b}, {}, Disconnected::zero);
  EXPECT_EQ(sparse.pattern.row_count, 4);
  EXPECT_EQ(sparse.pattern.column_count, 4);
  EXPECT_EQ(sparse.pattern.rows, (Extents{0, 1, 3, 3}));
  EXPECT_EQ(sparse.pattern.columns, (Extents{0, 1, 1, 3}));
  expect_values(sparse.values, {4, 6, 5, 3});
  expect_type(sparse.values, "f64[4]");
  expect_type(sparse_hessian(rosenbrock(a), a).values, "f32[4]");
}

TEST(SparseDerivatives, MayHaveNoEntries) {
  const Var x = noisy({3}, 1), empty = noisy({0, 2}, 1);
  for (const SparseDerivative& sparse :
       {sparse_hessian(sum(2 * x), x), sparse_jacobian(floor(x), x), sparse_jacobian(sum(sin(empty), 0), empty),
        sparse_jacobian(x[Slice{0, 0}], x)}) {
    EXPECT_EQ(colours_of(sparse), colours(0, 0));
    expect_type(sparse.values, "f64[0]");
    expect_values(sparse.values, {});
  }
}

TEST(SparseDerivatives, NamedExtentsOfWrtNeedSizes) {
  const Var x = input("x", f64, {"n"}), known = noisy({6}, 1);
  EXPECT_ERROR(ShapeError, "needs a number for the extent n", sparse_hessian(rosenbrock(x), x));
  EXPECT_ERROR(ShapeError, "size of n is negative", sparse_hessian(rosenbrock(x), x, {.sizes = {{"n", -1}}}));
  const Function f = compile({x}, {sparse_hessian(rosenbrock(x), x, {.sizes = {{"n", 6}}}).values});
  expect_close(f(noise({6}, 1, 1, f64))[0], value_of(sparse_hessian(rosenbrock(known), known).values), 1e-12);
  for (const std::int64_t other : {1, 5, 7, 1000})
    EXPECT_ERROR(IndexError, "holds only for n = 6", f(noise({other}, 1, 1, f64)));
}

TEST(SparseDerivatives, OtherExtentsMayStayNamed) {
  const Var w = noisy({5}, 1), data = fed(noise({7, 4}, 2, 1, f64), {"rows", 4});
  const Var terms = sin(data * w[Slice{1}] * w[Slice{{}, -1}]);
  const auto add = [&](const Vars& total, const Vars& row) { return Step{{total[0] + sin(row[0])}}; };
  for (const Var& cost : {mean(terms), sum(terms[Slice{2}] * terms[0]), sum(cumsum(terms, 0)),
                          sum(square(scan(add, {zeros({4}, f64)}, {terms}).carry[0]))}) {
    const SparseDerivative sparse = sparse_hessian(cost, w);
    EXPECT_EQ(entries_in(sparse), 13);
    expect_matrix(sparse, hessian(cost, w));
  }
  const Var mixed = sum(sin(reshape(terms, {2, -1})), 1);
  expect_matrix(sparse_jacobian(mixed, w), jacobian(mixed, w));
}

TEST(SparseDerivatives, TooDenseAPatternNamesItsCause) {
  const Var x = input("x", f64, {2000}), huge = input("huge", f64, {1000000});
  EXPECT_ERROR(LimitError, "too dense for the memory limit", sparse_jacobian(softmax(huge), huge));
  set_memory_limit(1 << 20);
  EXPECT_ERROR(LimitError, "2000 in one row. Most of those meet in the mean at", sparse_jacobian(x - mean(x), x));
  const Var shuffled = x[mod(arange(2000) * 777, 2000)];
  EXPECT_ERROR(LimitError, "too dense for the memory limit", sparse_hessian(square(sum(shuffled)), x));
  EXPECT_ERROR(LimitError, "need 2000 products", sparse_jacobian({sum(x), x}, {x}, {.mode = SparseMode::forward}));
  set_memory_limit(0);
}

TEST(SparseDerivatives, BadArgumentsAreRefused) {
  const Var x = input("x", f64, {3}), other = input("other", f64, {3}), counts = input("counts", i64, {3});
  EXPECT_ERROR(ShapeError, "must be a scalar", sparse_hessian(x, x));
  EXPECT_ERROR(GraphError, "does not depend on \"other\"", sparse_jacobian(sin(x), {x, other}));
  EXPECT_ERROR(GraphError, "does not depend on \"other\"", sparse_hessian(sum(x), other));
  EXPECT_ERROR(TypeError, "with respect to floats", sparse_jacobian(x * counts, counts));
}

TEST(SparseDerivatives, ConvertToEigen) {
  const Var x = doubles({2, 0, 5});
  const SparseDerivative sparse = sparse_jacobian(x[Slice{1}] * x[Slice{{}, -1}], x);
  const Tensor values = value_of(sparse.values);
  const Eigen::SparseMatrix<double> matrix = to_eigen(sparse.pattern, values);
  EXPECT_EQ(matrix.nonZeros(), 4);
  EXPECT_EQ(Eigen::MatrixXd(matrix), (Eigen::MatrixXd(2, 3) << 0, 2, 0, 0, 5, 0).finished());
  EXPECT_EQ((to_eigen<float, Eigen::RowMajor>(sparse.pattern, values).coeff(1, 1)), 5);
  EXPECT_ERROR(ShapeError, "the pattern has 4 entries", to_eigen(sparse.pattern, Tensor::zeros({3})));
  EXPECT_ERROR(IndexError, "outside the matrix", to_eigen({1, 1, {0}, {1}}, Tensor::zeros({1})));
}

}  // namespace
}  // namespace tenon::testing
