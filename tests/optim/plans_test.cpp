// What whole expressions cost, by their text, kernels and memory.
#include <gmock/gmock.h>

#include "autodiff/transforms.hpp"
#include "cpu/harness.hpp"
#include "graph/traverse.hpp"
#include "optim/passes.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

TEST(Plans, TransposesFoldIntoTheGemm) {
  const Var a = noisy({5, 6}, 1), b = noisy({7, 6}, 2), c = noisy({5, 7}, 3);
  for (const Var& product :
       {dot(a, transpose(b)), dot(transpose(a), c), einsum("ij,kj->ki", {a, b}), transpose(dot(c, b)),
        transpose(relu(dot(c, b) + a[0])), tanh(dot(a, b[0]) + noisy({5}, 4))}) {
    EXPECT_EQ(Planned({product}).kernels(), 1);
    expect_same(product, product);
  }
}

TEST(Plans, TheGradientOfADotOfRankThreeIsTwoGemms) {
  const Var a = noisy({5, 5, 5}, 1), b = noisy({5, 5, 5}, 2);
  EXPECT_EQ(Planned(lop(dot(a, b), {a, b}, noisy({5, 5, 5, 5}, 3))).count("matmul"), 2);
}

// The value, its gradient, its R-op and a Hessian-vector product each need less memory than this, and are right.
void expect_lean(const Var& y, const Vars& wrt, std::int64_t bytes, Location where = Location::current()) {
  const ::testing::ScopedTrace trace(where.file, where.line, to_text({y}));
  set_num_threads(1);
  Vars directions;
  for (const Var& value : wrt) directions.push_back(noisy(extents_of(value.shape()), 99));
  for (const Vars& form :
       {Vars{y}, grad(sum(sin(y)), wrt), Vars{rop(y, wrt, directions)}, hvp(sum(sin(y)), wrt, directions)}) {
    const Planned planned(form);
    EXPECT_LT(planned.bytes(), bytes) << planned.text();
    const Tensors found = planned.run(), plain = values_of(form, {.optimize = Optimize::none});
    for (std::size_t i = 0; i < found.size(); ++i) expect_close(found[i], plain[i], 1e-8);
  }
}

