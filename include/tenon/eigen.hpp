// Tensors as Eigen matrices, and the other way round, without copying. It needs Eigen 3.4, so tenon.hpp leaves it out.
#pragma once

#include <tenon/error.hpp>
#include <tenon/tensor.hpp>

#include <Eigen/Core>

namespace tenon {

/// A map of a tensor's elements, at any strides, that keeps them alive.
template <Number T>
class EigenView : public Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, Eigen::Unaligned,
                                    Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>> {
 public:
  using Map = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, Eigen::Unaligned,
                         Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

  /// The tensor must be on the CPU, of exactly T, and of rank 2 or less. A vector is a column.
  explicit EigenView(const Tensor& tensor)
      : Map(first_element(tensor), along(tensor.shape(), 0), along(tensor.shape(), 1),
            {along(tensor.strides(), 0), along(tensor.strides(), 1)}),
        owner_(tensor) {}
  EigenView(const EigenView&) = default;

  /// Like any map's, these write the elements.
  using Map::operator=;
  EigenView& operator=(const EigenView& other) {
    if (this != &other) Map::operator=(other);
    return *this;
  }

 private:
  static Eigen::Index along(const Extents& list, std::size_t axis) { return axis < list.size() ? list[axis] : 1; }

  static T* first_element(Tensor tensor) {
    const auto rank = static_cast<int>(tensor.shape().size());
    if (rank > 2)
      throw ShapeError("as_eigen: a matrix has rank 2 at most, but the tensor has rank " + std::to_string(rank));
    for (int axis = 0; axis < rank; ++axis) tensor = tensor.slice(axis, 0, 1);
    return tensor.data<T>().data();
  }

  Tensor owner_;
};

/// The tensor's own elements, as a matrix.
template <Number T>
EigenView<T> as_eigen(const Tensor& tensor) {
  return EigenView<T>(tensor);
}

/// A tensor over the memory of a matrix, an array, a map or a block, which must outlive it. A vector has rank 1.
template <class Dense>
  requires((std::remove_cvref_t<Dense>::Flags & Eigen::DirectAccessBit) != 0)
Tensor from_eigen(Dense&& dense) {
  using Plain = typename std::remove_cvref_t<Dense>::PlainObject;
  static_assert(!std::same_as<std::remove_const_t<Dense>, Plain>, "a temporary matrix would not outlive the tensor");
  if constexpr (std::remove_cvref_t<Dense>::IsVectorAtCompileTime) {
    return Tensor::borrow(dense.data(), {dense.size()}, {dense.innerStride()});
  } else {
    return Tensor::borrow(dense.data(), {dense.rows(), dense.cols()}, {dense.rowStride(), dense.colStride()});
  }
}

}  // namespace tenon
