// Finds the part of an axis that a block may leave out, because a mask hides it from all of the block's rows.
#pragma once

#include "optim/fusion/blocks/choice.hpp"

namespace tenon::blocks {

struct SkippingWindow {
  int axis;
  Var first, last;  // The positions along it that matter, in i64, with an axis for each that is cut.
};

std::optional<SkippingWindow> find_window(const Work& work, Regions& regions);

}  // namespace tenon::blocks
