// Finds the part of an axis that a block may leave out, because a mask hides it from all of the block's rows.
#pragma once

#include "optim/fusion/blocks/regions.hpp"

namespace tenon::blocks {

// A region as it will run: without the members that nothing needs, or that are better computed outside.
struct Work {
  const Axes& axes;
  std::size_t index;  // Of the region.
  Nodes members;
  Vars results;
};

struct SkippingWindow {
  int axis;
  Var first, last;  // The positions along it that matter, in i64, with an axis for each that is cut.
};

std::optional<SkippingWindow> find_window(const Work& work, Regions& regions);

}  // namespace tenon::blocks
