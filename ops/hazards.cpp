#include "ops/hazards.hpp"

#include <cmath>

#include "core/non_finite.hpp"
#include "ops/composites/composite.hpp"

namespace tenon {
namespace {

constexpr std::int64_t most_elements_read = 1 << 14;

}  // namespace

Hazard HazardSearch::of(const Var& value) {
  const Op& op = op_of(value);
  const VarSpan x = operands_of(value);
  if (!is_float(value.dtype())) return Hazard::none;
  if (x.empty()) return of_leaf(value);
  if (op.traits().has_poles) return Hazard::singular;
  if (opens(op)) return of(opened(value));
  if (--budget_ < 0) return Hazard::remote;
  if (const std::optional<Hazard> own = op.hazard(*this, x)) return *own;
  if (!op.traits().elementwise && !op.traits().view && !op.traits().keeps_infinities) return Hazard::remote;
  Hazard worst = Hazard::none;
  for (const Var& operand : x) worst = std::max(worst, of(operand));
  return worst;
}

Hazard HazardSearch::of_leaf(const Var& leaf) const {
  if (made_by<Full>(leaf) != nullptr) {
    const double number = uniform_value(leaf).value_or(0);
    return std::isfinite(number) || (is_in_logits_ && number < 0) ? Hazard::none : Hazard::singular;
  }
  if (const auto* known = made_by<Constant>(leaf); known != nullptr && known->value.size() <= most_elements_read) {
    const auto [nan, infinite] = non_finite_in(known->value);
    return nan || infinite ? Hazard::singular : Hazard::none;
  }
  return made_by<Shared>(leaf) != nullptr ? Hazard::remote : Hazard::argument;
}

Hazard HazardSearch::of_logits(const Var& logits) {
  const bool was_in_logits = std::exchange(is_in_logits_, true);
  const Hazard hazard = of(logits);
  is_in_logits_ = was_in_logits;
  return hazard;
}

Sign HazardSearch::sign_of(const Var& value) {
  const Op& op = op_of(value);
  if (op.is<Full>()) {
    const double number = uniform_value(value).value_or(1);  // A count.
    return number > 0 ? Sign::positive : number == 0 ? Sign::nonnegative : Sign::unknown;
  }
  if (opens(op)) return sign_of(opened(value));
  if (--budget_ < 0) return Sign::unknown;
  if (op.traits().view) return sign_of(operands_of(value)[0]);
  return op.sign_of_result(*this, operands_of(value)).value_or(Sign::unknown);
}

bool HazardSearch::is_nonzero(const Var& value) {
  if (made_by<Full>(value) != nullptr) return uniform_value(value) != 0;
  return sign_of(value) == Sign::positive;
}

Hazard hazard_of_factor(const Var& factor) { return HazardSearch().of(factor); }

Hazard hazard_of_divisor(const Var& divisor) {
  return HazardSearch().is_nonzero(divisor) ? HazardSearch().of(divisor) : Hazard::singular;
}

}  // namespace tenon
