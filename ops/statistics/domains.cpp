#include "ops/statistics/domains.hpp"

#include "ops/primitives/markers.hpp"

namespace tenon::distributions {

Var choose(const Var& condition, const Operand& then, const Operand& otherwise) {
  return where(local_gate(condition), then, otherwise);
}

Vars as_reals(const Vars& operands) {
  Shape shape;
  for (const Var& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  return promoted(operands, true);
}

Var valid_if(const Var& condition, const Var& parameter) {
  return parameter * where(condition, ones_like(parameter), not_a_number);
}

Var is_no_count(const Var& count, DType original) {
  if (!is_float(original)) return count < 0;
  return (count < 0) | (count == infinity) | (floor(count) < count);
}

Var log_density(const Var& formula, const Var& outside, const Vars& parameters) {
  Var result = choose(outside, -infinity, formula), invalid;
  for (const Var& parameter : parameters) invalid = is_set(invalid) ? invalid | isnan(parameter) : isnan(parameter);
  return result - where(invalid, not_a_number, full(0.0, {result.dtype(), {}}));
}

}  // namespace tenon::distributions
