#include "backends/cpu/conv/convolution.hpp"

#include <array>
#include <cmath>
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

template <class T>
Arrays<T> computed(ConvShape shape, Arrays<T>& given, int threads) {
  shape.dtype = std::same_as<T, float> ? f32 : f64;
  Arrays<T> results = filled<T>(shape, [] { return NAN; });
  auto& [image, filter, response] = given;
  launch(convolution_kernel(shape, ConvResult::image), {filter.data(), response.data(), results[0].data()}, threads);
  launch(convolution_kernel(shape, ConvResult::filter), {image.data(), response.data(), results[1].data()}, threads);
  launch(convolution_kernel(shape, ConvResult::response), {image.data(), filter.data(), results[2].data()}, threads);
  return results;
}

// Small integers make every order of summation exact.
template <class T>
void check_convolution(const ConvShape& shape, int threads) {
  SCOPED_TRACE(::testing::Message() << shape.batch << ' ' << shape.groups << ' ' << shape.inputs << ' ' << shape.outputs
                                    << describe(shape.height) << describe(shape.width) << " bytes " << sizeof(T));
  std::minstd_rand random(static_cast<unsigned>(shape.width.image + 1));
  Arrays<T> given = filled<T>(shape, [&] { return static_cast<int>(random() % 9) - 4; });
  const Arrays<T> expected = reference(shape, given), results = computed(shape, given, threads);
  EXPECT_TRUE(results[0] == expected[0]) << "image";
  EXPECT_TRUE(results[1] == expected[1]) << "filter";
  EXPECT_TRUE(results[2] == expected[2]) << "response";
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

// Between them these have several patches, slices and blocks of channels, in both methods.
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
          {f32, 1, 1, 1, 3, axis(1, 1), axis(1100, 901)}};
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
    const Arrays<float> alone = computed(shape, given, 1);
    for (const int threads : {2, 3}) EXPECT_TRUE(computed(shape, given, threads) == alone) << describe(shape.width);
  }
}

TEST_P(Convolution, NanReachesOnlyWhatItMeets) {
  for (const std::int64_t channels : {1, 19}) {
    const ConvShape shape{f32, 2, 1, channels, channels, axis(6, 3), axis(21, 3)};
    Arrays<float> given = filled<float>(shape, [] { return 1; });
    given[0].back() = given[1].front() = NAN;
    Arrays<float> expected = reference(shape, given), results = computed(shape, given, 2);
    for (Arrays<float>* arrays : {&expected, &results}) {
      for (auto& array : *arrays) std::ranges::replace_if(array, [](float x) { return std::isnan(x); }, -1.0F);
    }
    EXPECT_TRUE(results == expected);
  }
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
  const std::array axes{axis(1, 1),        axis(24, 2, 2),       axis(37, 3, 2, 1), axis(19, 3, 1, 1),
                        axis(20, 2, 3, 1), axis(23, 3, 1, 2, 2), axis(2, 5, 1, 2),  axis(2, 3)};
  for (const WindowAxis& y : axes) {
    for (const WindowAxis& x : axes) check_argmax<float>(3, y, x), check_argmax<double>(2, y, x);
  }
  check_argmax<float>(101, axes[1], axes[2]);
  check_argmax<float>(0, axes[1], axes[2]);
}

}  // namespace
}  // namespace tenon::cpu
