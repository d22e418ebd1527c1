// The C for each kind of op, at the edges that the conformance set does not reach.
#include "backends/c/backend.hpp"
#include "c/in_c.hpp"
#include "ops/catalog.hpp"
#include "ops/linalg/spectral.hpp"
#include "ops/primitives/elementwise.hpp"
#include "ops/primitives/grouped.hpp"
#include "ops/primitives/linalg.hpp"
#include "support/composed_ops.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

constexpr std::array all_dtypes{boolean, u8, i32, i64, f32, f64};

Tensor edge_values(DType dtype) {
  const Numbers values{0,   -0.0, 1,   -1,    2,   -2,   3,    -7,    0.5, -2.5, 0.1, 20,
                       -90, 255,  256, 1e-20, 3e9, -3e9, 1e30, -1e30, inf, -inf, nan};
  return Tensor::from(values, {std::ssize(values)}).astype(dtype);
}

Var noisy_in(DType dtype, const Extents& shape, int seed) {
  return fed(noise(shape, seed, is_float(dtype) ? 1 : 100, f64).astype(dtype));
}

TEST(CKernels, EveryPrimitiveHasOneOrNeverReachesThePlan) {
  // The passes that make the fused ones never run for C. Passes that always run remove the others.
  const std::set<std::string_view> absent{"contract",    "resolvent",   "gram_resolvent", "vanishing",
                                          "custom_rops", "transposed",  "linear_solve",   "fused_sums",
                                          "fused_rows",  "fused_lanes", "fused_blocks"};
  const std::set<std::string_view> composites{"attention", "layer_norm", "batch_norm"};
  for (const auto& [op, differentiated] : primitive_catalog()) {
    const bool needs_none = op->traits().view || op->is<Input, Shared, Constant, Full, SpectralDerivative>() ||
                            op->traits().is_users || composites.contains(op->name()) || absent.contains(op->name());
    EXPECT_NE(c99::has_kernel_for(*op), needs_none) << op->name();
  }
}

TEST(CKernels, ScalarFunctionsAndCastsOnEveryPairOfEdges) {
  InC in_c;
  for (const DType dtype : all_dtypes) {
    const Tensor edges = edge_values(dtype);
    const Var b = fed(edges), a = fed(edges.reshape({edges.size(), 1}));
    Vars outputs;
    for (std::size_t row = 0; row < scalar_functions.size(); ++row) {
      const auto fn = static_cast<Fn>(row);
      if (accepts(info_of(fn).domain, dtype) && fn != Fn::polygamma && fn != Fn::log_ndtr_derivative)
        outputs.push_back(apply_function(fn, info_of(fn).arity == 1 ? Vars{b} : Vars{a, b}));
    }
    for (const DType other : all_dtypes) outputs.push_back(cast(b, other));
    if (is_float(dtype))
      outputs.push_back(apply_function(Fn::polygamma, {typed(dtype, {0, 1, 2, 5, -1}, Extents{5, 1}),
                                                       typed(dtype, {0.1, 1, 2.5, 40, 1e9, -0.3, -7.75, -1e-4, nan})}));
    if (is_float(dtype))
      outputs.push_back(
          apply_function(Fn::log_ndtr_derivative, {typed(dtype, {0, 1, 2, 2.5, 3, 4}, Extents{6, 1}), b}));
    in_c.add(outputs, dtype == f32 ? 3e-6 : dtype == f64 ? 1e-13 : 0);
  }
  in_c.expect_reference_values();
}

