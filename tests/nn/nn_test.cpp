// Layers, losses and Adam. Values on noise are PyTorch's.
#include <cmath>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

constexpr double printed_digits = 1e-8;

TEST(Layers, Conv1dIsACrossCorrelation) {
  expect_values(conv1d(floats({1, 2, 3, 4}, {{1, 1, 4}}), floats({1, 10}, {{1, 1, 2}})), {21, 32, 43});
  const Conv1dOptions options{.stride = 2, .padding = 1, .dilation = 2, .groups = 2};
  const Var y = conv1d(noisy({1, 4, 5}, 1), noisy({2, 2, 2}, 2), options);
  expect_type(y, "f64[1, 2, 3]");
  expect_values(y, {-0.123803965, -1.30589395, -0.973787732, 0.0159252169, -0.0910836178, 0.0815858004},
                printed_digits);
}

TEST(Layers, ConvTranspose2dMatchesPyTorch) {
  const ConvOptions options{.stride = 2, .padding = {1, 0}, .groups = 2};
  const Var y = conv_transpose2d(noisy({1, 2, 1, 2}, 1), noisy({2, 1, 3, 2}, 2), options);
  expect_type(y, "f64[1, 2, 1, 4]");
  expect_values(y,
                {-0.0983992163, -0.0957369925, -0.118503607, -0.115297452, -0.00566035241, -0.0736721644, -0.0118612873,
                 -0.154380265},
                printed_digits);
}

TEST(Layers, PaddingIsIgnoredByMaxPoolAndCountedByAvgPool) {
  const Var image = noisy({1, 1, 3, 4}, 1);
  const PoolOptions options{.stride = 2, .padding = 1};
  expect_values(max_pool2d(image - 5, {3, 2}, options),
                {-4.85320484, -4.59173253, -4.14447417, -4.21693689, -4.80091912, -5.08800728}, printed_digits);
  expect_values(avg_pool2d(image, {3, 2}, options),
                {-0.0268044802, 0.0386880578, 0.0216090279, 0.0792401788, -0.123314714, -0.13564649}, printed_digits);
  expect_values(max_pool2d(floats({-inf, nan}, {{1, 1, 1, 2}}), 2, {.padding = 1}), {-inf, nan});
  expect_same(max_pool2d(typed(u8, {1, 200}, {{1, 1, 1, 2}}), {1, 2}), typed(u8, {200}, {{1, 1, 1, 1}}));
}

TEST(Layers, NormalisationAndAttentionMatchPyTorch) {
  expect_values(nn::layer_norm(noisy({2, 3}, 1)),
                {-0.831263824, -0.574646961, 1.40591079, 1.41418465, -0.703684792, -0.710499854}, printed_digits);
  expect_values(nn::attention(noisy({2, 4}, 1), noisy({3, 4}, 2), noisy({3, 2}, 3), {.causal = true}),
                {-0.788437152, 0.180621313, -0.814749434, -0.0834629422}, printed_digits);
}

TEST(Losses, MatchPyTorch) {
  expect_values(nn::cross_entropy(noisy({2, 3, 2}, 1), typed(u8, {2, 0, 1, 1}, {{2, 2}})), {1.02447044},
                printed_digits);
  expect_values(nn::cross_entropy(noisy({2, 3}, 1), softmax(noisy({2, 3}, 2))), {1.26493475}, printed_digits);
  expect_values(nn::binary_cross_entropy_with_logits(50 * noisy({4}, 1), abs(noisy({4}, 2))), {6.59792382},
                printed_digits);
  expect_values(nn::mse(typed(u8, {1, 3}), typed(u8, {4, 2})), {5});
}

TEST(Losses, StayFiniteWhenThePredictionIsCertainAndRight) {
  const Var logits = floats({inf, -inf, 1e30}), loss = nn::binary_cross_entropy_with_logits(logits, floats({1, 0, 1}));
  expect_values(loss, {0});
  expect_values(grad(loss, logits), {0, 0, 0});
}

