#include "ops/guarding.hpp"

#include <algorithm>

namespace tenon {

Guard guard_for(Hazard hazard, Hazard least_for_active, const Support& support) {
  if (hazard >= least_for_active && is_set(support.active)) return Guard::active;
  return hazard != Hazard::none && is_set(support.read) ? Guard::read : Guard::none;
}

Var mask_for(Guard guard, const Support& support) {
  return guard == Guard::none ? Var() : guard == Guard::read ? support.read : support.active;
}

// Forward mode needs no `read`: there a dropped tangent is dropped, NaN and all.
Support mapped_support(const std::vector<Support>& operands, Direction direction, FunctionRef<Var(const Vars&)> make) {
  Vars read, active;
  for (const Support& support : operands) {
    read.push_back(support.read);
    active.push_back(support.active);
  }
  const Var made = make(active);
  if (direction == Direction::forward) return {{}, made};
  return {same_values(read, active) ? made : make(read), made};
}

std::optional<std::size_t> Guarding::sole_linear() const {
  if (std::count(linear.begin(), linear.end(), true) != 1) return std::nullopt;
  return static_cast<std::size_t>(std::find(linear.begin(), linear.end(), true) - linear.begin());
}

void Guarding::derive_result(std::size_t operand, FunctionRef<Var(const Var&)> make) {
  result = mapped_support({supports[operand]}, direction, [&](const Vars& masks) { return make(masks[0]); });
}

}  // namespace tenon
