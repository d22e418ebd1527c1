// Deviations from a mean, for data of any size and at any offset.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// The parts of (x - mean) / sqrt(variance + epsilon), in which nothing overflows and a constant gives exactly 0.
// The axes stay, with extent 1.
struct Standardised {
  Standardised(const Var& x, const AxisList& axes, double epsilon);

  Var centred, inverse_deviation;  // Their product is the result. Each alone is in units that suit the data.
  Var mean, variance;              // In the units of x.
};

// x / sqrt(mean(square(x)) + epsilon), in which nothing overflows either.
Var over_root_mean_square(const Var& x, const AxisList& axes, double epsilon);

}  // namespace tenon
