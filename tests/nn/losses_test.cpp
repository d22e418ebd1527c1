// The losses that take options.
#include <cmath>

#include "nn/layer_fixtures.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using nn::CrossEntropyLoss, nn::Reduction;

TEST(Losses, AccuracyPassesOverIgnoredLabels) {
  const Var logits = constant(Tensor::from<float>({1, 0, 1, 0, 1, 0, 0, 1}, {4, 2}));
  const auto labels = [](int ignored) { return constant(Tensor::from<int>({0, ignored, 1, 1}, {4})); };
  EXPECT_NEAR(eval(nn::Accuracy{}(logits, labels(-100))).item<double>(), 2.0 / 3, 1e-6);
  EXPECT_NEAR(eval(nn::Accuracy{.ignore_index = 1}(logits, labels(1))).item<double>(), 1, 1e-6);
  EXPECT_ERROR(IndexError, "-1", eval(nn::Accuracy{}(logits, labels(-1))));
}

TEST(Losses, MatchPyTorchUnderEachReduction) {
  const Var rows = fed(layer_fixtures().at("rows"), {"batch", 4}), weight = fed_fixture("weight");
  const Var labels = fed(layer_fixtures().at("labels"), {"batch"});
  const Var p = fed(layer_fixtures().at("probabilities"), {"batch", 4});
  const std::map<std::string, Reduction> reductions{
      {"mean/", Reduction::mean}, {"sum/", Reduction::sum}, {"none/", Reduction::none}};
  for (const auto& named : reductions) {
    const Reduction reduction = named.second;
    const auto check = [&](const char* name, const Var& x, const Var& target, const auto& loss) {
      expect_as_in_pytorch(named.first + name, x, [&](const Var& y) { return loss(y, target); });
    };
    check("ignored", rows, labels, CrossEntropyLoss{.reduction = reduction});
    check("weighted", rows, labels, CrossEntropyLoss{.weight = weight, .reduction = reduction});
    check("smoothed", rows, labels, CrossEntropyLoss{.reduction = reduction, .label_smoothing = 0.1});
    check("pixels", fed_fixture("image"), fed_fixture("pixel_labels"),
          CrossEntropyLoss{.weight = weight, .ignore_index = 1, .reduction = reduction, .label_smoothing = 0.3});
    check("one_example", rows, labels[0], [&](const Var& x, const Var& label) {
      return CrossEntropyLoss{.reduction = reduction, .label_smoothing = 1}(x[0], label);
    });
    check("soft", rows, p, CrossEntropyLoss{.weight = weight, .reduction = reduction, .label_smoothing = 0.2});
    check("binary", rows, p, nn::BCEWithLogitsLoss{.weight = weight + 1, .reduction = reduction, .pos_weight = weight});
    check("mse", rows, p, nn::MSELoss{.reduction = reduction});
    check("huber", rows, p, nn::HuberLoss{.reduction = reduction, .delta = 1.5});
    expect_as_in_pytorch(named.first + "kl", rows,
                         [&](const Var& x) { return nn::kl_div(log_softmax(x), p, {.reduction = reduction}); });
    expect_as_in_pytorch(named.first + "log_kl", rows, [&](const Var& x) {
      return nn::KLDivLoss{.reduction = reduction, .log_target = true}(sin(x), log_softmax(x));
    });
  }
  expect_as_in_pytorch("batchmean", rows, [&](const Var& x) {
    return nn::kl_div(log_softmax(x), p, {.reduction = Reduction::batchmean});
  });
}

// An overload, or an object in place of a function, would stop some of these from compiling.
TEST(Losses, ThePlainOnesAreOrdinaryFunctions) {
  const Var x = noisy({2, 3}, 1), p = softmax(noisy({2, 3}, 2));
  auto chosen = nn::mse;
  expect_same(chosen(x, p), nn::MSELoss{}(x, p));
  chosen = &nn::cross_entropy;
  const std::function wrapped = nn::cross_entropy;
  expect_same(chosen(x, p) + wrapped(x, p), 2 * CrossEntropyLoss{}(x, p));
  Var total = zeros({}, f64);
  for (const auto loss : {nn::cross_entropy, nn::binary_cross_entropy_with_logits}) total += loss(x, p);
  expect_same(total, CrossEntropyLoss{}(x, p) + nn::BCEWithLogitsLoss{}(x, p));
}

