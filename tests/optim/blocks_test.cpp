// Large values that are never stored: the results are those of the plain graph, in little memory.
#include <gmock/gmock.h>

#include <limits>

#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

void expect_as_unoptimised(const Planned& planned, const Vars& outputs, double tolerance = 1e-10) {
  const Tensors found = planned.run(), plain = values_of(outputs, {.optimize = Optimize::none});
  for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], plain[i], tolerance);
}

// The value, the gradient, the R-op and a Hessian-vector product.
std::vector<Vars> forms_of(const Var& y, const Vars& wrt) {
  Vars directions;
  for (const Var& value : wrt) directions.push_back(sin(3 * stop_gradient(value)));
  // Mixing all positions keeps the derivative from running on the value's own blocks.
  const Var cost = sum(sin(y - mean(y)));
  return {{y}, grad(cost, wrt), {rop(y, wrt, directions)}, hvp(cost, wrt, directions)};
}

void expect_lean(const Var& y, const Vars& wrt, std::int64_t bytes, bool skips, Location where = Location::current()) {
  const ::testing::ScopedTrace trace(where.file, where.line, "");
  set_num_threads(1);
  for (const Vars& form : forms_of(y, wrt)) {
    const Planned planned(form);
    EXPECT_LT(planned.bytes(), bytes) << planned.text();
    EXPECT_EQ(planned.fires("skip-masked"), skips);
    expect_as_unoptimised(planned, form);
  }
}

// ---- Attention ----

// Its scores are 16 MB, and its lengths fill no block.
struct Heads {
  static constexpr std::int64_t queries = 701, keys = 733, few_bytes = 10 << 20;
  Var q = noisy({2, 2, queries, 4}, 1), k = noisy({2, 2, keys, 4}, 2), v = noisy({2, 2, keys, 3}, 3);
  Var scores = matmul(q, swapaxes(k, -1, -2));
  Var behind = expand_dims(arange(queries), 1) - arange(keys);
  Vars all = {q, k, v};
};

TEST(BlockedAttention, WithNoMask) {
  const Heads h;
  expect_lean(nn::attention(h.q, h.k, h.v), h.all, Heads::few_bytes, false);
}

TEST(BlockedAttention, SkipsWhatACausalMaskHides) {
  const Heads h;
  expect_lean(nn::attention(h.q, h.k, h.v, {.causal = true}), h.all, Heads::few_bytes, true);
}

TEST(BlockedAttention, SkipsPaddingAndKeepsRowsThatSeeNothing) {
  const Heads h;
  const Var visible = arange(Heads::keys) < reshape(integers({300, 0}), {2, 1, 1, 1});
  expect_lean(nn::attention(h.q, h.k, h.v, {.visible = visible}), h.all, Heads::few_bytes, true);
}

TEST(BlockedAttention, IsFoundInAFormulaWithASlidingWindowAndABias) {
  const Heads h;
  const Var bias = noisy({2, 1, Heads::keys}, 4);
  const Var masked = where((h.behind < 0) | (h.behind > 100), -infinity, h.scores / 2 + bias);
  const Var weights = exp(masked - amax(masked, -1, keepdims));
  expect_lean(matmul(weights / sum(weights, -1, keepdims), h.v), {h.q, h.k, h.v, bias}, Heads::few_bytes, true);
}

TEST(BlockedAttention, SkipsWhereABiasIsMinusInfinity) {
  const Heads h;
  const Var bias = fed(value_of(where(h.behind >= 0, cast(h.behind, f64) / -50, -infinity)));
  expect_lean(matmul(softmax(h.scores + bias), h.v), h.all, Heads::few_bytes, true);
}

TEST(BlockedAttention, SkipsNothingThatStillCounts) {
  const Heads h;
  expect_lean(matmul(softmax(where(h.behind >= 0, h.scores, 0)), h.v), h.all, Heads::few_bytes, false);
  const Var y = matmul(softmax(where(h.behind >= 0, h.scores, -infinity)) + 0.001, h.v);
  EXPECT_FALSE(Planned({y}).fires("skip-masked"));
  const Var weights = softmax(where(h.behind >= 0, h.scores, -infinity));
  const Vars with_weights{matmul(weights, h.v), weights};
  expect_as_unoptimised(Planned(with_weights), with_weights);
}

TEST(BlockedAttention, DrawsTheSameDropoutAgainForTheGradient) {
  const Heads h;
  set_num_threads(1);
  const auto gradient = [&](const CompileOptions& options) {
    const Var kept = Rng(5).bernoulli(0.75, h.scores.shape());
    const Var weights = where(kept, softmax(where(h.behind >= 0, h.scores, -infinity)) / 0.75, 0);
    return Planned(forms_of(matmul(weights, h.v), h.all)[1], options);
  };
  const Planned blocked = gradient({});
  EXPECT_LT(blocked.bytes(), Heads::few_bytes) << blocked.text();
  EXPECT_TRUE(blocked.fires("skip-masked"));
  const Tensors found = blocked.run(), plain = gradient({.optimize = Optimize::none}).run();
  for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], plain[i], 1e-10);
}

