#include <tenon/eigen.hpp>

#include "support/check.hpp"

namespace tenon::testing {
namespace {

TEST(Eigen, SeesATensorsOwnElementsAtAnyStrides) {
  const Tensor tensor = Tensor::from<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  EXPECT_EQ(as_eigen<float>(tensor.transpose())(2, 1), 6);
  EXPECT_EQ(as_eigen<float>(tensor.slice(1, 2, -9, -1))(1, 2), 4);
  as_eigen<float>(tensor.slice(1, 0, 3, 2)) = ::Eigen::Matrix2f::Identity();
  EXPECT_EQ(tensor.to_vector<float>(), (std::vector<float>{1, 2, 0, 0, 5, 1}));
  const auto column = as_eigen<double>(Tensor::full({4}, 2, f64));
  EXPECT_EQ(column.col(0).sum(), 8);
  EXPECT_EQ(as_eigen<float>(Tensor::zeros({0, 3})).cols(), 3);
  EXPECT_ERROR(TypeError, "f32", as_eigen<double>(tensor));
  EXPECT_ERROR(ShapeError, "rank 3", as_eigen<float>(Tensor::zeros({1, 1, 1})));
}

TEST(Eigen, LendsItsMatricesAndBlocks) {
  ::Eigen::MatrixXd matrix{{1, 2, 3}, {4, 5, 6}};
  const Tensor whole = from_eigen(matrix), block = from_eigen(matrix.rightCols(2)), row = from_eigen(matrix.row(1));
  matrix(1, 2) = 9;
  EXPECT_EQ(eval(constant(whole) * 1).to_vector<int>(), (std::vector{1, 2, 3, 4, 5, 9}));
  EXPECT_EQ(block.to_vector<int>(), (std::vector{2, 3, 5, 9}));
  expect_close(row, Tensor::from<double>({4, 5, 9}, {3}), 0);
}

}  // namespace
}  // namespace tenon::testing