TEST(Plans, AnOuterProductTimesAVectorIsNeverFormed) {
  const Var u = noisy({500}, 1), v = noisy({500}, 2);
  for (const Var& y : {dot(outer(u, u), v), einsum("i,j,j->i", {u, u, v}), dot(u[{Slice{}, newaxis}] * u, v),
                       sum(outer(u, u) * v, 1), dot(2 * outer(u, u), v), dot(-outer(u, u), v)})
    expect_lean(y, {u}, 200'000);
}

TEST(Plans, LongChainsAreOrderedGreedily) {
  Var chain = noisy({40, 40}, 0) / 4;
  for (int i = 1; i < 12; ++i) chain = matmul(chain, noisy({40, 40}, i) / 4);
  const Var y = matmul(chain, noisy({40}, 20));
  EXPECT_THAT(Planned({y}).text(), ::testing::Not(::testing::ContainsRegex(R"(matmul\([^)]*\) : f64\[40, 40\])")));
  expect_same(y, y);
}

TEST(Plans, IndexingAProductComputesOnlyThatPart) {
  const Var a = noisy({300, 4}, 1), b = noisy({4, 300}, 2), rows = integers({5, 7, 5});
  const auto product = [&] { return matmul(a, b); };
  for (const Var& part :
       {product()[3], product()[rows], take(product(), rows, 1), product()[{rows, rows}], trace(product())})
    expect_lean(part, {a, b}, 200'000);
  EXPECT_LT(Planned({tanh(product() + noisy({300}, 3))[3]}).bytes(), 100'000);
}

// Each gives out[k, i], the sum over j of w[a[k], i, j] * x[k, j].
Vars gathered_spellings(const Var& w, const Var& a, const Var& x) {
  return {einsum("kij,kj->ki", {w[a], x}), squeeze(matmul(w[a], expand_dims(x, 2)), 2),
          sum(w[a] * expand_dims(x, 1), 2),
          transpose(einsum("jki,jk->ik", {take(transpose(w, {2, 0, 1}), a, 1), transpose(x)}))};
}

TEST(Plans, GatheredMatricesAreNeverFormed) {
  const Var w = noisy({6, 128, 128}, 1), x = noisy({64, 128}, 2), a = fed(labels({64}, 6, 3));
  constexpr std::int64_t third_of_gathered = 64 * 128 * 128 * 8 / 3;
  for (const Var& y : gathered_spellings(w, a, x)) expect_lean(y, {w, x}, third_of_gathered);
  expect_lean(einsum("keij,kj->kei", {w[fed(labels({64, 2}, 6, 4))], x}), {w, x}, third_of_gathered);
  expect_lean(dot(w[a], x[0]), {w, x}, third_of_gathered);
}

TEST(Plans, GatheredMatricesMayBeFlatScaledSummedOrSplitIntoHeads) {
  const Var w = noisy({4, 96, 96}, 1), v = noisy({3, 96, 96}, 2), flat = noisy({4, 9216}, 3), x = noisy({48, 96}, 4);
  const Var a = fed(labels({48}, 4, 5)), b = fed(labels({48}, 3, 6)), heads = noisy({2, 2, 96, 48}, 7);
  constexpr std::int64_t half_of_gathered = 48 * 96 * 96 * 8 / 2;
  const auto apply = [&](const Var& matrices) { return einsum("kij,kj->ki", {matrices, x}); };
  expect_lean(apply(reshape(flat[a], {48, 96, 96})), {flat, x}, half_of_gathered);
  expect_lean(apply(0.1 * w[a]), {w, x}, half_of_gathered);
  expect_lean(apply(w[a] - v[b]), {w, v, x}, half_of_gathered);
  expect_lean(einsum("khij,khj->khi", {heads[mod(b, 2)], reshape(x, {48, 2, 48})}), {heads, x}, half_of_gathered);
}

TENON_TEST_ON_EVERY_TARGET(GroupedProducts);

// Groups that are unused, small and large, with either axis of the matrices contiguous.
TEST_P(GroupedProducts, MatchTheReferenceWhenIndicesRepeat) {
  for (const DType dtype : {f32, f64})
    for (const auto& [rows, n, k] :
         {std::tuple(5, 32, 19), {5, 530, 3}, {300, 3, 5}, {20, 7, 140}, {80, 128, 128}, {0, 4, 4}}) {
      const Var a = fed(labels({rows}, 2, 1)) * 2, x = fed(noise({rows, k}, 2, 1, dtype));
      for (const Var& w : {fed(noise({4, n, k}, 3, 1, dtype)), fed(noise({k, n, 4}, 4, 1, dtype).transpose()),
                           swapaxes(fed(noise({4, k, n}, 5, 1, dtype)), 1, 2)}) {
        const Var y = einsum("kij,kj->ki", {w[a], x});
        const Vars gradients = lop(y, {w, x}, fed(noise({rows, n}, 6, 1, dtype)));
        const Vars all{y, gradients[0], gradients[1]};
        EXPECT_EQ(Planned(all).count("grouped_matmul"), 3);
        expect_all_same(all, all, dtype == f32 ? 3e-5 : 1e-13);
      }
    }
}

// Groups of 9, 2 and no rows.
TEST(Plans, TheGradientOfGatheredMatricesThatExceedTheCache) {
  const Var a = fed(Tensor::from(std::vector<std::int64_t>{3, 3, 0, 3, 3, 3, 3, 0, 3, 3, 3}, {11}));
  const Var w = fed(Tensor::zeros({40, 331, 333})), x = fed(noise({11, 333}, 1)), v = fed(noise({11, 331}, 2));
  const Var gradient = lop(einsum("kij,kj->ki", {w[a], x}), {w}, v)[0];
  EXPECT_EQ(Planned({gradient}).count("grouped_matmul"), 1);
  expect_all_same({gradient}, {gradient}, 3e-5);
}

TEST(Plans, ARecurrentNetKeepsOnlyTheRecurrenceInItsLoops) {
  const Var in = noisy({3, 5}, 1), through = noisy({5, 5}, 2);
  const auto cell = [&](const Vars& h, const Vars& x) {
    return Step{{tanh(matmul(x[0], in) + matmul(h[0], through))}};
  };
  const Var cost = sum(square(scan(cell, {zeros({2, 5}, f64)}, {noisy({7, 2, 3}, 3)}).carry[0]));
  const Vars all{cost, grad(cost, {in, through})[0], grad(cost, {in, through})[1]};
  const Planned planned(grad(cost, {in, through}));
  EXPECT_EQ(planned.count("loop"), 2);
  // One step forwards and one back; the projection and both gradients cover all 7 steps at once.
  EXPECT_EQ(planned.count("matmul"), 5);
  EXPECT_THAT(planned.text(), ::testing::ContainsRegex(R"(matmul\([^)]*\) : f64\[14, 5\])"));
  EXPECT_THAT(planned.text(), ::testing::ContainsRegex("\n%[0-9]+ = matmul[^:]*: f64.5, 5."));
  expect_all_same(all, all);
}

TEST(Plans, GradientsOfGatheredAndEmbeddedWeightsLeaveTheLoop) {
  const Var w = noisy({3, 5, 5}, 1), table = noisy({9, 5}, 2), through = noisy({5, 5}, 3);
  const auto cell = [&](const Vars& h, const Vars& item) {
    const Var mixed = einsum("kij,kj->ki", {w[item[0]], h[0]}) - matmul(h[0], transpose(through)) / 3;
    return Step{{tanh(mixed + table[item[1]])}};
  };
  const Vars sequences{fed(labels({7, 2}, 3, 4)), fed(labels({7, 2}, 9, 5))};
  const Vars gradients = grad(sum(square(scan(cell, {noisy({2, 5}, 6)}, sequences).carry[0])), {w, table, through});
  const std::string text = Planned(gradients).text();
  for (const char* outside :
       {R"(grouped_matmul[^:]*: f64.3, 5, 5.)", R"(scatter[^:]*: f64.9, 5.)", R"(matmul[^:]*: f64.5, 5.)"})
    EXPECT_THAT(text, ::testing::ContainsRegex(std::string("\n%[0-9]+ = ") + outside));
  expect_all_same(gradients, gradients);
}

TEST(Plans, OnlyWorkThatCannotFailLeavesAWhileLoop) {
  const Var x = noisy({4}, 1), beyond = integers({7});
  const auto loop = [&](const std::function<Var()>& invariant) {
    return while_loop([](const Vars& h) { return sum(abs(h[0])) > 100; },
                      [&](const Vars& h) { return Vars{h[0] * invariant()}; }, {x}, 5)[0];
  };
  EXPECT_TRUE(Planned({loop([&] { return exp(x); })}).fires("hoist-invariants"));
  expect_same(loop([&] { return exp(x[beyond]); }), x);
}

TEST(Plans, AnInvariantOuterProductIsNotFormedOutsideItsLoop) {
  const Var u = noisy({500}, 1) / 20;
  const auto step = [&](const Vars& h, const Vars&) { return Step{{tanh(dot(outer(u, u), h[0]))}}; };
  const Var y = scan(step, {noisy({500}, 2)}, {}, {.length = 3}).carry[0];
  set_num_threads(1);
  EXPECT_LT(Planned({y}).bytes(), 200'000);
  expect_same(y, y);
}

TEST(Plans, RowFormulasAreOneKernelOnAnyAxisAndKeepNothingLarge) {
  set_num_threads(1);
  const Extents shape{37, 41, 130};
  const Var x = noisy(shape, 1), cotangent = noisy(shape, 2),
            weights = fed(eval(exp(constant(noise(shape, 3, 1, f64)))));
  for (const int axis : {0, 1, 2}) {
    const Var peak = amax(x, axis, keepdims), e = exp(x - peak), total = sum(e, axis, keepdims);
    const Var centred = x - mean(x, axis, keepdims), gate = softplus(x);
    for (const Var& y : {e / total, e / sum(e * weights, axis, keepdims), exp(x) / sum(exp(x), axis, keepdims),
                         x - peak - log(total), peak + log(total), centred * rsqrt(variance(x, axis, keepdims) + 1e-5),
                         gate / (1 + expand_dims(sqrt(sum(gate, axis)), axis))})
      for (const Var& form : {y, lop(y, x, y.shape() == x.shape() ? cotangent : ones_like(y))}) {
        const Planned planned({form});
        EXPECT_EQ(planned.kernels(), 1) << planned.text();
        EXPECT_LT(planned.bytes(), 37 * 41 * 130 * 8 / 3);
        expect_close(planned.run()[0], values_of({form}, {.optimize = Optimize::none})[0], 1e-12);
      }
  }
}

TEST(Plans, RowsLongerThanABlockAndRaggedBlocksAreRight) {
  for (const Extents& shape : {Extents{3, 20001}, {2, 1001, 19}, {5000, 3}}) {
    const Var x = transpose(noisy({shape.rbegin(), shape.rend()}, 1));
    const Vars all{nn::layer_norm(x), x * sum(square(x), 0, keepdims), argmax(abs(x), 1)};
    const Tensors fused = values_of(all), plain = values_of(all, {.optimize = Optimize::none});
    for (std::size_t i = 0; i < all.size(); ++i) expect_close(fused[i], plain[i], 1e-12);
  }
}

TEST(Plans, CrossEntropyAndItsGradientReadTheLogitsInOneKernel) {
  set_num_threads(1);
  const Var logits = noisy({300, 1000}, 1), classes = fed(labels({300}, 1000, 2));
  const Var spelled = exp(logits) / sum(exp(logits), 1, keepdims);
  for (const Var& loss : {nn::cross_entropy(logits, classes), -mean(log(spelled[{arange(300), classes}])),
                          -mean(take_along_axis(log_softmax(logits), expand_dims(classes, 1), 1))}) {
    const Vars both{loss, grad(loss, logits)};
    const Planned planned(both);
    EXPECT_EQ(planned.count("fused_rows") + planned.count("fused_blocks"), 1) << planned.text();
    EXPECT_LT(planned.bytes(), 300 * 1000 * 8 / 8) << planned.text();
    expect_close(planned.run()[1], values_of(both, {.optimize = Optimize::none})[1], 1e-14);
  }
}

TEST(Plans, ReshapesDoNotSplitElementwiseWork) {
  const Var product = matmul(noisy({300, 8}, 1), noisy({8, 8}, 2)), scale = noisy({50, 8}, 3);
  const auto scaled = [&](const Var& x) { return reshape(reshape(x, {6, 50, 8}) * scale, {-1, 8}); };
  const Var y = scaled(sin(scaled(product)) * product) + product;
  const Planned planned({y});
  EXPECT_EQ(planned.count("fused"), 1) << planned.text();
  expect_close(planned.run()[0], values_of({y}, {.optimize = Optimize::none})[0], 1e-14);
}

TEST(Plans, WorkStaysInTheShapeOfItsReduction) {
  const Var x = noisy({1000, 7, 3}, 1), rows = sin(reshape(x * noisy({1000, 1, 1}, 2), {1000, 21}));
  EXPECT_FALSE(Planned({reshape(rows - mean(rows, 1, keepdims), x.shape()) * x}).fires("align-shapes"));
}

TEST(Plans, ASumOfProductsAccumulatesInItsOutput) {
  set_num_threads(1);
  const Var a = noisy({20, 20, 5}, 1), b = noisy({20, 5, 20}, 2);
  const Var tangent = rop(dot(a, b), {a, b}, {noisy({20, 20, 5}, 3), noisy({20, 5, 20}, 4)});
  EXPECT_EQ(Planned({tangent}).count("matmul"), 1);
  EXPECT_LT(Planned({tanh(tangent)}).bytes(), 160'000 * 8 / 4);
  expect_same(tanh(tangent), tanh(tangent));
}

TEST(Plans, SignsAndScalesDoNotSplitASumOfProducts) {
  const auto product = [](int seed) { return matmul(noisy({9, 3}, seed), noisy({3, 8}, seed + 1)); };
  for (const Var& total : {product(1) - product(3), 2 * product(1) + product(3) / scalar(3, f64),
                           product(1) + noisy({8}, 7) - (product(3) + product(5))}) {
    EXPECT_EQ(Planned({total}).count("matmul"), 1) << Planned({total}).text();
    expect_same(total, total);
  }
}

TEST(Plans, ManySmallStepsToOneRowAreNotRoundedAway) {
  const Var table = floats({1000, 1000}), rows = fed(Tensor::zeros({100'000}, i64));
  expect_values(table - 1e-5 * grad(sum(table[rows]), table), {999, 1000}, 1e-7);
}

TEST(Plans, AnEmbeddingsUpdateTouchesOnlyItsRows) {
  const Var table = shared(noise({10000, 16}, 1, 1, f64)), rows = integers({7, 9999, 7});
  const Var next = table - scalar(0.1, f64) * grad(sum(sin(table[rows]) * table[rows - 1]), table);
  const Tensor expected = reference_values_of({next})[0];
  const Planned step({}, {.updates = {{table, next}}});
  EXPECT_LT(step.bytes(), 20'000) << step.text();
  step.run();
  expect_close(table.value(), expected, 1e-14);
}

TEST(Plans, TheGradientsOfManySlicesShareOneBuffer) {
  const Var x = noisy({40, 40, 8}, 1);
  const std::vector<Var (*)(const Var&, int)> slicings{
      [](const Var& whole, int i) { return whole[i]; }, [](const Var& whole, int i) { return whole[{Slice{}, i}]; },
      [](const Var& whole, int i) { return whole[Slice{i, i + 2}]; },
      [](const Var& whole, int i) { return whole[{i / 2, Slice{{}, {}, -1}}]; },
      [](const Var& whole, int i) { return whole[{Slice{i, {}, -7}, Slice{1, {}, 9}, i % 4}]; }};
  for (const auto& slice : slicings) {
    Var cost = sum(sin(slice(x, 0)));
    for (int i = 1; i < 40; ++i) cost = sin(cost + sum(sin(slice(x, i))));
    const Var gradient = grad(cost, x);
    EXPECT_LT(Planned({gradient}).bytes(), 4 * 40 * 40 * 8 * 8) << Planned({gradient}).text();
    expect_same(gradient, gradient);
  }
}

TEST(Plans, TheGradientOfAnUnevenSplitIsAConcatenation) {
  const Var x = noisy({256, 64}, 1);
  for (const auto& [first, second] : {std::pair(1, 128), {127, 128}, {128, 255}}) {
    const Var cost =
        sum(sin(x[Slice{0, first}])) * sum(cos(x[Slice{first, second}])) * sum(tanh(x[Slice{second, 256}]));
    const Planned planned({grad(cost, x)});
    EXPECT_EQ(planned.count("concatenate"), 1) << planned.text();
    EXPECT_EQ(planned.count("scatter") + planned.count("embed"), 0) << planned.text();
  }
}

TEST(Plans, ALongChainOfRowWorkIsCut) {
  const Var x = noisy({6, 5}, 1);
  Var y = x;
  for (int i = 0; i < 60; ++i) y = sin(y - mean(y, 1, keepdims)) + x;
  EXPECT_EQ(Planned({y}).kernels(), Planned({y}).count("fused_rows"));
  EXPECT_THAT(Planned({y}).count("fused_rows"), ::testing::AllOf(::testing::Ge(2), ::testing::Le(4)));
  expect_same(y, y);
  expect_same(grad(sum(y), x), grad(sum(y), x));
}

TEST(Plans, MeasuringShowsItsCandidatesAndKeepsTheValues) {
  const Var w = noisy({3, 20, 30}, 1), y = einsum("kij,kj->ki", {w[fed(labels({50}, 3, 2))], noisy({50, 30}, 3)});
  const Var z = matmul(transpose(y), y);
  const Planned measured({z}, {.measure = true});
  const auto choices = [&] {
    std::string text;
    for (const Firing& firing : measured.function.trace(measured.arguments))
      text += firing.pass == "measure" ? firing.reason + "\n" : "";
    return text;
  };
  EXPECT_THAT(choices(), ::testing::ContainsRegex("is fastest .grouped: [0-9.]+ us; dense, then select: [0-9.]+ us"));
  EXPECT_THAT(choices(), ::testing::ContainsRegex("is fastest .strided: [0-9.]+ us; copy of operand 0: [0-9.]+ us"));
  EXPECT_EQ(choices(), choices());
  EXPECT_FALSE(Planned({z}).fires("measure-layout"));
  expect_close(measured.run()[0], reference_values_of({z})[0], 1e-12);
}

TEST(Plans, EveryMeasuredCandidateIsRight) {
  const Var w = noisy({3, 4, 5}, 1), y = matmul(noisy({6, 2, 4}, 3), w[fed(labels({6}, 3, 2))]);
  const Var z = matmul(swapaxes(y, 1, 2), y[{Slice{}, Slice{}, Slice{1, 4}}]);
  const Feed feed = feed_for({z});
  double clock = 0;
  // Each candidate seems faster than the one before, so the last of each list wins.
  const Pipeline pipeline({.measure = true}, transforms, [&](const Body&) { return --clock; });
  const Body body = pipeline.run({feed.inputs, {z}});
  EXPECT_THAT(to_text(body.results), ::testing::AllOf(::testing::HasSubstr("copy("), ::testing::HasSubstr("gather(")));
  expect_close(evaluate(body, feed.arguments)[0], reference_values_of({z})[0], 1e-12);
}

TEST(Plans, ALayerIsOneKernel) {
  const Var layer = relu(2 * matmul(noisy({70, 30}, 1), noisy({30, 150}, 2)) + noisy({150}, 3));
  EXPECT_EQ(Planned({layer}).kernels(), 1);
  EXPECT_EQ(
      Planned({gelu(matmul(noisy({2, 3, 4}, 4), noisy({4, 5}, 5)) + noisy({5}, 6)) + noisy({2, 3, 5}, 7)}).kernels(),
      1);
  expect_same(layer, layer);
}

TEST(Plans, AdamIsOneInPlacePassForEachParameter) {
  const auto step_of = [](int parameters) {
    Vars weights, gradients;
    for (int i = 0; i < parameters; ++i) {
      weights.push_back(shared(Tensor::zeros({300, 300}, f64)));
      gradients.push_back(noisy({300, 300}, i));
    }
    return Planned({}, {.updates = train::adam(weights, gradients)});
  };
  EXPECT_EQ(step_of(3).kernels(), step_of(1).kernels() + 2);
  set_num_threads(1);
  EXPECT_LT(step_of(3).bytes(), 300 * 300 * 8 / 4);
}

TEST(Plans, MemoryIsReusedAlongAChain) {
  Var y = noisy({1000, 100}, 1);
  for (int i = 0; i < 20; ++i) y = sin(cumsum(y, 1));
  set_num_threads(1);
  EXPECT_LT(Planned({y}).bytes(), 2.2 * 800'000);
}

TEST(Plans, TooMuchMemoryIsRefusedBeforeAnyIsTaken) {
  const Var a = fed(Tensor::zeros({2000, 1000}));
  EXPECT_ERROR(LimitError, "tensordot: f32[2000, 1000, 2000, 1000] needs 16000000000000 bytes",
               value_of(tensordot(a, a, 0)));
  const Var rows = cumsum(a, 0), columns = cumsum(a, 1);
  set_memory_limit(10'000'000);
  EXPECT_ERROR(LimitError, "cumsum: with its f32[2000, 1000], the call needs", value_of(sum(rows * columns)));
  set_memory_limit(0);
}

}  // namespace
}  // namespace tenon::testing
