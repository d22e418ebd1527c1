// What the public functions of linear algebra share.
#pragma once

#include "ops/build.hpp"

namespace tenon::linalg {

// As floats. A ShapeError unless the last two axes are a square.
Var checked_square(const Var& a);
// (a + a^T) / 2, checked in the same way.
Var symmetric_part(const Var& a);

}  // namespace tenon::linalg
