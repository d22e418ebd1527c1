// What the tests of images share.
#pragma once

#include "support/check.hpp"
#include "support/folder.hpp"

namespace tenon::testing {

inline std::filesystem::path image_fixture(std::string_view name) {
  return std::filesystem::path(TENON_SOURCE_DIR) / "tests/vision/fixtures" / name;
}

// fixtures.py says how each was made.
inline NamedTensors by_pillow() { return load_named(image_fixture("by_pillow.npz")); }

// Each value is within `levels` of the other.
inline void expect_image(const Tensor& actual, const Tensor& expected, double levels = 0,
                         Location where = Location::current()) {
  const ::testing::ScopedTrace trace(where.file, where.line, "from here");
  ASSERT_EQ(actual.dtype(), expected.dtype());
  ASSERT_EQ(actual.shape(), expected.shape());
  const Numbers got = actual.to_vector<double>(), wanted = expected.to_vector<double>();
  for (std::size_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got[i], wanted[i], levels) << "at " << i;
}

inline Tensor bytes_image(const std::vector<std::uint8_t>& values, const Extents& shape) {
  return Tensor::from(values, shape);
}

}  // namespace tenon::testing
