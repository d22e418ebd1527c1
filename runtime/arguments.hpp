// Checks a call's arguments against a function's inputs. Errors name the input.
#pragma once

#include <span>

#include "graph/node.hpp"

namespace tenon {

void require_argument_count(const Vars& inputs, std::size_t count);

// The numbers that the arguments give to the inputs' named extents.
Bindings match_arguments(const Vars& inputs, std::span<const Tensor> arguments);

// A plain number as the argument of a scalar input.
Tensor number_for(const Var& input, const Scalar& number);

}  // namespace tenon
