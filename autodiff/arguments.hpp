// How the public derivatives check their arguments and make their directions. Defined in derivatives.cpp.
#pragma once

#include <tenon/autodiff.hpp>

#include "graph/op.hpp"

namespace tenon {

void check_wrt(const Vars& outputs, const Vars& wrt, Disconnected disconnected);
// The type of a value's derivative. Integers have one too: it is zero.
Type derivative_type(const Var& value);
// A plain number takes the value's dtype. Errors call the direction `what`.
Var checked_direction(const Var& direction, const Var& value, std::string_view what);
// One tangent for each element of a value of this type; with `batch_axes`, each is shared by those leading axes.
Var basis_of(const Type& type, std::size_t batch_axes = 0);

}  // namespace tenon
