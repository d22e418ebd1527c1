// Solvers work on one flat vector in f64, whatever the parameters' shapes and dtypes.
#pragma once

#include <tenon/curvature.hpp>

#include <Eigen/Core>

#include "core/function_ref.hpp"
#include "graph/node.hpp"

namespace tenon::curvature {

using Vector = Eigen::VectorXd;

// A ShapeError or TypeError about `what`, unless the tensors have these types.
void require_vector(const Tensors& tensors, const Types& types, std::string_view what);
void require_at_least(std::string_view what, double value, double least);

Vector flattened(const Tensors& tensors);
Tensors unflattened(const Vector& vector, const Types& types);
Eigen::Index size_of(const Types& types);
// The rounding of the coarsest dtype.
double epsilon_of(const Types& types);

// A NumericError if the product is not finite.
Vector times(const Operator& a, const Vector& vector);

}  // namespace tenon::curvature
