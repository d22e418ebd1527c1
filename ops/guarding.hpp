// What an op needs to keep the zeros of a derivative zero. autodiff/guards.hpp explains guards.
//
// A NaN in a sum of products cannot be taken out afterwards. So an op that adds up products sets its other factor to
// zero wherever that meets nothing but zeros; or, if whole sums are dropped together, leaves a guard on its result.
#pragma once

#include "core/function_ref.hpp"
#include "ops/hazards.hpp"

namespace tenon {

enum class Direction : std::uint8_t { forward, reverse };

// Where a linear value may be other than zero. See masks.hpp.
struct Support {
  // False for what the cost never reads. The data there may be anything, so every factor is guarded by it.
  Var read;
  // False too behind a closed gate, such as relu's, and where no tangent arrives. Networks are full of these, so only
  // factors with a real hazard are guarded by it.
  Var active;

  bool is_everywhere() const { return !is_set(read) && !is_set(active); }
};

// Which of those masks a product is guarded by.
enum class Guard : std::uint8_t { none, read, active };
Guard guard_for(Hazard hazard, Hazard least_for_active, const Support& support);
Var mask_for(Guard guard, const Support& support);

// Makes both masks of a result, each from the same mask of the operands.
Support mapped_support(const std::vector<Support>& operands, Direction direction,
                       FunctionRef<Var(const Vars& masks)> make);

// What a guard rule is given, and changes. At least one operand is linear.
struct Guarding {
  const Node& node;
  const Direction direction;
  const std::vector<bool> linear;
  const std::vector<Support> supports;  // Of each operand.

  Vars x;                       // The operands. A rule may put a guard on a factor.
  Support result = {};          // It starts as what `mask_of_result` gives.
  Guard pending = Guard::none;  // What is to be put on the result.

  // The linear operand, if there is only one.
  std::optional<std::size_t> sole_linear() const;
  // Sets both masks of the result from those of one operand.
  void derive_result(std::size_t operand, FunctionRef<Var(const Var& mask)> make);
};

}  // namespace tenon