TEST(Losses, RefuseATargetThatWouldBroadcast) {
  const Var column = floats({1, 2}, {{2, 1}}), row = floats({1, 2});
  EXPECT_ERROR(ShapeError, "must have the shape [2, 1]", nn::mse(column, row));
  EXPECT_ERROR(ShapeError, "must have the shape [2, 1]", nn::binary_cross_entropy_with_logits(column, row));
  EXPECT_ERROR(ShapeError, "probabilities", nn::cross_entropy(column, row));
  EXPECT_ERROR(ShapeError, "class indices", nn::cross_entropy(column, integers({0, 0}, {{2, 1}})));
}

TEST(Layers, HaveSecondDerivatives) {
  const auto network = [](const Vars& x) {
    const Var features = conv_transpose2d(gelu(conv2d(x[0], x[1], {.stride = 2, .padding = 1})), x[1]);
    const Var tokens = nn::layer_norm(reshape(max_pool2d(features, 2) + avg_pool2d(features, 2), {2, -1, 4}));
    const Var mixed = nn::attention(tokens, sin(tokens), tokens, {.causal = true});
    return Vars{nn::cross_entropy(mixed[{Slice{}, -1}], x[2]) + nn::mse(mixed, tokens) +
                nn::binary_cross_entropy_with_logits(mixed, sigmoid(tokens))};
  };
  EXPECT_NO_THROW(check_derivatives(network, {noise({2, 2, 4, 4}, 1), noise({3, 2, 3, 3}, 2), labels({2}, 4, 3)}));
}

TEST(Adam, MatchesThePapersFormula) {
  constexpr double beta1 = 0.8, beta2 = 0.95, epsilon = 1e-3;
  for (const DType dtype : {f32, f64}) {
    const Var w = shared(Tensor::full({}, 2, dtype)), rate = input("rate", f32, {});
    const train::AdamOptions options{.lr = rate, .beta1 = beta1, .beta2 = beta2, .epsilon = epsilon};
    const Function step = compile({rate}, {}, {.updates = train::adam({w}, {grad(pow(w, 4), w)}, options)});
    double value = 2, first = 0, second = 0;
    for (int t = 1; t <= 20; ++t) {
      const double gradient = 4 * std::pow(value, 3), lr = t < 10 ? 0.25 : 0.125;
      first = beta1 * first + (1 - beta1) * gradient;
      second = beta2 * second + (1 - beta2) * gradient * gradient;
      value -= lr * first / (1 - std::pow(beta1, t)) / (std::sqrt(second / (1 - std::pow(beta2, t))) + epsilon);
      step(lr);
      EXPECT_NEAR(w.value().item<double>(), value, dtype == f32 ? 1e-5 : 1e-13);
    }
  }
}

TEST(Adam, FirstMovesEachWeightByTheRate) {
  const Var w = shared(Tensor::zeros({3}));
  values_of({}, {.updates = train::adam({w}, {floats({500, -0.01, 0})})});
  expect_values(w * 1000, {-1, 1, 0}, 1e-5);
}

TEST(Adam, RefusesBadArguments) {
  const Var w = shared(Tensor::zeros({2}), "w"), g = floats({1, 2});
  EXPECT_ERROR(GraphError, "1 parameters but 0 gradients", train::adam({w}, {}));
  EXPECT_ERROR(GraphError, "not a shared variable", train::adam({g}, {g}));
  EXPECT_ERROR(ShapeError, "the gradient of \"w\"", train::adam({w}, {g[0]}));
  EXPECT_ERROR(ShapeError, "scalar", train::adam({w}, {g}, {.lr = g}));
  EXPECT_ERROR(Error, "beta1", train::adam({w}, {g}, {.beta1 = 1}));
}

}  // namespace
}  // namespace tenon::testing
