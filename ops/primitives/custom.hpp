// Primitives whose rules come from the user.
#pragma once

#include <tenon/primitive.hpp>

#include "ops/build.hpp"

namespace tenon {

// Operands: a value y, then the `inputs` values x that it was computed from, then what was captured. It is y.
// The rule takes the operands, then a tangent for each x. It gives the tangent that x causes, and then y once more, for
// the tangent that the captured values cause.
struct CustomRop {
  Body rule;
  int inputs;

  static std::string_view name() { return "custom_rop"; }
  static Traits traits() { return {.view = true}; }
  Fields fields() { return {{"rule", &rule}, {"inputs", &inputs}}; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  static void reference(const Tensors& x, const Tensor& y);
  static View view(const View& x, const Shape&) { return x; }
  Var jvp(const Jvp& given) const;
  Var batch(const Batching& given) const;
  void check(const Form& form) const;
};

struct UserOp {
  std::string label;
  std::shared_ptr<const PrimitiveRules> rules;

  std::string_view name() const { return label; }
  static Traits traits() { return {.opaque = true, .is_users = true, .can_fail = true}; }
  const void* identity() const { return rules.get(); }
  Type infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const;
  // The user's `infer` refuses what does not fit.
  static void check(const Form&) {}
};

}  // namespace tenon