TEST(CrossEntropy, IgnoresAnyLogitsAtAnIgnoredLabel) {
  const Var logits = doubles({nan, 1, 0, 0, inf, -inf, -inf, -inf}, {{4, 2}}), labels = integers({-100, 1, -100, -100});
  for (const double smoothing : {0.0, 0.5})
    for (const std::optional<Var>& weight : {std::optional<Var>(), std::optional(doubles({2, 2}))}) {
      const Var loss = CrossEntropyLoss{.weight = weight, .label_smoothing = smoothing}(logits, labels);
      const Var slope = grad(loss, logits), direction = one_hot(integers({0, 0, 1, 1}), 2, f64);
      expect_values(loss, {std::numbers::ln2}, 1e-15);
      expect_values(slope, {0, 0, 0.5 - smoothing / 2, smoothing / 2 - 0.5, 0, 0, 0, 0}, 1e-15);
      expect_values(rop(loss, logits, direction), {0.5 - smoothing / 2}, 1e-15);
      expect_values(rop(slope, logits, direction), {0, 0, 0.25, -0.25, 0, 0, 0, 0}, 1e-15);
    }
}

TEST(CrossEntropy, OfNoLabelsHasANaNMeanAndNoGradient) {
  const Var logits = noisy({2, 3}, 1), labels = typed(u8, {255, 255});
  for (const double smoothing : {0.0, 0.1}) {
    const Var loss = CrossEntropyLoss{.ignore_index = 255, .label_smoothing = smoothing}(logits, labels);
    expect_values(loss, {nan});
    expect_values(grad(loss, logits), Numbers(6, 0));
  }
  expect_values(CrossEntropyLoss{.ignore_index = 255, .reduction = Reduction::sum}(logits, labels), {0});
  expect_values(CrossEntropyLoss{.reduction = Reduction::sum}(floats({}, {{0, 3}}), integers({})), {0});
}

TEST(CrossEntropy, TakesClassesThatAreRuledOut) {
  const Var logits = doubles({0, -inf, 0}, {{1, 3}}), first = integers({0}), weight = doubles({1, 0, 1});
  const auto check = [&](const CrossEntropyLoss& criterion, const Var& target, double loss, const Numbers& slope) {
    expect_values(criterion(logits, target), {loss}, 1e-15);
    expect_values(grad(criterion(logits, target), logits), slope, 1e-15);
  };
  constexpr double ln2 = std::numbers::ln2;
  check({}, first, ln2, {-0.5, 0, 0.5});
  check({}, one_hot(first, 3), ln2, {-0.5, 0, 0.5});
  check({}, first + 1, inf, {0.5, -1, 0.5});
  check({.label_smoothing = 0.3}, first, inf, {-0.3, -0.1, 0.4});
  check({.weight = weight, .label_smoothing = 0.3}, first, 0.9 * ln2, {-0.35, 0, 0.35});
  check({.weight = weight, .reduction = Reduction::sum}, first + 1, 0, {0, 0, 0});
}

TEST(CrossEntropy, AMeanOverIndicesIsATotalOverACountThatIgnoresTheLogits) {
  const Var logits = floats({1, 2, 3, 4, 5, 6}, {{3, 2}}), labels = integers({1, -100, 0});
  for (const auto& [criterion, count] :
       {std::pair{CrossEntropyLoss{}, 2.0},
        {CrossEntropyLoss{.weight = doubles({0.5, 3}), .label_smoothing = 0.1}, 3.5}}) {
    const Var loss = criterion(logits, labels);
    expect_type(loss, "f32[]");
    ASSERT_EQ(loss.op_name(), "divide");
    expect_values(loss.operands()[1], {count});
    EXPECT_ERROR(GraphError, "", grad(loss.operands()[1], logits));
  }
}

TEST(CrossEntropy, IgnoringLabelsCostsTheModelNoMemoryAndNoGuards) {
  const Var features = input("features", f32, {2048, 64}), labels = input("labels", i64, {2048});
  const Tensors arguments{Tensor::zeros({2048, 64}), Tensor::zeros({2048}, i64)};
  const nn::Store store;
  nn::Sequential model;
  for (int i = 0; i < 8; ++i) model.append(nn::Linear(store[model.size()], 64, 64)).append(nn::gelu_tanh);
  const Var logits = model.append(nn::Linear(store[model.size()], 64, 50257))(features);
  const auto step_for = [&](const Var& loss) { return compile({features, labels}, grad(loss, store.parameters())); };
  const Function plain = step_for(nn::cross_entropy(logits, labels));
  const Function ignoring = step_for(CrossEntropyLoss{}(logits, labels));
  EXPECT_LT(ignoring.workspace_bytes(arguments), plain.workspace_bytes(arguments) * 21 / 20);
  // The few more look at the labels.
  EXPECT_LE(ignoring.kernel_count(arguments), plain.kernel_count(arguments) + 8);
}

