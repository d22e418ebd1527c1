// Reads one op as a product of a matrix of parameters with rows of data. See layers.hpp.
#pragma once

#include "learning/curvature/blocks/layers.hpp"
#include "ops/build.hpp"

namespace tenon::curvature {

struct Reading {
  Use use;
  Arrangement matrix_of;  // From the operand to [groups, out, in].
};

// The axes along which the result of a broadcast may change.
AxisList varying_axes(const Var& broadcast);

// Nothing if the op is not a layer with that operand as its weight.
std::optional<Reading> read_as_layer(const NodePtr& node, std::size_t operand);

}  // namespace tenon::curvature
