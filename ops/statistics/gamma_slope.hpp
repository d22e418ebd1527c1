// How a gamma draw moves with its shape.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// d log(x) / d shape, with the distribution function held fixed. It takes log(x). Both are f64, and alike in shape.
Var gamma_slope(const Var& shape, const Var& log_x);

}  // namespace tenon
