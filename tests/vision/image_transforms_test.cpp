// Resizing, crops, flips and normalising.
#include <numeric>
#include <set>

#include "vision/images.hpp"

namespace tenon::testing {
namespace {

using namespace vision;
using nn::Interpolation;

// 1, 2, 3 ... in one channel.
Tensor counting(std::int64_t height, std::int64_t width) {
  std::vector<float> values(static_cast<std::size_t>(height * width));
  std::iota(values.begin(), values.end(), 1.F);
  return Tensor::from(values, {1, height, width});
}

std::set<Numbers> results_of(const Transform& transform, const Tensor& image) {
  std::set<Numbers> results;
  for (std::uint64_t seed = 0; seed < 200; ++seed) results.insert(transform(image, seed).to_vector<double>());
  return results;
}

TEST(ImageTransforms, BytesResizeAsInPillow) {
  const NamedTensors pillow = by_pillow();
  for (const Pair size : {Pair(7, 9), Pair(31, 12), Pair(23, 41), Pair(1, 1)}) {
    const std::string name = std::to_string(size.height) + "x" + std::to_string(size.width);
    expect_image(resize(size)(pillow.at("source")), pillow.at("linear/" + name), 1);
    expect_image(resize(size, {.mode = Interpolation::cubic})(pillow.at("source")), pillow.at("cubic/" + name), 1);
  }
}

TEST(ImageTransforms, FloatsResizeAsInAGraph) {
  const Tensor view = value_of(noisy({2, 37, 42}, 1)).slice(2, -1, 0, -2);
  for (const auto mode :
       {Interpolation::nearest, Interpolation::nearest_exact, Interpolation::linear, Interpolation::cubic}) {
    for (const Pair size : {Pair(5, 50), Pair(40, 8)}) {
      const Var batch = nn::resize(fed(view.reshape({1, 2, 37, 21})), {size.height, size.width},
                                   {.mode = mode, .antialias = mode >= Interpolation::linear});
      const Tensor expected = reference_values_of({batch})[0].reshape({2, size.height, size.width});
      expect_image(resize(size, {.mode = mode})(view), expected, 1e-13);
      expect_image(resize(size, {.mode = mode})(view.astype(f32)), expected.astype(f32), 1e-6);
    }
  }
}

TEST(ImageTransforms, OneNumberIsTheShorterSide) {
  EXPECT_EQ(resize(8)(counting(3, 5)).shape(), (Extents{1, 8, 13}));
  EXPECT_EQ(resize(2)(counting(11, 4)).shape(), (Extents{1, 5, 2}));
  expect_image(resize(3, {.mode = Interpolation::cubic})(counting(1, 1)), Tensor::full({1, 3, 3}, 1));
  EXPECT_ERROR(LimitError, "too large", resize(256)(counting(1, 100'000)));
}

// As torchvision's center_crop gives them.
TEST(ImageTransforms, CentreCropsRoundAndPadAsInTorchvision) {
  const auto row = [](int from, int to) { return center_crop({1, to})(counting(1, from)).to_vector<double>(); };
  EXPECT_EQ(row(3, 2), (Numbers{1, 2}));
  EXPECT_EQ(row(5, 2), (Numbers{3, 4}));
  EXPECT_EQ(row(7, 2), (Numbers{3, 4}));
  EXPECT_EQ(row(2, 5), (Numbers{0, 1, 2, 0, 0}));
  EXPECT_EQ(center_crop({3, 1})(counting(1, 3)).to_vector<double>(), (Numbers{0, 2, 0}));
}

TEST(ImageTransforms, RandomCropsReachEveryPlace) {
  using Results = std::set<Numbers>;
  EXPECT_EQ(results_of(random_crop({1, 2}), counting(2, 3)), (Results{{1, 2}, {2, 3}, {4, 5}, {5, 6}}));
  EXPECT_EQ(results_of(random_crop({1, 2}, {.padding = {0, 3}}), counting(1, 2)),
            (Results{{0, 0}, {0, 1}, {1, 2}, {2, 0}}));
  EXPECT_EQ(results_of(random_crop({3, 1}), counting(1, 1)), (Results{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}));
}

TEST(ImageTransforms, ResizedCropsHaveTheAreaAndRatioAskedFor) {
  const Transform crop =
      random_resized_crop(100, {.scale = {0.1, 0.3}, .ratio = {1, 2}, .mode = Interpolation::nearest});
  const Tensor image = counting(100, 100);
  std::set<double> areas, ratios;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const Elements<float> values = crop(image, seed).data<float>();
    const double width = values[99] - values[0] + 1, height = (values[9900] - values[0]) / 100 + 1;
    areas.insert(width * height / 10'000);
    ratios.insert(width / height);
  }
  EXPECT_NEAR(*areas.begin(), 0.1, 0.015);
  EXPECT_NEAR(*areas.rbegin(), 0.3, 0.015);
  EXPECT_NEAR(*ratios.begin(), 1, 0.08);
  EXPECT_NEAR(*ratios.rbegin(), 2, 0.08);
  // No box of the whole area has such a ratio.
  EXPECT_EQ(results_of(random_resized_crop({1, 2}, {.scale = {1, 1}, .ratio = {1, 2}}), counting(1, 10)),
            (std::set<Numbers>{{5, 6}}));
}

TEST(ImageTransforms, FlipsHaveTheirProbability) {
  EXPECT_EQ(results_of(random_horizontal_flip(1), counting(2, 2)), (std::set<Numbers>{{2, 1, 4, 3}}));
  EXPECT_EQ(results_of(random_vertical_flip(1), counting(2, 2)), (std::set<Numbers>{{3, 4, 1, 2}}));
  EXPECT_EQ(results_of(random_vertical_flip(0), counting(2, 2)), (std::set<Numbers>{{1, 2, 3, 4}}));
  int flipped = 0;
  for (std::uint64_t seed = 0; seed < 1000; ++seed)
    flipped += random_horizontal_flip(0.25)(counting(1, 2), seed).data<float>()[0] == 2 ? 1 : 0;
  EXPECT_NEAR(flipped, 250, 45);
}

TEST(ImageTransforms, StepsDrawApartAndRepeat) {
  const Transform both = {random_horizontal_flip(), random_vertical_flip()};
  EXPECT_EQ(results_of(both, counting(2, 2)).size(), 4);
  const Transform crop = random_crop(3);
  expect_image(Transform{crop}(counting(50, 50), 7), crop(counting(50, 50), 7));
  expect_image(Transform()(counting(2, 2)), counting(2, 2));
}

TEST(ImageTransforms, NormalisingStartsFromZeroToOne) {
  const Tensor image = bytes_image({0, 255, 51, 102}, {2, 1, 2});
  const Tensor expected = Tensor::from<float>({-2, 2, 0, 0.1F}, {2, 1, 2});
  expect_image(to_float()(image), Tensor::from<float>({0, 1, 0.2F, 0.4F}, {2, 1, 2}));
  expect_image(normalize({0.5, 0.2}, {0.25, 2})(image), expected, 1e-7);
  expect_image(Transform{to_float(), to_float(), normalize({0.5, 0.2}, {0.25, 2})}(image), expected, 1e-7);
  expect_image(normalize({1}, {2})(Tensor::full({3, 1, 1}, 4, f64)), Tensor::full({3, 1, 1}, 1.5, f64));
}

TEST(ImageTransforms, MistakesAreNamed) {
  EXPECT_ERROR(ShapeError, "resize: the size must be positive", resize(0));
  EXPECT_ERROR(ShapeError, "center_crop: an image is [channels", center_crop(2)(Tensor::zeros({4, 4})));
  EXPECT_ERROR(TypeError, "to_float: an image holds u8 or floats", to_float()(Tensor::zeros({1, 1, 1}, i32)));
  EXPECT_ERROR(ShapeError, "2 means", normalize({0, 0}, {1})(counting(2, 2)));
  EXPECT_ERROR(NumericError, "positive", normalize({0}, {0}));
  EXPECT_ERROR(Error, "probability is nan", random_horizontal_flip(nan));
  EXPECT_ERROR(Error, "scale", random_resized_crop(2, {.scale = {1, 0.5}}));
  EXPECT_ERROR(ShapeError, "negative", random_crop(2, {.padding = -1}));
}

}  // namespace
}  // namespace tenon::testing
