// What whole expressions cost, by their text, kernels and memory.
#include <gmock/gmock.h>

#include "support/check.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

TEST(Plans, TransposesFoldIntoTheGemm) {
  const Var a = noisy({5, 6}, 1), b = noisy({7, 6}, 2), c = noisy({5, 7}, 3);
  for (const Var& product : {dot(a, transpose(b)), dot(transpose(a), c), einsum("ij,kj->ki", {a, b})}) {
    EXPECT_EQ(Planned({product}).kernels(), 1);
    expect_same(product, product);
  }
}

TEST(Plans, TheGradientOfADotOfRankThreeIsTwoGemms) {
  const Var a = noisy({5, 5, 5}, 1), b = noisy({5, 5, 5}, 2);
  EXPECT_EQ(Planned(lop(dot(a, b), {a, b}, noisy({5, 5, 5, 5}, 3))).count("matmul"), 2);
}

TEST(Plans, ALayerIsOneKernel) {
  const Var layer = relu(2 * matmul(noisy({70, 30}, 1), noisy({30, 150}, 2)) + noisy({150}, 3));
  EXPECT_EQ(Planned({layer}).kernels(), 1);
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