TEST(BlockedAttention, ServesAClassOfLengthsOnAnyNumberOfThreads) {
  const Var x = input("x", f32, {3, "length", 8});
  const Vars outputs{grad(sum(sin(nn::attention(x, x, x, {.causal = true}))), x)};
  const Function blocked = compile({x}, outputs), plain = compile({x}, outputs, {.optimize = Optimize::none});
  for (const std::int64_t length : {257, 640, 1024}) {
    const Tensor data = noise({3, length, 8}, 1);
    EXPECT_THAT(blocked.trace({data}), ::testing::Contains(::testing::Field(&Firing::rule, "skip-masked")));
    set_num_threads(1);
    const Tensor alone = blocked(data)[0];
    expect_close(alone, plain(data)[0], 1e-5);
    set_num_threads(3);
    expect_close(blocked(data)[0], alone, 0);
  }
}

TEST(BlockedAttention, APlanReadsBackAsText) {
  const Var x = noisy({2, 1100, 4}, 1);
  const Planned planned({grad(sum(sin(nn::attention(x, x, x, {.causal = true}))), x)});
  EXPECT_TRUE(planned.fires("skip-masked"));
  const Graph read = parse_graph(planned.text());
  const Tensors found = compile(read.inputs, read.outputs)(planned.arguments), expected = planned.run();
  for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], expected[i], 1e-10);
}

// ---- Other large values ----

TEST(Blocks, PairwiseDifferences) {
  for (const std::int64_t width : {3, 40}) {
    const std::int64_t points = width == 3 ? 1100 : 301;
    const Var a = noisy({points, width}, 1) / 4, b = noisy({points - 10, width}, 2) / 4;
    expect_lean(mean(exp(-sum(square(expand_dims(a, 1) - b), 2)), 1), {a, b}, 8 << 20, false);
  }
}

