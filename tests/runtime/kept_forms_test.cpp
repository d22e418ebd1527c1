// Weights that a function only reads keep their packed forms. That must change no bit, and never outlive a write.
#include "cpu/harness.hpp"
#include "runtime/compiled.hpp"
#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using Layer = std::function<Var(const Var& x, const Var& w)>;

std::int64_t kept_bytes(const Function& function) { return compiled_of(function).kept_forms().bytes(); }
std::vector<double> numbers_of(const Tensors& results) { return results[0].to_vector<double>(); }

// The same layer with its weights as an argument keeps nothing.
void expect_kept_without_changing_a_bit(const Layer& layer, const Extents& image, const Extents& weights,
                                        DType dtype = f32) {
  SCOPED_TRACE(fmt::format("{} by {}", str(Shape(image)), str(Shape(weights))));
  const Tensor given = noise(image, 1).astype(dtype);
  const Var x = input("x", dtype, Shape(image)), fed_w = input("w", dtype, Shape(weights));
  Var w = shared(noise(weights, 2).astype(dtype));
  const Function keeping = compile({x}, {layer(x, w)}), plain = compile({x, fed_w}, {layer(x, fed_w)});
  for (const int seed : {3, 4}) {
    const std::vector<double> expected = numbers_of(plain(given, w.value()));
    for (const int threads : {1, 2, 3}) {
      set_num_threads(threads);
      EXPECT_TRUE(numbers_of(keeping(given)) == expected) << "on " << threads << " threads";
    }
    w.set_value(noise(weights, seed).astype(dtype));
  }
  EXPECT_GT(kept_bytes(keeping), 0);
  EXPECT_EQ(kept_bytes(plain), 0);
}

TENON_TEST_ON_EVERY_TARGET(KeptForm);

TEST_P(KeptForm, OfAMatrixChangesNoBit) {
  const Layer dense = [](const Var& x, const Var& w) { return relu(matmul(x, w) + 1); };
  for (const std::int64_t rows : {1, 2, 5, 23, 100}) expect_kept_without_changing_a_bit(dense, {rows, 810}, {810, 203});
  expect_kept_without_changing_a_bit(dense, {5, 410}, {410, 333}, f64);
  expect_kept_without_changing_a_bit(dense, {3, 8300}, {8300, 130});  // Summed in slices.
  expect_kept_without_changing_a_bit(dense, {2, 70}, {70, 4300});     // Wider than a block.
  const Layer transposed = [](const Var& x, const Var& w) { return matmul(x, transpose(w)); };
  expect_kept_without_changing_a_bit(transposed, {3, 11, 450}, {130, 450});
  const Layer two_parts = [](const Var& x, const Var& w) { return matmul(x, w[0]) + matmul(square(x), w[1]); };
  expect_kept_without_changing_a_bit(two_parts, {4, 390}, {2, 390, 350});
}

TEST_P(KeptForm, OfAFilterChangesNoBit) {
  const auto convolution = [](int stride, int groups) -> Layer {
    return [=](const Var& x, const Var& w) {
      return relu(conv2d(x, w, {.stride = stride, .padding = 1, .groups = groups}));
    };
  };
  expect_kept_without_changing_a_bit(convolution(1, 1), {1, 150, 13, 14}, {96, 150, 3, 3});
  expect_kept_without_changing_a_bit(convolution(1, 2), {5, 128, 6, 6}, {128, 64, 3, 3}, f64);
  expect_kept_without_changing_a_bit(convolution(2, 1), {9, 80, 9, 9}, {160, 80, 3, 3});
  const Layer spread = [](const Var& x, const Var& w) { return conv_transpose2d(x, w, {.stride = 2}); };
  expect_kept_without_changing_a_bit(spread, {2, 96, 5, 5}, {96, 64, 3, 3});
}

TEST(KeptForms, FollowAnotherFunctionsUpdates) {
  const Var x = input("x", f32, {30, 200}), w = shared(Tensor::zeros({200, 300}));
  const Function count = compile({}, {}, {.updates = {{w, w + 1}}}), product = compile({x}, {amin(matmul(x, w) + 1)});
  for (int updates = 0; updates < 4; ++updates, count()) {
    for (int call = 0; call <= updates; ++call)
      EXPECT_EQ(product(Tensor::full({30, 200}, 1))[0].item<int>(), 200 * updates + 1);
  }
  EXPECT_GT(kept_bytes(product), 0);
}

TEST(KeptForms, AreSharedBySizes) {
  const Var x = input("x", f32, {"rows", 384}), w = shared(noise({384, 512}, 1));
  const Function product = compile({x}, {matmul(x, w)});
  for (const std::int64_t rows : {3, 17, 40, 41, 130, 500}) product(Tensor::zeros({rows, 384}));
  EXPECT_EQ(kept_bytes(product), 384 * 512 * 4);
}

TEST(KeptForms, AreNotMadeOfWhatTheFunctionUpdatesNorNearTheMemoryLimit) {
  const Var x = input("x", f32, {30, 384}), w = shared(noise({384, 512}, 1));
  const Function training = compile({x}, {matmul(x, w)}, {.updates = {{w, w / 2}}});
  training(Tensor::zeros({30, 384}));
  EXPECT_EQ(kept_bytes(training), 0);

  set_num_threads(1);
  const Function product = compile({x}, {matmul(x, w)});
  set_memory_limit(2 << 20);
  EXPECT_NO_THROW(product(Tensor::zeros({30, 384})));
  set_memory_limit(0);
  EXPECT_EQ(kept_bytes(product), 0);
}

}  // namespace
}  // namespace tenon::testing
