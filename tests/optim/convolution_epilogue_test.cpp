// A convolution takes the elementwise work that alone reads it.
#include <tenon/nn.hpp>

#include "support/plans.hpp"

namespace tenon::testing {
namespace {

// Fusing changes no bits, so the plan without the epilogue is the reference.
void expect_fused(const Vars& outputs) {
  const Planned fused(outputs), apart(outputs, {.disable = {"fuse-epilogue"}});
  EXPECT_LT(fused.kernels(), apart.kernels()) << fused.text();
  const Tensors results = fused.run(), expected = apart.run();
  for (std::size_t i = 0; i < results.size(); ++i)
    EXPECT_EQ(results[i].to_vector<double>(), expected[i].to_vector<double>());
}

TEST(ConvolutionEpilogue, TakesBiasActivationAndResidualInEveryMethod) {
  const Var x = noisy({3, 24, 13, 18}, 1), bias = noisy({24, 1, 1}, 2);
  for (const auto& [taps, groups] : {std::pair{1, 1}, {1, 2}, {3, 1}, {3, 24}, {5, 1}}) {
    const auto layer = [&, taps = taps, groups = groups](const Var& image) {
      return conv2d(image, noisy({24, 24 / groups, taps, taps}, 3), {.padding = taps / 2, .groups = groups});
    };
    expect_fused({relu(layer(x) + bias)});
    // The result may take the place of a residual, but not while the convolution still reads that.
    const Var hidden = cumsum(x, 1);
    expect_fused({cumsum(relu(hidden + layer(hidden) * bias), 1)});
    expect_fused({cumsum(hidden + layer(x), 1)});
  }
}

TEST(ConvolutionEpilogue, ReadsPlanesThatAreNotRows) {
  const Var x = noisy({2, 70, 37, 21}, 1), ramp = noisy({37, 1}, 2), turned = swapaxes(noisy({2, 5, 21, 37}, 3), 2, 3);
  for (const int taps : {1, 3})
    expect_fused({conv2d(x, noisy({5, 70, taps, taps}, 4), {.padding = taps / 2}) * ramp + turned});
}

TEST(ConvolutionEpilogue, MayChangeTheDtypeAndHaveSeveralResults) {
  const Var y = conv2d(noisy({2, 3, 9, 9}, 1), swapaxes(noisy({3, 4, 3, 3}, 2), 0, 1), {.stride = 2});
  expect_fused({y > 0});
  expect_fused({y * y > 0.1, y * y});
}

TEST(ConvolutionEpilogue, FollowsTransposedAndOneDimensionalConvolutions) {
  expect_fused({tanh(conv_transpose2d(noisy({2, 6, 5, 7}, 1), noisy({6, 3, 4, 4}, 2), {.stride = 2, .padding = 1}))});
  const Var y = relu(conv1d(noisy({2, 6, 50}, 1), noisy({4, 6, 3}, 2)) + noisy({4, 1}, 3));
  expect_fused({y});
  EXPECT_EQ(Planned({y}).kernels(), 1);
}

TEST(ConvolutionEpilogue, IsNotForTheGradientOfAFilter) {
  const Var filter = noisy({4, 3, 3, 3}, 2);
  const Var slope = grad(sum(conv2d(noisy({2, 3, 9, 9}, 1), filter) * noisy({2, 4, 7, 7}, 3)), filter);
  EXPECT_FALSE(Planned({tanh(slope)}).fires("fuse-epilogue"));
}

}  // namespace
}  // namespace tenon::testing
