// What the tests of corner cases share. Values go in as run-time arguments, since constant folding hides a bad rewrite.
#pragma once

#include <gtest/gtest.h>
#include <tenon/tenon.hpp>

#include <cmath>
#include <fstream>

namespace tenon::faults {

using Values = std::vector<double>;

inline Tensor vec(const Values& values, DType dtype = f64) {
  return Tensor::from(values, {std::ssize(values)}).astype(dtype);
}

// The elements of f(point), compiled.
inline Values at(const Tensor& point, const std::function<Var(const Var&)>& f, const CompileOptions& options = {}) {
  const Var x = input("x", point.dtype(), point.shape());
  return compile({x}, {f(x)}, options)(point)[0].to_vector<double>();
}

// The tolerance is relative to each wanted value, so a wanted 0 must be all but exact.
inline void near(const Values& got, const Values& want, double tolerance = 1e-5,
                 Location caller = Location::current()) {
  const ::testing::ScopedTrace trace(caller.file, caller.line, "near");
  ASSERT_EQ(got.size(), want.size());
  for (std::size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], want[i], tolerance * std::abs(want[i]) + 1e-30) << i;
}

// For a derivative that Tenon may decline to give: NaN or a NumericError is honest, and a wrong number is not.
inline void right_or_declined(const std::function<Values()>& compute, double want,
                              Location caller = Location::current()) {
  const ::testing::ScopedTrace trace(caller.file, caller.line, "right_or_declined");
  double got = NAN;
  try {
    got = compute().at(0);
  } catch (const NumericError&) {
    return;
  }
  if (!std::isnan(got)) {
    EXPECT_NEAR(got, want, 1e-6);
  }
}

// A path with nothing at it, or with a file of these contents. Tests run side by side, so each needs its own name.
inline std::filesystem::path scratch(const std::string& name, const std::string& contents = {}) {
  std::filesystem::path path = std::filesystem::path(::testing::TempDir()) / ("tenon-" + name);
  std::filesystem::remove_all(path);
  if (!contents.empty()) std::ofstream(path) << contents;
  return path;
}

}  // namespace tenon::faults
