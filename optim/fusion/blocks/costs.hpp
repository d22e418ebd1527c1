// Whether a region is worth running in blocks, and how threads can share it.
#pragma once

#include "optim/fusion/blocks/choice.hpp"

namespace tenon::blocks {

// Why the work is better left as it is, or nothing.
std::optional<std::string_view> objection_to(const Work& work, Regions& regions, ValueMap<bool>& is_computed_outside);

int slices_for(const Work& work);

}  // namespace tenon::blocks