TEST(Losses, HuberHasABoundedSlope) {
  const Var x = floats({-inf, -2, 0, 2, 3e38, nan}),
            losses = nn::HuberLoss{.reduction = Reduction::none, .delta = 2}(x, 0);
  const Var slope = grad(sum(losses), x);
  expect_values(losses, {inf, 2, 0, 2, inf, nan});
  expect_values(slope, {-2, -2, 0, 2, 2, nan});
  expect_values(grad(sum(slope), x)[{Slice{0, 5}}], {0, 1, 1, 1, 0});
  const Var three = floats({3});
  expect_values(grad(nn::huber_loss(three, 0, {.delta = inf}), three), {3});
}

TEST(Losses, KLTakesZerosOnBothSides) {
  const Var student = doubles({0, -inf, 0}), teacher = doubles({0, -inf, -inf});
  for (const bool log_target : {false, true}) {
    const Var loss = nn::kl_div(log_softmax(student), log_target ? log_softmax(teacher) : softmax(teacher),
                                {.reduction = Reduction::sum, .log_target = log_target});
    expect_values(loss, {std::numbers::ln2}, 1e-15);
    expect_values(grad(loss, student), {-0.5, 0, 0.5}, 1e-15);
    expect_values(grad(loss, teacher), {0, 0, 0}, 1e-15);
  }
  expect_values(nn::kl_div(floats({-inf, 0, 0}), floats({1, -1, nan}), {.reduction = Reduction::none}),
                {inf, nan, nan});
}

TEST(Losses, RefuseBadOptionsAndTargets) {
  const Var x = noisy({2, 3}, 1), labels = integers({0, 1});
  EXPECT_ERROR(IndexError, "-1", value_of(CrossEntropyLoss{}(x, labels - 1)));
  EXPECT_ERROR(ShapeError, "weight must have the shape [3]", CrossEntropyLoss{.weight = floats({1, 2})}(x, labels));
  EXPECT_ERROR(Error, "label smoothing", CrossEntropyLoss{.label_smoothing = 1.5}(x, labels));
  EXPECT_ERROR(Error, "is for class indices", CrossEntropyLoss{.ignore_index = 0}(x, softmax(x)));
  EXPECT_ERROR(Error, "empty", CrossEntropyLoss{.weight = Var()}(x, labels));
  EXPECT_ERROR(ShapeError, "does not broadcast", nn::BCEWithLogitsLoss{.pos_weight = x}(x[0], x[1]));
  EXPECT_ERROR(Error, "delta must be positive", nn::huber_loss(x, x, {.delta = 0}));
  EXPECT_ERROR(ShapeError, "must have the shape [2, 3]", nn::huber_loss(x, x[0]));
  EXPECT_ERROR(ShapeError, "must have the shape [2, 3]", nn::kl_div(x, x[0]));
}

TEST(Losses, HaveEveryDerivativeInTheirWeightsAndTargetsToo) {
  const auto losses = [](const Vars& x) {
    const Var weight = exp(x[1][0]), p = softmax(x[1]);
    return Vars{CrossEntropyLoss{.weight = weight, .ignore_index = 1}(x[0], x[2]),
                CrossEntropyLoss{.weight = weight, .ignore_index = 1, .label_smoothing = 0.2}(x[0], x[2]),
                CrossEntropyLoss{.weight = weight, .label_smoothing = 0.2}(x[0], p),
                nn::BCEWithLogitsLoss{.pos_weight = weight}(x[0], p),
                nn::huber_loss(x[0], x[1], {.delta = 0.5}),
                nn::kl_div(x[0], p)};
  };
  const Tensor labels = Tensor::from(std::vector<std::int64_t>{2, 1, 0, 2}, {4});
  EXPECT_NO_THROW(check_derivatives(losses, {noise({4, 3}, 1), noise({4, 3}, 2), labels}));
}

}  // namespace
}  // namespace tenon::testing