TEST(CKernels, ItsOwnExpAndTanhAreWithinThreeUlps) {
  std::vector<float> points;
  for (std::uint64_t bits = 0; bits < std::uint64_t{1} << 32U; bits += 20'011)
    points.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  const Var x = input("x", f32, {std::ssize(points)});
  CLibrary library;
  library.add(compile({x}, {exp(x), tanh(x)}));
  library.build(checking_compiler);
  CLibrary::Call call = library.prepare(0, {Tensor::from(points, {std::ssize(points)})});
  ASSERT_EQ(call.run(), 0);
  const auto is_near = [](float actual, double exact) {
    const auto rounded = static_cast<float>(exact);
    if (!std::isfinite(rounded)) return std::isnan(exact) ? std::isnan(actual) : actual == rounded;
    return std::abs(actual - exact) <= 3 * (std::nextafter(std::abs(rounded), INFINITY) - std::abs(rounded));
  };
  const std::vector<float> exps = call.results[0].to_vector<float>(), tanhs = call.results[1].to_vector<float>();
  for (std::size_t i = 0; i < points.size(); ++i)
    ASSERT_TRUE(is_near(exps[i], std::exp(double{points[i]})) && is_near(tanhs[i], std::tanh(double{points[i]})))
        << points[i];
}

TEST(CKernels, ProductsOfEveryLayout) {
  InC in_c;
  for (const DType dtype : {f32, f64, i32, u8}) {
    Vars outputs;
    for (const auto& [m, n, k] :
         {std::array<std::int64_t, 3>{1, 70, 5}, {13, 37, 3}, {2, 1, 4200}, {7, 19, 515}, {3, 4, 0}}) {
      const Var a = noisy_in(dtype, {m, k}, 1), b = noisy_in(dtype, {k, n}, 2);
      const Var a_t = transpose(noisy_in(dtype, {k, m}, 3)), b_t = transpose(noisy_in(dtype, {n, k}, 4));
      outputs.insert(outputs.end(), {matmul(a, b_t), matmul(a_t, b)});
      if (dtype == f64) outputs.insert(outputs.end(), {matmul(a, flip(b, 1)), matmul(a, b) + matmul(a_t, b_t)});
    }
    in_c.add(outputs, dtype == f32 ? 2e-5 : dtype == f64 ? 1e-12 : 0);
  }
  const Var x = noisy({5, 2, 3}, 1), groups = integers({2, 0, 2, 2, 3});
  in_c.add({matmul(noisy({33, 4}, 1), noisy({4, 130}, 2)), matmul(noisy({2, 1, 3, 4}, 1), noisy({3, 4, 5}, 2)),
            emit(GroupedMatMul{false, 4}, {x, noisy({4, 3, 9}, 2), groups}),
            emit(GroupedMatMul{true, 4}, {x, noisy({5, 2, 9}, 2), groups})},
           1e-12);
  in_c.expect_reference_values();
}

TEST(CKernels, ConvolutionsPoolsAndTheirGradients) {
  InC in_c;
  const auto add = [&](const Extents& image, const Extents& filter, const ConvOptions& options) {
    const Var x = noisy(image, 1), w = noisy(filter, 2), y = conv2d(x, w, options);
    in_c.add(joined(Vars{y}, grad(sum(square(y)), {x, w})), 1e-11);
  };
  add({2, 4, 13, 11}, {6, 2, 3, 2}, {.stride = {1, 2}, .padding = {2, 0}, .dilation = {2, 1}, .groups = 2});
  add({1, 2, 1, 203}, {3, 2, 1, 4}, {.padding = {0, 1}});
  add({2, 3, 4, 5}, {2, 3, 1, 1}, {});
  add({1, 3, 4, 5}, {2, 3, 1, 1}, {.padding = 1});
  add({1, 3, 5, 5}, {3, 1, 1, 1}, {.stride = 2, .groups = 3});
  add({1, 1, 3, 3}, {1, 1, 3, 3}, {});
  add({0, 2, 3, 3}, {2, 2, 2, 2}, {});
  const Var ties = doubles({1, 1, nan, 2, -inf, -inf, 3, nan, -inf, -inf, 0, 0}, Extents{1, 1, 3, 4});
  in_c.add({max_pool2d_with_indices(ties, 2, {.stride = 1, .padding = 1}).indices,
            max_pool2d(noisy_in(u8, {2, 2, 5, 5}, 1), 3, {.stride = 2})},
           0);
  in_c.expect_reference_values();
}

TEST(CKernels, WorkAlongAxes) {
  InC in_c;
  const Numbers odd{1, nan, 1, -inf, -inf, -inf, inf, 2, 0, 3, 3, -3, 1e30, 1e30, 1, 1e-30, 0, 1e-30};
  for (const DType dtype : all_dtypes) {
    Vars outputs;
    for (const auto& [x, axis] :
         {std::pair(typed(dtype, odd, Extents{6, 3}), 1), {noisy_in(dtype, {2, 35, 3}, 1), 1}}) {
      outputs.insert(outputs.end(), {sum(x, axis), amax(x, axis), amin(x), argmax(x, axis), argmin(x, axis),
                                     argsort(x, axis), topk(x, 2, axis).indices, cummax(x, axis),
                                     cumsum(x, axis, {.reverse = true, .exclusive = true})});
      if (is_float(dtype))
        outputs.insert(outputs.end(), {softmax(x, axis), log_softmax(x, axis), logsumexp(x, axis), l2_norm(x, axis),
                                       logcumsumexp(x, axis), cumprod(x, axis)});
    }
    in_c.add(outputs, dtype == f32 ? 3e-6 : dtype == f64 ? 1e-13 : 0);
  }
  const Var tiny = floats({3e-30, 4e-30}), block = noisy_in(f32, {3, 4, 5}, 1),
            tenths = fed(Tensor::full({300'000}, 0.1));
  in_c.add({l2_norm(tiny) * 1e30, l2_norm(doubles({3e300, 4e300})), l2_norm(doubles({3e-300, 4e-300})) * 1e300,
            l2_norm(block, {0, 2}), stddev(block, 1), sum(noisy_in(f32, {300, 19}, 1), 0)},
           1e-5);
  // One running total would be off by a part in 300.
  in_c.add({sum(tenths), sum(reshape(tenths, {-1, 2}), 0), cumsum(tenths, 0)[-1]}, 1e-5);
  in_c.expect_reference_values();
}

TEST(CKernels, LinearAlgebraAndItsDerivatives) {
  InC in_c;
  for (const DType dtype : {f32, f64})
    for (const std::int64_t n : {1, 9}) {
      const Var a = noisy_in(dtype, {2, n, n}, 1), b = noisy_in(dtype, {2, n, 3}, 2);
      const Var positive = matmul(a, swapaxes(a, 1, 2)) + eye(n, dtype), pivoted = flip(positive, 1);
      const auto [values, vectors] = linalg::eigh(positive + eye(n, dtype) * arange(n, dtype) * 3);
      const Vars results{linalg::solve(pivoted, b),
                         linalg::solve_triangular(positive, b, {.lower = false}),
                         linalg::cholesky(positive),
                         linalg::logabsdet(pivoted),
                         values,
                         vectors};
      Var cost = zeros({}, dtype);
      for (const Var& result : results) cost += sum(sin(result));
      in_c.add(joined(joined(results, emit_all(Lu{}, {pivoted})), {grad(cost, a), rop(results[2], a, a)}),
               dtype == f32 ? 2e-4 : 1e-11);
    }
  for (const DType dtype : {f32, f64}) {
    const Var singular = typed(dtype, {1, 2, 2, 4}, Extents{2, 2}), tied = typed(dtype, {2, 1, 1, 2}, Extents{2, 2});
    in_c.add({linalg::logabsdet(singular), linalg::det(singular), linalg::eigh(tied).vectors,
              linalg::eigh(typed(dtype, {0, 1e30, 1e30, 0}, Extents{2, 2})).values},
             1e-6);
  }
  in_c.expect_reference_values();
}

TEST(CKernels, IndexingAndEmptyArrays) {
  InC in_c;
  const Var table = noisy({5, 3, 2}, 1), rows = integers({4, -1, 0, 2, 2, 1}), columns = integers({0, 2, 1, 1, 1, 0});
  const Var empty = noisy({3, 0}, 1), none = integers({}), nodes = noisy({5, 16}, 2);
  for (const Optimize optimize : {Optimize::none, Optimize::full}) {
    in_c.add(
        {transpose(table, {0, 2, 1})[rows], set_at(table, {rows, columns}, noisy({6, 2}, 2)),
         add_at(flip(table, 0), {rows}, 1), add_at(nodes, {rows}, 2 * nodes[columns]), table, table,
         concatenate({table, flip(table, 2), zeros({5, 0, 2}, f64)}, 1), grad(sum(table[Slice{{}, {}, -2}]), table)},
        1e-14, {.optimize = optimize});
    in_c.add({empty * 2, sum(empty, 1), prod(empty, 1), logsumexp(empty, 1), table[none], add_at(table, {none}, 1),
              pad(empty, {{0, 0}, {1, 1}}), linalg::logabsdet(noisy({2, 0, 0}, 1)), empty[columns]},
             0, {.optimize = optimize});
  }
  in_c.expect_reference_values();
}

TEST(CKernels, ComposedOpsAndTheirGradients) {
  InC in_c;
  for (const ComposedOp& op : composed_ops()) in_c.add(op.outputs, 1e-11);
  in_c.expect_reference_values();
}

// At width 2 each loop is one routine, and at 40 it calls a body.
TEST(CKernels, LoopsBranchesAndTheirGradients) {
  InC in_c;
  for (const std::int64_t width : {2, 40}) {
    const Var start = noisy({width}, 1), w = noisy({width, width}, 2), items = noisy({5, width}, 3);
    const auto cell = [&](const Vars& h, const Vars& x) -> Step {
      const Var next =
          cond(x[0][0] > 0, [&] { return Vars{tanh(matmul(h[0], w) + x[0])}; }, [&] { return Vars{h[1]}; })[0];
      return {{next, h[0], h[2]}, {next * h[1], h[2]}};
    };
    const Step scanned = scan(cell, {start, -start, noisy({0}, 1)}, {items}, {.reverse = true});
    const auto halve = [&](const Vars& s) { return Vars{sin(s[0]) / 2, s[1] + 1, set_at(s[2], {s[1]}, s[0])}; };
    const Vars halved = while_loop([](const Vars& s) { return amax(abs(s[0])) > 0.1; }, halve,
                                   {start, zeros({}, i64), noisy({20, width}, 4)}, 20);
    const Var patched =
        cond(start[0] < 9, [&] { return Vars{add_at(items, {integers({1})}, 1)}; }, [&] { return Vars{items}; })[0];
    const Var cost = sum(scanned.carry[0]) + sum(scanned.outputs[0]) + sum(square(halved[2])) +
                     sum(recompute([](const Vars& x) { return Vars{exp(x[0])}; }, {patched})[0]);
    in_c.add(joined(joined(joined(scanned.carry, scanned.outputs), halved), grad(cost, {start, w, items})), 1e-11);
    const Step never_run = scan(cell, {start, -start, noisy({0}, 1)}, {noisy({0, width}, 3)});
    in_c.add(joined(never_run.carry, never_run.outputs), 0);
  }
  in_c.expect_reference_values();
}

TEST(CKernels, ALongRunOfElementwiseWorkIsSeveralKernels) {
  const auto simulated = [](const Var& x) {
    Var state = x;
    for (int step = 0; step < 40; ++step) state = sin(state) * x + step * 0.01;
    return state;
  };
  const Var x = noisy({3}, 1), y = simulated(x);
  const auto step = [&](const Vars& c, const Vars&) -> Step { return {{simulated(c[0])}}; };
  InC in_c;
  in_c.add({y, grad(sum(y), x), scan(step, {noisy({50}, 2)}, {}, {.length = 2}).carry[0]}, 1e-12);
  in_c.expect_reference_values();
}

TEST(CKernels, LoweringCannotBeDisabled) {
  InC in_c;
  const Var x = noisy({3, 4}, 1);
  in_c.add({matmul(x, transpose(x)), nn::layer_norm(x)}, 1e-13, {.disable = {"lower-contraction", "inline"}});
  in_c.expect_reference_values();
}

}  // namespace
}  // namespace tenon::testing
