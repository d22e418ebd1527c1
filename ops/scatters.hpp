// Scatters that keep the sum, the greatest value, the least, or the product.
#pragma once

#include "ops/build.hpp"
#include "ops/kinds.hpp"

namespace tenon {

// Each place of `base` combined with all the values that go to it. The operands are as for the primitive `Scatter`,
// and `combine` is any but logaddexp. Tied extremes share the derivative, as in `amax`, and NaN passes on.
Var scatter_combined(Combine combine, const Var& base, const Var& values, const Vars& positions);

}  // namespace tenon
