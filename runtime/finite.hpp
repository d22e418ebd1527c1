#pragma once

#include "runtime/plan/backend.hpp"

namespace tenon {

// Runs an unfused body node by node. A NumericError names the first op to make a NaN or an infinity that matters.
void check_finite(const Body& body, const Tensors& arguments, const Backend& backend);

}  // namespace tenon
