// Tensors as Eigen matrices, and the other way round.
#include <tenon/eigen.hpp>

#include "expect.hpp"

namespace released {
namespace {

void tensors_as_matrices() {
  const Tensor tensor = tensor_of({1, 2, 3, 4, 5, 6}, {2, 3}), other = Tensor::zeros({2, 3}, f64);
  EigenView<double> view = as_eigen<double>(tensor);
  const EigenView<double>::Map& map = view;
  expect(map.rows() == 2 && map.cols() == 3 && map(1, 0) == 4);
  expect(as_eigen<double>(tensor.transpose())(2, 0) == 3 && as_eigen<double>(tensor_of({1, 2})).cols() == 1);

  // A copy is a view of the same elements, but assigning writes elements.
  EigenView<double> copy = view, target(other);
  copy(0, 0) = 7;
  target = view;
  view = Eigen::Matrix<double, 2, 3>::Ones();
  expect_values(other, {7, 2, 3, 4, 5, 6});
  expect_values(tensor, {1, 1, 1, 1, 1, 1});
  expect_throws<ShapeError>([] { return as_eigen<double>(Tensor::zeros({1, 1, 1}, f64)); });
}

void matrices_as_tensors() {
  Eigen::Matrix2d matrix;
  const Tensor tensor = from_eigen(matrix);
  matrix(0, 0) = 1, matrix(0, 1) = 2, matrix(1, 0) = 3, matrix(1, 1) = 4;
  expect_same(tensor, tensor_of({1, 2, 3, 4}, {2, 2}));
  expect_same(from_eigen(matrix.row(1)), tensor_of({3, 4}));
}

int run_program(int argc, char** argv) { return run_checks(argc, argv, {tensors_as_matrices, matrices_as_tensors}); }

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