TEST(Blocks, MessagesAlongEdges) {
  const Var x = noisy({500, 16}, 1), w = noisy({16, 16}, 2), weights = noisy({100'000, 1}, 3);
  const Var from = fed(labels({100'000}, 500, 4)), to = fed(labels({100'000}, 500, 5));
  expect_lean(add_at(x, {to}, x[from] * weights / 16), {x, weights}, 11 << 20, false);
  expect_lean(add_at(x, {to}, tanh(matmul(x[from] - x[to], w)) / 200), {x, w}, 8 << 20, false);
}

TEST(Blocks, MessagesWithHeadsOrJoinedEndsAreCutByEdgeAlone) {
  const Var x = noisy({500, 4, 4}, 1), flat = reshape(x, {500, 16}), w = noisy({32, 16}, 2);
  const Var from = fed(labels({100'000}, 500, 4)), to = fed(labels({100'000}, 500, 5));
  const Var with_heads = add_at(x, {to}, x[from] * noisy({100'000, 4, 1}, 3));
  const Planned planned({with_heads});
  EXPECT_THAT(planned.text(), ::testing::HasSubstr("extents=[100000]"));
  expect_as_unoptimised(planned, {with_heads});
  const Var joined = add_at(flat, {to}, tanh(matmul(concatenate({flat[from], flat[to]}, 1), w)) / 200);
  expect_lean(joined, {x, w}, 8 << 20, false);
}

TEST(Blocks, AValueThatManyStepsReadIsComputedOnce) {
  const Var a = noisy({1500, 8}, 1), kernel = exp(matmul(a, transpose(a)));
  Var v = noisy({1500}, 2);
  for (int step = 0; step < 10; ++step) v = tanh(dot(kernel, v) / 1500);
  const Planned planned({v});
  EXPECT_EQ(planned.count("exp"), 1);
  expect_as_unoptimised(planned, {v});
}

TEST(Blocks, LogitsAreComputedOnceAndNeedNoMoreMemoryThanUnblocked) {
  set_num_threads(1);
  for (const Extents& rows : {Extents{2048}, Extents{8, 256}, Extents{2, 1024}}) {
    Extents shape = rows;
    shape.push_back(8);
    const Var x = noisy(shape, 1), w = noisy({8, 1500}, 2), bias = noisy({1500}, 3);
    const Var loss = nn::cross_entropy(reshape(matmul(x, w) + bias, {2048, 1500}), fed(labels({2048}, 1500, 4)));
    const Vars outputs = grad(loss, {x, w, bias});
    const Planned planned(outputs);
    EXPECT_EQ(planned.count("log_softmax"), 1);
    EXPECT_LE(planned.bytes(), rows.size() == 1 ? 4 << 20 : Planned(outputs, {.disable = {"fuse-blocks"}}).bytes());
    expect_as_unoptimised(planned, outputs);
  }
}

TEST(Blocks, BatchNormKeepsOnlyItsInput) {
  const Var x = noisy({9, 40, 31, 30}, 1), scale = noisy({40, 1, 1}, 2);
  const Var y = silu((x - mean(x, {0, 2, 3}, keepdims)) * rsqrt(variance(x, {0, 2, 3}, keepdims) + 1e-5) * scale);
  const Vars outputs = lop(y, {x, scale}, noisy({9, 40, 31, 30}, 3));
  set_num_threads(1);
  const Planned planned(outputs);
  EXPECT_LT(planned.bytes(), 1 << 20);
  expect_as_unoptimised(planned, outputs);
}

TEST(Blocks, TotalsOfEachKindAndDtype) {
  for (const DType dtype : {i32, i64, f32, f64}) {
    const Var x = cast(fed(labels({1001, 333}, 7, 1)), dtype) + 1;
    for (const Var& y : {sum(x * x), amax(-x * x), amin(x * x + 1), sum(x * x, 0) + sum(x * x)}) {
      const Planned planned({y});
      EXPECT_TRUE(planned.fires("fuse-blocks")) << to_text({y});
      expect_as_unoptimised(planned, {y}, 0);
    }
  }
}

TEST(Blocks, ANanReachesItsTotal) {
  const Var x = set_at(noisy({700, 700}, 1), {400, 3}, std::numeric_limits<double>::quiet_NaN());
  for (const Var& y : {sum(x * x), amax(x * x), amin(x * x)}) EXPECT_TRUE(std::isnan(value_of(y).item<double>()));
}

TEST(Blocks, ALongSumKeepsItsDigits) {
  const Var x = fed(Tensor::full({30'000'000}, 0.3));
  expect_values(sum(x * x) / 30'000'000, {0.09}, 1e-7);
}

TEST(Blocks, TermsAreAddedAsTheyAreMade) {
  const Var x = input("x", f64, {5, "length", 3}), rows = input("rows", f64, {7, "length"});
  for (const bool machine_code : {true, false})
    for (const std::int64_t length : {640, 700, 1023, 20'001}) {
      const Var scaled = sin(x) * x[0], peaks = exp(rows - amax(rows, 1, keepdims));
      const Vars outputs{sum(scaled, 1), sum(square(scaled), 1), sum(peaks * rows, 1), peaks};
      const Function fused = compile({x, rows}, outputs, {.machine_code = machine_code});
      const Tensors data{noise({5, length, 3}, 1, 1, f64), noise({7, length}, 2, 1, f64)};
      EXPECT_THAT(fused.text(data), ::testing::HasSubstr("fused_sums")) << length;
      const Tensors found = fused(data), plain = compile({x, rows}, outputs, {.optimize = Optimize::none})(data);
      for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], plain[i], 1e-11);
    }
}

TEST(Blocks, ResultsWithGapsAreWrittenByEveryKindOfKernel) {
  const Var x = noisy({40, 9, 500}, 1), centred = sin(x - mean(x * x, 0, keepdims));
  const Var weights = softmax(centred, 0), scaled = centred * sum(square(centred) * weights, 0, keepdims);
  const Vars outputs{centred, centred, weights, scaled, scaled > 0, cumsum(scaled, 0)};
  expect_as_unoptimised(Planned(outputs), outputs);
}

TEST(Blocks, RunInsideALoop) {
  const Var a = noisy({600, 20}, 1);
  const auto step = [](const Vars& c, const Vars&) { return Step{{c[0] + mean(sin(expand_dims(c[0], 1) - c[0]), 1)}}; };
  const Vars outputs{grad(sum(square(scan(step, {a}, {}, {.length = 2}).carry[0])), a)};
  const Planned planned(outputs);
  EXPECT_TRUE(planned.fires("fuse-blocks"));
  expect_as_unoptimised(planned, outputs);
}

// ---- Memory at full size ----

TEST(Memory, ClippingStoresNoSquares) {
  const Var g = input("g", f32, {4096, 1024});
  set_num_threads(2);
  EXPECT_LT(compile({g}, train::clip_by_norm({g}, 1)).workspace_bytes({Tensor::zeros({4096, 1024})}), 1 << 20);
}

TEST(Memory, PairwiseDifferencesAreNeverStored) {  // They would be 2 GB; the kernel matrix is 16 MB.
  const Var a = input("a", f32, {2000, 128}), b = input("b", f32, {2000, 128});
  const Vars g = grad(sum(exp(-sum(square(expand_dims(a, 1) - b), 2))), {a, b});
  set_num_threads(2);
  EXPECT_LT(compile({a, b}, g).workspace_bytes(Tensors(2, Tensor::zeros({2000, 128}))), 64 << 20);
}

TEST(Memory, AttentionStoresNoScores) {  // One matrix of them would be 256 MiB, and each operand is 4.
  const Shape shape{4, 4096, 64};
  const Vars qkv{input("q", f32, shape), input("k", f32, shape), input("v", f32, shape)};
  const Var cost = sum(square(nn::attention(qkv[0], qkv[1], qkv[2], {.causal = true})));
  const Tensors data(3, Tensor::zeros({4, 4096, 64}));
  set_num_threads(2);
  EXPECT_LT(compile(qkv, grad(cost, qkv)).workspace_bytes(data), 48 << 20);
  EXPECT_LT(compile(qkv, hvp(cost, qkv, qkv)).workspace_bytes(data), 96 << 20);
}

}  // namespace
}  // namespace tenon::testing
