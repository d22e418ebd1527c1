#include "learning/curvature/flat.hpp"

#include <algorithm>

namespace tenon::curvature {

void require_vector(const Tensors& tensors, const Types& types, std::string_view what) {
  if (tensors.size() != types.size())
    fail<ShapeError>("{} must have {} tensors, but has {}", what, types.size(), tensors.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Type found{tensors[i].dtype(), tensors[i].shape()};
    if (found == types[i]) continue;
    const std::string fault = fmt::format("tensor {} of {} must be {}, but is {}", i, what, str(types[i]), str(found));
    found.dtype != types[i].dtype ? fail<TypeError>("{}", fault) : fail<ShapeError>("{}", fault);
  }
}

void require_at_least(std::string_view what, double value, double least) {
  if (!(value >= least)) fail<Error>("{} must be at least {}, but is {}", what, least, value);
}

Vector flattened(const Tensors& tensors) {
  Eigen::Index size = 0;
  for (const Tensor& tensor : tensors) size += tensor.size();
  Vector vector(size);
  double* next = vector.data();
  for (const Tensor& tensor : tensors)
    next = std::ranges::copy(tensor.to(Device::cpu()).astype(f64).data<double>(), next).out;
  return vector;
}

Tensors unflattened(const Vector& vector, const Types& types) {
  Tensors tensors;
  const double* next = vector.data();
  for (const Type& type : types) {
    const Extents shape = extents_of(type.shape);
    tensors.push_back(product_of(type.shape) == 0 ? Tensor::zeros(shape, type.dtype)
                                                  : Tensor::borrow(next, shape).astype(type.dtype));
    next += tensors.back().size();
  }
  return tensors;
}

Eigen::Index size_of(const Types& types) {
  Eigen::Index size = 0;
  for (const Type& type : types) size += extent_of(product_of(type.shape));
  return size;
}

double epsilon_of(const Types& types) {
  return tenon::epsilon_of(std::ranges::count(types, f32, &Type::dtype) > 0 ? f32 : f64);
}

Vector times(const Operator& a, const Vector& vector) {
  Vector product = flattened(a(unflattened(vector, a.types())));
  if (!product.allFinite()) fail<NumericError>("the operator's product holds a NaN or an infinity");
  return product;
}

}  // namespace tenon::curvature
