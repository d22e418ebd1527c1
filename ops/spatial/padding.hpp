// Growing and cropping axes, by widths that may have names in them.
#pragma once

#include <tenon/nn.hpp>

#include "ops/build.hpp"

namespace tenon {

// What is added at the two ends of an axis. A negative width crops.
struct Margin {
  Dim before = 0, after = 0;
  bool operator==(const Margin&) const = default;
};
// One for each of a value's last axes.
using Margins = std::vector<Margin>;

// `fill` is a scalar, or empty for zero.
Var padded(const Var& x, const Margins& margins, const Var& fill = {});
// With copies of what is left after cropping. A margin may be wider than its axis.
Var padded(const Var& x, const Margins& margins, nn::PadMode mode);

// The position in [0, extent) whose element a mode other than `zeros` puts at each of these positions.
Var folded_positions(const Var& positions, const Dim& extent, nn::PadMode mode);

// y[i..., p..., j...] = x[i..., positions[p...], j...], for positions that are in range. Unlike `take`, it reads x in
// the order of its memory, whichever the axis.
Var taken_along(const Var& x, int axis, const Var& positions);
// With axes of extent 1 after its own, so that its last lines up with this axis of x.
Var aligned_with(const Var& values, const Var& x, int axis);

}  // namespace tenon
