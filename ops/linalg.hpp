// What the public functions of linear algebra share.
#pragma once

#include "ops/build.hpp"

namespace tenon::linalg {

// As floats. A ShapeError unless the last two axes are a square.
Var checked_square(const Var& a);

}  // namespace tenon::linalg
