// How likely it is that a factor of a derivative is not finite. That decides whether it is worth guarding.
#pragma once

#include "graph/node.hpp"

namespace tenon {

enum class Hazard : std::uint8_t {
  none,      // A finite number, as the 2 of 2 * x is.
  remote,    // Finite unless something far upstream is not, as a layer's output is.
  argument,  // Close to an argument, which may hold infinities.
  singular,  // Close to a pole or an overflow, as the slopes of sqrt, log and exp are.
};

// These look only a few nodes upstream, so each takes constant time.
Hazard hazard_of_factor(const Var& factor);
Hazard hazard_of_divisor(const Var& divisor);

}  // namespace tenon
