// The primitive behind l2_norm and stddev.
#pragma once

#include "ops/build.hpp"
#include "ops/hazards.hpp"

namespace tenon {

// The root of the sum of squares along some axes, which stay with extent 1. It is whole until it is lowered, so that
// its derivatives need no squares, which could overflow, and can see its kink at zero.
struct Norm {
  AxisList axes;  // Ascending.
  bool averages;  // The squares are averaged, not summed.

  std::string_view name() const { return averages ? "root_mean_square" : "l2_norm"; }
  static Traits traits() { return {.keeps_infinities = true}; }
  Fields fields() { return {{"axes", &axes}}; }
  Type infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Var batch(const Batching& given) const { return emit(Norm{behind_lanes(axes), averages}, given.x); }
  void check(const Form& form) const;
  static Sign sign_of_result(HazardSearch&, VarSpan) { return Sign::nonnegative; }
  static KinkRole kink_role(const Node&) { return KinkRole::kink; }

  // The sum or the mean of terms of the operand's shape.
  Var total_of(const Var& terms) const;
  // The same value from other primitives. The extents must be bound.
  Var lowered(const Var& x) const;
};

}  // namespace tenon
