#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using linalg::cross;
using linalg::diag;

TEST(Diag, PutsAVectorOnADiagonal) {
  expect_values(diag(doubles({nan, inf})), {nan, 0, 0, inf});
  expect_values(diag(integers({1, 2}), 1), {0, 1, 0, 0, 0, 2, 0, 0, 0});
  expect_values(diag(floats({3}), -2), {0, 0, 0, 0, 0, 0, 3, 0, 0});
  expect_type(diag(typed(boolean, {}), 1), "boolean[1, 1]");
  expect_type(diag(input("v", u8, {"n"})), "u8[n, n]");
}

TEST(Diag, ReadsADiagonalOfAMatrix) {
  for (const Shape& shape : {Shape{2, 3}, Shape{"rows", "columns"}}) {
    const Var a = fed(Tensor::from<float>({1, 2, 3, 4, 5, 6}, {2, 3}), shape);
    for (const auto& [offset, expected] :
         {std::pair{0, Numbers{1, 5}}, {1, {2, 6}}, {2, {3}}, {-1, {4}}, {5, {}}, {-2, {}}})
      expect_values(diag(a, offset), expected);
  }
  EXPECT_ERROR(ShapeError, "a vector or a matrix", diag(noisy({2, 2, 2}, 1)));
}

TEST(Cross, IsRightHandedAndBroadcastsAlongAnyAxis) {
  const Var a = integers({1, 2, 3, 1, 0, 0}, Extents{2, 3}), b = integers({4, 5, 6});
  expect_values(cross(a, b), {-3, 6, -3, 0, -6, 5});
  expect_values(cross(transpose(a), b, 0), {-3, 0, 6, -6, -3, 5});
  expect_type(cross(input("a", f32, {"n", 1, 3}), input("b", f64, {"m", 3})), "f64[n, m, 3]");
  EXPECT_ERROR(ShapeError, "must have an extent of 3", cross(b, doubles({1, 2})));
}

TEST(DiagAndCross, HaveEveryDerivativeInLanes) {
  const auto of_lane = [](const Vars& x) { return Vars{diag(cross(x[0], x[1]), 1), diag(outer(x[0], x[1]), -1)}; };
  check_derivatives([&](const Vars& x) { return vmap(of_lane, x); },
                    {noise({2, 3}, 1, 1, f64), noise({2, 3}, 2, 1, f64)});
}

}  // namespace
}  // namespace tenon::testing
