// Update rules.
#pragma once

#include <tenon/function.hpp>

namespace tenon::train {

struct AdamOptions {
  ByName _ = {};
  Operand lr = 1e-3;  ///< A number, or a scalar Var for a rate that changes.
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
};
/// One step of Adam on shared variables. Its moments and step count are new shared variables.
Updates adam(const Vars& parameters, const Vars& gradients, AdamOptions = {}, Location = Location::current());

}  // namespace tenon::train
