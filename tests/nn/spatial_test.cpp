// Convolutions, pools and resizing, against what PyTorch gave in spatial_fixtures.py.
#include "support/check.hpp"
#include "support/noise.hpp"
#include "support/spatial_cases.hpp"

namespace tenon::testing {
namespace {

using enum nn::Interpolation;

Tensor fixture(const std::string& name) {
  return load_named(std::filesystem::path(TENON_SOURCE_DIR) / "tests/nn/fixtures/spatial.npz").at(name);
}

struct Spatial : ::testing::TestWithParam<SpatialCase> {
  Var (*run)(const Var&, const Var&) = GetParam().run;
  Tensor image = fixture("x" + std::to_string(GetParam().axes)),
         filter = fixture("w" + std::to_string(GetParam().axes));
};

TEST_P(Spatial, MatchesPyTorchWithNumbersAndWithNames) {
  Shape named{"batch", 2, "a", "b", "c"};
  named.erase(named.begin() + 2 + GetParam().axes, named.end());
  for (const Var& x : {fed(image), fed(image, named)})
    expect_close(value_of(run(x, fed(filter))), fixture(GetParam().name), 1e-12);
}

TEST_P(Spatial, HasLanesAndSecondDerivatives) {
  const auto f = [&](const Vars& v) { return Vars{cast(run(v[0], v[1]), f64)}; };
  const Var x = fed(image), w = fed(filter);
  expect_same(vmap(f, {stack({x, -x}), stack({w, 2 * w})})[0], stack({f({x, w})[0], f({-x, 2 * w})[0]}));
  check_derivatives([&](const Vars& v) { return Vars{square(f(v)[0])}; }, {image, filter});
}

INSTANTIATE_TEST_SUITE_P(Cases, Spatial, ::testing::ValuesIn(spatial_cases()),
                         [](const auto& test) { return test.param.name; });

TEST(Padding, CopiesTheAxisHoweverWideItIs) {
  for (const Shape& shape : {Shape{3}, Shape{"n"}}) {
    const Var x = fed(Tensor::from(Numbers{1, 2, 3}, {3}), shape);
    expect_values(pad_edge(x, {{2, 1}}), {1, 1, 1, 2, 3, 3});
    expect_values(pad_reflect(x, {{5, 2}}), {2, 1, 2, 3, 2, 1, 2, 3, 2, 1});
    expect_values(pad_wrap(x, {{1, 4}}), {3, 1, 2, 3, 1, 2, 3, 1});
    expect_values(grad(sum(pad_reflect(x, {{5, 2}})), x), {3, 5, 2});
  }
  expect_values(pad_reflect(typed(u8, {1, 2}, {{1, 2}}), {{1, 0}}), {2, 1, 2, 2, 1, 2});
  EXPECT_ERROR(ShapeError, "nothing to pad with", pad_edge(zeros({0}), {{1, 1}}));
  EXPECT_ERROR(ShapeError, "negative", pad_wrap(zeros({2}), {{-1, 1}}));
}

TEST(Windows, SamePaddingKeepsNamedExtentsSimple) {
  const Var x = input("x", f32, {"n", 1, "h", "w"}), w = ones({1, 1, 4, 3});
  EXPECT_EQ(conv2d(x, w, {.same = true}).shape(), x.shape());
  const Shape halved{"n", 1, (x.dim(2) + 1) / 2, (x.dim(3) + 1) / 2};
  EXPECT_EQ(conv2d(x, w, {.stride = 2, .same = true}).shape(), halved);
  EXPECT_EQ(max_pool2d(x, 3, {.stride = 2, .same = true}).shape(), halved);
  expect_type(conv_transpose2d(x, w, {.stride = 2, .same = true}), "f32[n, 1, 2*h, 2*w]");
}

TEST(Windows, PaddingNeverWinsAMaximum) {
  const auto [values, indices] = max_pool1d_with_indices(floats({-inf, -inf, nan, 1}, {{1, 1, 4}}), 3, {.padding = 2});
  expect_values(values, {-inf, nan});
  expect_values(indices, {0, 2});
  const auto bytes = max_pool1d_with_indices(typed(u8, {0, 0, 7}, {{1, 1, 3}}), 3, {.stride = 1, .padding = 2});
  expect_values(bytes.values, {0, 0, 7, 7, 7});
  expect_values(bytes.indices, {0, 0, 2, 2, 2});
  expect_values(max_pool1d(typed(i32, {-5}, {{1, 1, 1}}), 2, {.ceil_mode = true}), {-5});
  // The middle window's two taps straddle the image.
  expect_values(max_pool1d(floats({5}, {{1, 1, 1}}), 2, {.stride = 1, .padding = 2, .dilation = 2}), {5, -inf, 5});
}

TEST(Windows, AnInfinityStaysInItsOwnWindows) {
  const Var x = floats({1, 2, 3, inf, 5}, {{1, 1, 5}});
  expect_values(nn::adaptive_avg_pool(x, {2}), {2, inf});
  expect_values(nn::resize(x, {3}, {.mode = linear, .align_corners = true}), {1, 3, 5});
}

TEST(Windows, DefaultFloatsAreWorkedInTheF64ThatTheyMeet) {
  const Var tenths = reshape(0.1 * arange(3), {1, 1, 3}), one = scalar(1, f64);
  expect_values(one * nn::resize(tenths, {4}, {.mode = linear, .align_corners = true}), {0, 0.2 / 3, 0.4 / 3, 0.2},
                1e-15);
  expect_values(one * avg_pool1d(tenths, 2, {.ceil_mode = true}), {0.05, 0.2}, 1e-15);
  expect_values(one * max_pool1d(tenths, 2, {.ceil_mode = true}), {0.1, 0.2}, 1e-15);
}

TEST(Windows, LayersPassTheirOptionsOn) {
  const nn::Store store(1, f64);
  const nn::Conv3d conv(store["a"], 2, 4, {3, 1, 2}, {.bias = false, .same = true, .padding_mode = nn::PadMode::wrap});
  const Var x = noisy({1, 2, 3, 2, 2}, 1);
  expect_same(conv(x), conv3d(pad_wrap(x, {{0, 0}, {0, 0}, {1, 1}, {0, 0}, {0, 1}}), conv.weight));
  const nn::ConvTranspose3d up(store["b"], 2, 3, 2, {.stride = 2, .output_padding = {1, 0, 0}});
  expect_type(up(x), "f64[1, 3, 7, 4, 4]");
  const nn::ConvTranspose1d line(store["c"], 2, 3, 3, {.stride = 2, .padding_after = 2});
  expect_type(line(noisy({1, 2, 4}, 2)), "f64[1, 3, 7]");
}

TEST(Windows, BadOptionsAreNamed) {
  const Var x = ones({1, 2, 4}), w = ones({2, 2, 3});
  EXPECT_ERROR(ShapeError, "none may be given", conv1d(x, w, {.padding = 1, .same = true}));
  EXPECT_ERROR(ShapeError, "padding must be at least 0", conv1d(x, w, {.padding_after = -1}));
  EXPECT_ERROR(ShapeError, "only a transposed", conv1d(x, w, {.output_padding = 1}));
  EXPECT_ERROR(ShapeError, "below the stride", conv_transpose1d(x, w, {.stride = 2, .output_padding = 2}));
  EXPECT_ERROR(ShapeError, "only with zeros", conv_transpose1d(x, w, {.padding_mode = nn::PadMode::edge}));
  EXPECT_ERROR(ShapeError, "conv3d: the image must have rank 5", conv3d(x, w));
  EXPECT_ERROR(ShapeError, "2 channels but the filter takes 3", conv3d(ones({1, 2, 3, 3, 3}), ones({1, 3, 2, 2, 2})));
  EXPECT_ERROR(ShapeError, "2 channels but the filter takes 3",
               conv_transpose3d(ones({1, 2, 3, 3, 3}), ones({3, 1, 2, 2, 2})));
  EXPECT_ERROR(ShapeError, "would fill a whole window", avg_pool1d(x, 2, {.padding = 2}));
  EXPECT_ERROR(ShapeError, "window spans 5", max_pool1d(x, 3, {.dilation = 2}));
  EXPECT_ERROR(ShapeError, "must have rank 4", nn::resize(x, {2, 2}));
  EXPECT_ERROR(ShapeError, "at least 1", nn::adaptive_max_pool(x, {0}));
  EXPECT_ERROR(Error, "only for linear and cubic", nn::resize(x, {2}, {.antialias = true}));
}

TEST(Windows, NamedExtentsAreCheckedAtTheCall) {
  const Var empty = fed(noise({1, 1, 0}, 1), {1, 1, "w"}), two = fed(noise({1, 1, 2}, 1), {1, 1, "w"});
  EXPECT_ERROR(IndexError, "resize", value_of(nn::resize(empty, {2})));
  EXPECT_ERROR(IndexError, "adaptive_avg_pool", value_of(nn::adaptive_avg_pool(empty, {2})));
  EXPECT_ERROR(ShapeError, "max_pool1d", value_of(max_pool1d(two, 4, {.stride = 1, .dilation = 2})));
}

}  // namespace
}  // namespace tenon::testing
