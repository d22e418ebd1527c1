// The pattern of each kind of op, against the dense Jacobian and Hessian at a point with no accidental zeros.
#include "sparsity/expect.hpp"

namespace tenon::testing {
namespace {

using Formula = std::function<Var(const Var& x)>;
constexpr auto or_zero = Disconnected::zero;

// Every entry of the pattern must be other than zero, in each mode, and for the Hessian of a cost made from f.
void expect_tight(const Extents& shape, const Formula& f, Location where = Location::current()) {
  SCOPED_TRACE(where.line);
  const Var x = noisy(shape, 1), y = f(x), cost = sum(exp(0.25 * y)), dense = jacobian(y, x, or_zero);
  for (const SparseMode mode : {SparseMode::automatic, SparseMode::forward, SparseMode::reverse})
    EXPECT_EQ(expect_matrix(sparse_jacobian(y, x, {.mode = mode}, or_zero), dense), 0);
  EXPECT_EQ(expect_matrix(sparse_hessian(cost, x, {}, or_zero), hessian(cost, x, or_zero)), 0);
}

// Where the point decides which entries are zeros.
void expect_entries(const Extents& shape, int entries, const Formula& f, Location where = Location::current()) {
  SCOPED_TRACE(where.line);
  const Var x = noisy(shape, 1), y = f(x), cost = sum(exp(0.25 * y)), dense = jacobian(y, x);
  for (const SparseMode mode : {SparseMode::automatic, SparseMode::forward, SparseMode::reverse}) {
    const SparseDerivative sparse = sparse_jacobian(y, x, {.mode = mode});
    expect_matrix(sparse, dense);
    EXPECT_EQ(std::ssize(sparse.pattern.rows), entries);
  }
  expect_matrix(sparse_hessian(cost, x), hessian(cost, x));
}

Var head(const Var& x) { return x[Slice{{}, -1}]; }
Var tail(const Var& x) { return x[Slice{1}]; }
Var positions(const std::vector<std::int64_t>& list) { return constant(Tensor::from(list, {std::ssize(list)})); }
Var numbers(const Numbers& list, const Extents& shape) { return constant(Tensor::from(list, shape)); }

TEST(SparsePatterns, ElementwiseWork) {
  expect_tight({7}, [](const Var& x) { return sin(head(x)) * tail(x) / (2 + cos(tail(x))); });
  expect_tight({5}, [](const Var& x) { return square(x) * numbers({1, 0, 2, 0, 3}, {5}); });
  expect_tight({6}, [](const Var& x) { return where(arange(6) < 2, sin(x), flip(x, 0)); });
  expect_tight({5}, [](const Var& x) { return x * stop_gradient(flip(x, 0)) + floor(sum(x)); });
  expect_tight({4, 4}, [](const Var& x) { return tril(sin(x), -1) + triu(transpose(x), 1); });
  expect_entries({6}, 12, [](const Var& x) { return where(x > 0, sin(x), flip(x, 0)); });
  expect_entries({6}, 10, [](const Var& x) { return maximum(head(x), relu(tail(x))); });
}

TEST(SparsePatterns, ViewsPadsAndJoins) {
  expect_tight({3, 4}, [](const Var& x) { return reshape(transpose(x), {3, 4}) * x[{Slice{}, Slice{{}, {}, -1}}]; });
  expect_tight({3, 4}, [](const Var& x) { return x[0] * x[{Slice{1}, Slice{2, 3}}]; });
  expect_tight({5}, [](const Var& x) { return pad(x, {{2, 0}}) * pad(sin(x), {{0, 2}}); });
  expect_tight({5}, [](const Var& x) { return concatenate({roll(x, 2, 0) * x, ones({2}, f64), x[Slice{0, 5, 2}]}); });
  expect_tight({4}, [](const Var& x) { return pad_reflect(x, {{2, 2}}) * tile(x, {2}) + repeat(x, 2, 0); });
}

TEST(SparsePatterns, GathersAndScatters) {
  const Var from = positions({0, 4, -1, 2, 2}), to = positions({1, 3, 1, 5, 0});
  expect_tight({6}, [&](const Var& x) { return x[from] * x[to]; });
  expect_tight({6, 2}, [&](const Var& x) { return add_at(sin(x), {to}, square(x[from])); });
  expect_tight({6, 2}, [&](const Var& x) { return set_at(sin(x), {to}, square(x[from])); });
  expect_tight({7}, [](const Var& x) { return x[mod(arange(7) * 3, 7)] * x; });
  expect_tight({4, 4}, [](const Var& x) { return diagonal(x) * x[1]; });
  // Positions that a call gives may be any, on their own axis.
  expect_entries({4, 3}, 2 * 3 * 4, [](const Var& x) { return x[integers({3, 1})]; });
  expect_entries({4, 3}, 4 * 3 * 3, [](const Var& x) { return sort(x, 1); });
  expect_entries({4, 3}, 3 * (4 + 3), [](const Var& x) { return set_at(x, {integers({2})}, x[Slice{0, 1}]); });
}

TEST(SparsePatterns, SumsAndRunningSums) {
  expect_tight({3, 4}, [](const Var& x) { return sin(sum(x, 1, keepdims)) * x; });
  expect_tight({3, 4}, [](const Var& x) { return concatenate({prod(x, 0), l2_norm(x, 1), logsumexp(x, 0)}); });
  expect_tight({3, 4}, [](const Var& x) { return softmax(x, 0); });
  expect_tight({3, 4}, [](const Var& x) { return nn::layer_norm(x); });
  expect_tight({2, 5}, [](const Var& x) { return cumsum(x, 1, {.reverse = true, .exclusive = true}); });
  expect_tight({4, 2}, [](const Var& x) { return cumprod(x, 0) + logcumsumexp(x, 0); });
  expect_entries({3, 4}, 12, [](const Var& x) { return amax(x, 1); });
}

TEST(SparsePatterns, Products) {
  const Var a = numbers({2, 0, 0, 1, 0, 0, 0, 0, 1, 2, 3, 4, 0, 5, 0, 0}, {4, 4});
  expect_tight({4}, [&](const Var& x) { return matmul(a, sin(x)); });
  expect_tight({3, 4}, [&](const Var& x) { return matmul(x, matmul(a, transpose(a))); });
  expect_tight({4, 2}, [&](const Var& x) { return matmul(tanh(a * noisy({4, 4}, 2)), x); });
  expect_tight({4}, [](const Var& x) { return matmul(tril(noisy({4, 4}, 2)), x); });
  expect_tight({2, 3, 3}, [](const Var& x) { return matmul(x, sin(x)); });
  expect_tight({3, 2}, [](const Var& x) { return einsum("ij,ik,kl->lji", {x, x, noisy({2, 2}, 2)}); });
}

TEST(SparsePatterns, Convolutions) {
  const Var star = numbers({0, 1, 0, 2, -4, 3, 0, 5, 0}, {1, 1, 3, 3}), filter = noisy({4, 1, 2, 2}, 2);
  expect_tight({2, 1, 4, 4}, [&](const Var& x) { return conv2d(sin(x), star, {.padding = 1}); });
  expect_tight({1, 2, 5, 4}, [&](const Var& x) {
    return conv2d(x, filter, {.stride = 2, .padding = 1, .dilation = 2, .groups = 2});
  });
  expect_tight({1, 4, 2, 3}, [&](const Var& x) { return conv_transpose2d(x, filter, {.stride = 2}); });
  expect_tight({2, 1, 2, 2}, [](const Var& w) { return conv2d(noisy({1, 2, 3, 3}, 2), w, {.groups = 2}); });
  expect_tight({1, 2, 8}, [](const Var& x) { return avg_pool1d(x, 2); });
}

TEST(SparsePatterns, StacksOfMatrices) {
  const auto definite = [](const Var& x) { return matmul(x, swapaxes(x, -1, -2)) + eye(2, f64); };
  expect_tight({3, 2, 2}, [&](const Var& x) { return linalg::inv(definite(x)); });
  expect_tight({3, 2, 2}, [&](const Var& x) { return linalg::eigh(definite(x)).values; });
  expect_tight({2, 3, 2}, [](const Var& b) { return linalg::solve(noisy({2, 3, 3}, 2), b); });
  expect_tight({3, 2}, [](const Var& b) { return linalg::solve_triangular(noisy({3, 3}, 2) + 3, b); });
  expect_entries({2, 3, 2, 2}, 6 * 16, [&](const Var& x) { return linalg::cholesky(definite(x)); });
  expect_entries({3, 2, 2}, 3 * 16, [&](const Var& x) { return linalg::eigh(definite(x)).vectors; });
}

TEST(SparsePatterns, Scans) {
  const auto delay = [](const Vars& last, const Vars& item) { return Step{{item[0]}, {sin(last[0]) * item[0]}}; };
  const auto recur = [](const Vars& h, const Vars& item) { return Step{{sin(h[0]) + item[0]}, {h[0]}}; };
  expect_tight({6}, [&](const Var& x) { return scan(delay, {x[0]}, {x}).outputs[0]; });
  expect_tight({5, 2}, [&](const Var& x) { return scan(recur, {ones({2}, f64)}, {x}, {.reverse = true}).outputs[0]; });
  expect_tight({7}, [](const Var& x) {
    const auto diffuse = [](const Vars& u, const Vars&) { return Step{{u[0] + sin(roll(u[0], 1, 0))}}; };
    return scan(diffuse, {x}, {}, {.length = 2}).carry[0];
  });
  // A counter is a constant at each step, in the reverse pass too.
  expect_tight({6}, [](const Var& x) {
    const auto link = [&](const Vars& state, const Vars&) {
      const Var& i = state[0];
      return Step{{i + 1, set_at(state[1], {i}, x[i] * x[i + 1])}};
    };
    return scan(link, {zeros({}, i64), zeros({5}, f64)}, {}, {.length = 5}).carry[1];
  });
}

TEST(SparsePatterns, LoopsOfAnyLength) {
  // The first column reaches the third only from the second step.
  expect_tight({4, 3}, [](const Var& x) {
    const auto keep_going = [](const Vars& state) { return state[0] < 4; };
    const auto shift = [](const Vars& s) { return Vars{s[0] + 1, sin(s[1]), s[2] + sin(s[1]), s[3] + sin(s[2])}; };
    const Var columns = transpose(x);
    const Vars last = while_loop(keep_going, shift, {scalar(0), columns[0], columns[1], columns[2]}, 1000000);
    return stack({last[1], last[3]});
  });
}

TEST(SparsePatterns, BranchesAndLanes) {
  const auto either = [](const Var& test, const Var& x) {
    return cond(test, [&] { return Vars{sin(x)}; }, [&] { return Vars{square(flip(x, 0))}; })[0];
  };
  expect_entries({4}, 8, [&](const Var& x) { return either(sum(x) > 0, x); });
  expect_tight({4}, [&](const Var& x) { return either(sum(arange(3)) > 5, x); });
  expect_tight(
      {4}, [](const Var& x) { return recompute([](const Vars& in) { return Vars{head(in[0]) * in[0][3]}; }, {x})[0]; });
  expect_entries({5, 4}, 40, [&](const Var& x) {
    return vmap([&](const Vars& row) { return Vars{either(row[0][0] > 0, row[0])}; }, {x})[0];
  });
  expect_tight({4, 2}, [](const Var& x) {
    const auto grow = [](const Vars& row) {
      return while_loop([](const Vars& v) { return sum(square(v[0])) < 4; },
                        [](const Vars& v) { return Vars{1.5 * v[0] + 0.1 * sin(v[0])}; }, row, 100);
    };
    return vmap(grow, {x})[0];
  });
}

TEST(SparsePatterns, RulesOfTheUsers) {
  // The rule decides, whatever the function does.
  expect_tight({5}, [](const Var& x) {
    return custom_rop([](const Vars& in) { return sin(in[0]) + 0 * amax(in[0]); },
                      [](const Vars& in, const Var&, const Vars& d) { return cos(in[0]) * d[0]; }, {x});
  });
  // Nothing is known of a kernel that is applied to a tangent, but that the lanes of a vmap are apart.
  const auto reverse_into = [](const Tensors& x, const Tensor& y) {
    std::ranges::reverse_copy(x[0].data<double>(), y.data<double>().begin());
  };
  const Primitive reversed("reversed", {.infer = [](const Vars& x) { return TensorType{f64, x[0].shape()}; },
                                        .kernel = reverse_into,
                                        .rop = [&](const Vars&, const Var&, const Vars& d) { return reversed(d); }});
  expect_entries({3}, 9, [&](const Var& x) { return reversed({x}); });
  expect_entries({4, 3}, 4 * 9,
                 [&](const Var& x) { return vmap([&](const Vars& row) { return Vars{reversed(row)}; }, {x})[0]; });
}

// z with z + sin(z) / 4 = b, by each solver.
Var by_repeating(const Var& b) {
  return solvers::fixed_point([&](const Vars& z) { return Vars{b - sin(z[0]) / 4}; }, {b})[0];
}
Var by_newton(const Var& b) {
  return solvers::find_root([&](const Vars& z) { return Vars{z[0] + sin(z[0]) / 4 - b}; }, {b})[0];
}
Var for_each_row(const Var& x, const Formula& f) {
  return vmap([&](const Vars& row) { return Vars{f(row[0])}; }, {x})[0];
}

TEST(SparsePatterns, SolversReachOnlyWhatTheirEquationsJoin) {
  expect_tight({4}, [](const Var& x) { return by_repeating(head(x) * tail(x)); });
  expect_tight({4}, [](const Var& x) {
    const auto bidiagonal = [&](const Vars& v) { return Vars{(2 + x) * v[0] + pad(head(v[0]), {{1, 0}})}; };
    return solvers::linear_solve(bidiagonal, {sin(x)})[0];
  });
  expect_tight({3, 2},
               [](const Var& x) { return for_each_row(x, [](const Var& row) { return by_newton(sum(row)); }); });
}

TEST(SparsePatterns, MultipleShootingIsBlockBanded) {
  const auto shoot = [](const Var& start) {
    const auto pendulum = [](const Var&, const Vars& y) { return Vars{stack({y[0][1], -sin(y[0][0])})}; };
    return solvers::odeint(pendulum, {start}, numbers({0, 0.2}, {2}))[0][1];
  };
  const Var x = noisy({4, 2}, 1), defects = for_each_row(head(x), shoot) - tail(x);
  EXPECT_EQ(expect_matrix(sparse_jacobian(defects, x), jacobian(defects, x)), 0);
}

TEST(SparsePatterns, LeastSquaresKeepsColumnsAndLanesApart) {
  const Var a = noisy({4, 2}, 2);
  expect_tight({4, 3}, [&](const Var& x) { return linalg::lstsq(a, sin(x)); });
  expect_tight({3, 4},
               [&](const Var& x) { return for_each_row(x, [&](const Var& b) { return linalg::lstsq(a, b); }); });
}

TEST(SparsePatterns, ARuleMayApplyAFunctionWithSeveralResultsToATangent) {
  const auto twice_and_thrice = [](const Var& x) {
    return custom_lop([](const Vars& v) { return Vars{2 * v[0], 3 * v[0]}; },
                      [](const Vars&, const Vars&, const Vars& c) { return Vars{2 * c[0] + 3 * c[1]}; }, {x});
  };
  expect_tight({4}, [&](const Var& x) {
    return custom_rop([](const Vars& v) { return 3 * sin(v[0]); },
                      [&](const Vars& v, const Var&, const Vars& d) { return twice_and_thrice(d[0] * cos(v[0]))[1]; },
                      {x});
  });
}

TEST(SparsePatterns, ADenseRowStaysInForwardModeIfARuleHasNoTranspose) {
  const Var x = noisy({12}, 1);
  const Var y = custom_rop([](const Vars& v) { return sin(v[0]); },
                           [](const Vars& v, const Var&, const Vars& d) { return clip(d[0], -9, 9) * cos(v[0]); }, {x});
  const Var all = concatenate({y, sum(y, 0, keepdims)});
  const SparseDerivative sparse = sparse_jacobian(all, x);
  EXPECT_EQ(sparse.row_colours, 0);
  expect_same(sparse.values, concatenate({cos(x), cos(x)}));
}

}  // namespace
}  // namespace tenon::testing
