#include "backends/cpu/conv/convolution.hpp"

#include <array>
#include <cmath>
#include <optional>
#include <random>

#include "cpu/harness.hpp"

namespace tenon::cpu {
namespace {

using testing::launch;

TENON_TEST_ON_EVERY_TARGET(Convolution);
TENON_TEST_ON_EVERY_TARGET(WindowArgmax);

WindowAxis axis(std::int64_t image, std::int64_t taps, std::int64_t stride = 1, std::int64_t padding = 0,
                std::int64_t dilation = 1) {
  const std::int64_t room = image + 2 * padding - (taps - 1) * dilation;
  return {image, taps, room <= 0 ? 0 : ceil_div(room, stride), stride, padding, dilation};
}

std::string describe(const WindowAxis& a) {
  return (::testing::Message() << " axis(" << a.image << ", " << a.taps << ", " << a.stride << ", " << a.padding << ", "
                               << a.dilation << ')')
      .GetString();
}

// Calls visit(image position, tap, response position) wherever a window meets a plane, in row-major order.
void for_each_meeting(const WindowAxis& y, const WindowAxis& x, const auto& visit) {
  for (std::int64_t position = 0; position < y.response * x.response; ++position) {
    for (std::int64_t tap = 0; tap < y.taps * x.taps; ++tap) {
      const std::int64_t row = position / x.response * y.stride + tap / x.taps * y.dilation - y.padding;
      const std::int64_t column = position % x.response * x.stride + tap % x.taps * x.dilation - x.padding;
      if (row >= 0 && row < y.image && column >= 0 && column < x.image) visit(row * x.image + column, tap, position);
    }
  }
}

// The image, the filter and the response.
template <class T>
using Arrays = std::array<std::vector<T>, 3>;

template <class T>
Arrays<T> filled(const ConvShape& s, const auto& draw) {
  const auto array = [&](std::int64_t size) {
    std::vector<T> values(static_cast<std::size_t>(size));
    for (T& value : values) value = static_cast<T>(draw());
    return values;
  };
  return {array(s.batch * s.groups * s.inputs * s.height.image * s.width.image),
          array(s.groups * s.outputs * s.inputs * s.height.taps * s.width.taps),
          array(s.batch * s.groups * s.outputs * s.height.response * s.width.response)};
}

// Each array as the other two give it.
template <class T>
Arrays<T> reference(const ConvShape& s, const Arrays<T>& given) {
  Arrays<T> sums = filled<T>(s, [] { return 0; });
  for_each_meeting(s.height, s.width, [&](std::int64_t place, std::int64_t tap, std::int64_t position) {
    for (std::int64_t group = 0; group < s.batch * s.groups; ++group) {
      for (std::int64_t output = 0; output < s.outputs; ++output) {
        for (std::int64_t input = 0; input < s.inputs; ++input) {
          const std::int64_t pair = (group % s.groups * s.outputs + output) * s.inputs + input;
          const auto i = std::size_t((group * s.inputs + input) * s.height.image * s.width.image + place);
          const auto f = std::size_t(pair * s.height.taps * s.width.taps + tap);
          const auto r = std::size_t((group * s.outputs + output) * s.height.response * s.width.response + position);
          sums[0][i] += given[1][f] * given[2][r];
          sums[1][f] += given[0][i] * given[2][r];
          sums[2][r] += given[0][i] * given[1][f];
        }
      }
    }
  });
  return sums;
}

// None stands for the kernel's own choice.
using Method = std::optional<ConvMethod>;

std::vector<Method> methods_for(const ConvShape& s) {
  std::vector<Method> methods{std::nullopt};
  if (s.batch * s.inputs * s.outputs * s.height.image * s.height.response * s.width.response == 0) return methods;
  for (const ConvMethod method : {ConvMethod::matmul, ConvMethod::across_positions, ConvMethod::across_channels,
                                  ConvMethod::winograd, ConvMethod::depthwise}) {
    if (std::isfinite(cycles_by(method, s, ConvResult::response))) methods.emplace_back(method);
  }
  return methods;
}

// Adds each element's own number, so that one that is missed, met twice or met too early shows.
template <class T>
GemmEpilogue numbering(std::int64_t channels, std::int64_t plane) {
  return {[=](const Launch& launch, const GemmBlock& block, std::byte* scratch) {
            std::fill_n(scratch, 64, std::byte{0xFF});
            for (std::int64_t i = 0; i < block.rows * block.columns; ++i) {
              const std::int64_t channel = block.first_row + i / block.columns;
              const std::int64_t index =
                  (block.batch * channels + channel) * plane + block.first_column + i % block.columns;
              launch.operand<T>(2)[index] += static_cast<T>(index + *launch.operand<int>(3));
            }
          },
          64};
}

template <class T>
Arrays<T> computed(ConvShape s, Arrays<T>& given, int threads, Method method, bool numbered = false) {
  s.dtype = std::same_as<T, float> ? f32 : f64;
  Arrays<T> results = filled<T>(s, [] { return NAN; });
  const auto compute = [&](ConvResult result, std::vector<T>& first, std::vector<T>& second, GemmEpilogue epilogue) {
    if (!numbered) epilogue = {};
    int first_number = 1;
    launch(method && std::isfinite(cycles_by(*method, s, result)) ? convolution_kernel_by(*method, s, result, epilogue)
                                                                  : convolution_kernel(s, result, epilogue),
           {first.data(), second.data(), results.at(std::size_t(result)).data(), &first_number}, threads);
  };
  auto& [image, filter, response] = given;
  compute(ConvResult::image, filter, response, numbering<T>(s.groups * s.inputs, s.height.image * s.width.image));
  compute(ConvResult::filter, image, response, {});
  compute(ConvResult::response, image, filter,
          numbering<T>(s.groups * s.outputs, s.height.response * s.width.response));
  return results;
}

// NaN counts as equal to NaN.
template <class T>
void expect_equal(const Arrays<T>& results, const Arrays<T>& expected, Method method) {
  const auto same = [](T a, T b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  for (const std::size_t i : {0U, 1U, 2U})
    EXPECT_TRUE(std::ranges::equal(results.at(i), expected.at(i), same))
        << "array " << i << " by method " << (method ? int(*method) : -1);
}

// Small integers make every order of summation exact.
template <class T>
void check_convolution(const ConvShape& shape, int threads) {
  SCOPED_TRACE(::testing::Message() << shape.batch << ' ' << shape.groups << ' ' << shape.inputs << ' ' << shape.outputs
                                    << describe(shape.height) << describe(shape.width) << " bytes " << sizeof(T));
  std::minstd_rand random(static_cast<unsigned>(shape.width.image + 1));
  Arrays<T> given = filled<T>(shape, [&] { return static_cast<int>(random() % 9) - 4; });
  Arrays<T> expected = reference(shape, given);
  expect_equal(computed(shape, given, threads, {}), expected, {});
  for (const std::size_t array : {0U, 2U}) {
    for (std::size_t i = 0; i < expected.at(array).size(); ++i) expected.at(array)[i] += static_cast<T>(i + 1);
  }
  for (const Method method : methods_for(shape))
    expect_equal(computed(shape, given, threads, method, true), expected, method);
}

TEST_P(Convolution, SmallShapes) {
  std::minstd_rand random(1);
  const auto pick = [&](std::initializer_list<std::int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  const auto any_axis = [&](std::int64_t image) {
    const std::array drawn{pick({1, 2, 3, 5}), pick({1, 1, 2, 3}), pick({0, 0, 1, 4}), pick({1, 1, 2})};
    return axis(image, drawn[0], drawn[1], drawn[2], drawn[3]);
  };
  for (int trial = 0; trial < 400 && !HasFailure(); ++trial) {
    const ConvShape shape{f32,
                          pick({1, 2}),
                          pick({1, 1, 3}),
                          pick({1, 1, 2, 5, 17}),
                          pick({1, 1, 2, 7, 19}),
                          any_axis(pick({1, 4, 7})),
                          any_axis(pick({1, 6, 13, 35}))};
    (trial % 2 == 0 ? check_convolution<float> : check_convolution<double>)(shape, 1);
  }
}

TEST_P(Convolution, WindowsOfOneAndOfThreeByThree) {
  std::minstd_rand random(4);
  const auto up_to = [&](unsigned most) { return std::int64_t(1 + random() % most); };
  for (int trial = 0; trial < 80 && !HasFailure(); ++trial) {
    const std::int64_t taps = trial % 4 == 0 ? 1 : 3;
    const auto any_axis = [&] {
      const std::int64_t image = up_to(12);
      return axis(image, taps, 1, taps == 1 ? 0 : up_to(4) - 1);
    };
    const ConvShape shape{f32, up_to(4), up_to(2), up_to(20), up_to(20), any_axis(), any_axis()};
    (trial % 3 == 0 ? check_convolution<double> : check_convolution<float>)(shape, 2);
  }
}

TEST_P(Convolution, DepthwiseShapes) {
  std::minstd_rand random(8);
  const auto up_to = [&](unsigned most) { return std::int64_t(1 + random() % most); };
  for (int trial = 0; trial < 100 && !HasFailure(); ++trial) {
    const auto any_axis = [&] {
      const std::array drawn{up_to(20), up_to(5), up_to(3), up_to(4) - 1, up_to(2)};
      return axis(drawn[0], drawn[1], trial % 2 == 0 ? 1 : drawn[2], drawn[3], drawn[4]);
    };
    const ConvShape shape{f32, up_to(3), up_to(40), 1, 1, any_axis(), any_axis()};
    (trial % 3 == 0 ? check_convolution<double> : check_convolution<float>)(shape, 2);
  }
}

TEST_P(Convolution, StepsFarLongerThanTheImageTakeNoMemory) {
  constexpr std::int64_t far = std::int64_t{1} << 30;
  for (const WindowAxis& a : {axis(5, 2, far), axis(5, 3, 1, far, far), axis(5, 3, 2, far, far), axis(5, 2, far, far)})
    check_convolution<float>({f32, 2, 1, 3, 2, a, a}, 1);
}

// Between them these have several patches, slices and blocks of channels, in every method.
std::vector<ConvShape> large_shapes() {
  return {{f32, 5, 1, 1, 16, axis(28, 5), axis(28, 5)},
          {f32, 18, 1, 4, 18, axis(12, 3), axis(10, 3)},
          {f32, 1, 1, 67, 211, axis(3, 3, 1, 1), axis(4, 3, 1, 1)},
          {f32, 2, 2, 9, 10, axis(1, 1), axis(1003, 4, 2, 3, 2)},
          {f32, 3, 4, 1, 1, axis(51, 3, 1, 1), axis(47, 3, 1, 1)},
          {f32, 70, 1, 1, 1, axis(25, 2, 2), axis(25, 2, 2)},
          {f32, 1, 1, 9, 2, axis(2, 2), axis(2500, 3)},
          {f32, 1, 1, 9, 5, axis(2, 2), axis(2500, 3)},
          {f32, 1, 1, 1, 450, axis(2, 1), axis(66, 3)},
          {f32, 1, 1, 1, 3, axis(1, 1), axis(1100, 901)},
          {f32, 1, 1, 7, 5, axis(5, 3, 1, 1), axis(1203, 3, 1, 1)},
          {f32, 7, 1, 70, 9, axis(7, 3, 1, 1), axis(7, 3, 1, 1)},
          {f32, 1, 1, 5, 140, axis(23, 3, 2, 1), axis(30, 4, 2, 1)},
          {f32, 1, 2, 2, 3, axis(7, 2, 3), axis(2300, 3, 2, 1)},
          {f32, 2, 1, 2, 2, axis(1, 1), axis(3000, 2, 1, 0, 700)},
          {f32, 9, 31, 1, 1, axis(7, 5, 1, 2), axis(7, 5, 1, 2)},
          {f32, 2, 5, 1, 1, axis(61, 3, 2, 1), axis(58, 3, 2, 1)},
          {f32, 1, 19, 1, 1, axis(3, 3, 2, 1), axis(2700, 3, 2, 1)},
          {f32, 3, 2, 140, 11, axis(9, 1), axis(15, 1)},
          {f32, 5, 2, 70, 7, axis(8, 1), axis(6, 1)},
          {f32, 1, 1, 3, 5, axis(64, 1), axis(80, 1)}};
}

TEST_P(Convolution, LargeShapes) {
  for (const ConvShape& shape : large_shapes()) check_convolution<float>(shape, 2), check_convolution<double>(shape, 3);
}

TEST_P(Convolution, EmptySumsAreZero) {
  check_convolution<float>({f32, 0, 2, 3, 4, axis(5, 2), axis(5, 2)}, 2);
  check_convolution<float>({f32, 2, 2, 0, 4, axis(5, 2), axis(5, 2)}, 2);
  check_convolution<float>({f32, 2, 2, 3, 0, axis(5, 2), axis(5, 2)}, 2);
  check_convolution<float>({f32, 2, 2, 3, 4, axis(0, 2, 1, 1), axis(5, 2)}, 2);
}

TEST_P(Convolution, BitsDoNotDependOnTheThreadCount) {
  std::minstd_rand random(2);
  for (const ConvShape& shape : large_shapes()) {
    Arrays<float> given = filled<float>(shape, [&] { return double(random()) / 1e9 - 1; });
    for (const Method method : methods_for(shape)) {
      const Arrays<float> alone = computed(shape, given, 1, method);
      for (const int threads : {2, 3})
        EXPECT_TRUE(computed(shape, given, threads, method) == alone) << describe(shape.width);
    }
  }
}

TEST_P(Convolution, NanReachesOnlyWhatItMeets) {
  for (const std::int64_t channels : {1, 19}) {
    const ConvShape shape{f32, 2, 1, channels, channels, axis(6, 3), axis(21, 3)};
    Arrays<float> given = filled<float>(shape, [] { return 1; });
    given[0].back() = given[1].front() = NAN;
    for (const Method method : methods_for(shape))
      expect_equal(computed(shape, given, 2, method), reference(shape, given), method);
  }
}

TEST_P(Convolution, InfinitiesStayInfinite) {
  const ConvShape shape{f32, 2, 1, 70, 19, axis(7, 3), axis(21, 3)};
  for (const std::size_t array : {0U, 1U, 2U}) {
    Arrays<float> given = filled<float>(shape, [] { return 1; });
    given.at(array).back() = given.at(array)[44] = INFINITY;
    const Arrays<float> expected = reference(shape, given);
    for (const Method method : methods_for(shape)) expect_equal(computed(shape, given, 2, method), expected, method);
  }
}

TEST_P(Convolution, AHugePixelSpoilsOnlyItsOwnWindows) {
  const ConvShape shape{f32, 1, 1, 9, 9, axis(8, 3), axis(8, 3)};
  std::minstd_rand random(5);
  for (std::size_t pixel = 0; pixel < 64; ++pixel) {
    Arrays<float> given = filled<float>(shape, [&] { return 1 + random() % 4; });
    given[0][pixel] = 1e30F;
    const std::vector<float> expected = reference(shape, given)[2],
                             response = computed(shape, given, 1, ConvMethod::winograd)[2];
    for (std::size_t i = 0; i < expected.size(); ++i)
      ASSERT_NEAR(response[i], expected[i], expected[i] * 2e-6F) << pixel;
  }
}

TEST_P(Convolution, AMaskedTapLetsNothingThrough) {
  const ConvShape shape{f32, 1, 1, 70, 9, axis(4, 3), axis(4, 3)};
  std::minstd_rand random(6);
  Arrays<float> given = filled<float>(shape, [&] { return 1 + random() % 4; });
  for (std::size_t last_tap = 8; last_tap < given[1].size(); last_tap += 9) given[1][last_tap] = 0;
  given[0][15] = given[0].back() = 1e30F;  // Only the last tap meets these.
  EXPECT_EQ(computed(shape, given, 1, ConvMethod::winograd)[2], reference(shape, given)[2]);
  // Now the window that ends there shares a tile with the next.
  given[0][10] = 1e30F;
  EXPECT_EQ(computed(shape, given, 1, ConvMethod::winograd)[2][0], reference(shape, given)[2][0]);
}

TEST_P(Convolution, WinogradRoundsAboutAsMuchAsDirectSums) {
  const ConvShape shape{f32, 4, 1, 32, 32, axis(12, 3, 1, 1), axis(12, 3, 1, 1)};
  std::minstd_rand random(7);
  Arrays<double> exact = filled<double>(shape, [&] { return float(double(random()) / 1e9 - 1); });
  Arrays<float> given;
  for (const std::size_t i : {0U, 1U, 2U}) given.at(i).assign(exact.at(i).begin(), exact.at(i).end());
  exact = reference(shape, exact);
  const auto error = [&](ConvMethod method, std::size_t array) {
    const std::vector<float> result = computed(shape, given, 1, method).at(array);
    double sum = 0;
    for (std::size_t i = 0; i < result.size(); ++i) sum += std::pow(result[i] - exact.at(array)[i], 2);
    return std::sqrt(sum);
  };
  for (const std::size_t i : {0U, 1U, 2U})
    EXPECT_LT(error(ConvMethod::winograd, i), 2 * error(ConvMethod::across_channels, i));
}

TEST_P(Convolution, CommonLayersGetTheMethodMeantForThem) {
  const auto beats = [](ConvMethod a, ConvMethod b, const ConvShape& shape) {
    return cycles_by(a, shape, ConvResult::response) < cycles_by(b, shape, ConvResult::response);
  };
  const WindowAxis same = axis(28, 3, 1, 1);
  EXPECT_TRUE(beats(ConvMethod::winograd, ConvMethod::across_channels, {f32, 8, 1, 128, 128, same, same}));
  EXPECT_TRUE(beats(ConvMethod::across_positions, ConvMethod::winograd, {f32, 8, 64, 1, 1, same, same}));
}

template <class T>
void check_argmax(std::int64_t planes, const WindowAxis& y, const WindowAxis& x) {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  constexpr std::array<T, 8> values{-infinity, -infinity, -infinity, -1, 0, 2, infinity, NAN};
  std::minstd_rand random(3);
  const std::int64_t area = y.image * x.image, windows = y.response * x.response;
  std::vector<T> image(static_cast<std::size_t>(planes * area));
  for (T& value : image) value = values.at(random() % values.size());

  Extents expected(static_cast<std::size_t>(planes * windows), -1), positions = expected;
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    const T* const at = image.data() + plane * area;
    for_each_meeting(y, x, [&](std::int64_t place, std::int64_t, std::int64_t window) {
      std::int64_t& best = expected[static_cast<std::size_t>(plane * windows + window)];
      if (best < 0 || at[place] > at[best] || (std::isnan(at[place]) && !std::isnan(at[best]))) best = place;
    });
  }
  launch(window_argmax_kernel(sizeof(T) == 4 ? f32 : f64, planes, y, x), {image.data(), positions.data()});
  EXPECT_EQ(positions, expected) << describe(y) << describe(x);
}

TEST_P(WindowArgmax, TakesTheFirstMaximumOrNanAndNeverPadding) {
  const std::array axes{axis(1, 1),           axis(24, 2, 2),   axis(37, 3, 2, 1), axis(19, 3, 1, 1), axis(20, 2, 3, 1),
                        axis(23, 3, 1, 2, 2), axis(2, 5, 1, 2), axis(2, 3),        axis(150, 5, 4, 2)};
  for (const WindowAxis& y : axes) {
    for (const WindowAxis& x : axes) check_argmax<float>(3, y, x), check_argmax<double>(2, y, x);
  }
  check_argmax<float>(101, axes[1], axes[2]);
  check_argmax<float>(0, axes[1], axes[2]);
}

}  // namespace
}  // namespace tenon::cpu
