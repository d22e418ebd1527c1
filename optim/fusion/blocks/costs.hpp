// Whether a region is worth running in blocks, and how threads can share it.
#pragma once

#include "optim/fusion/blocks/window.hpp"

namespace tenon::blocks {

// Why not, or nothing if it is.
std::optional<std::string_view> objection_to(const Work& work, Regions& regions);

int slices_for(const Work& work);

}  // namespace tenon::blocks
