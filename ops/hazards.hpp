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

// Enough to see that a variance plus an epsilon is positive.
enum class Sign : std::uint8_t { unknown, nonnegative, positive };

// One look upstream from a value. Ops answer for their results by asking it about their operands.
class HazardSearch {
 public:
  Hazard of(const Var& value);
  // The same where -inf is only a mask, as it is under a softmax.
  Hazard of_logits(const Var& logits);
  Sign sign_of(const Var& value);
  bool is_nonzero(const Var& value);

 private:
  static constexpr int most_nodes_searched = 64;

  Hazard of_leaf(const Var& leaf) const;
  bool opens(const Op& op) { return op.definition() != nullptr && budget_ > 0 && --composites_left_ >= 0; }

  // Composites are counted apart, so that the search sees as far as it would without them.
  int budget_ = most_nodes_searched, composites_left_ = most_nodes_searched;
  bool is_in_logits_ = false;
};

// These look only a few nodes upstream, so each takes constant time.
Hazard hazard_of_factor(const Var& factor);
Hazard hazard_of_divisor(const Var& divisor);

}  // namespace tenon
