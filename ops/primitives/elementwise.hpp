// Primitives that treat each element alone. Their operands all have the result's shape.
#pragma once

#include "ops/build.hpp"
#include "ops/scalar/scalar_math.hpp"

namespace tenon {

// A row of scalar_functions.inc.
struct Apply {
  Fn fn;

  std::string_view name() const { return info_of(fn).name; }
  Traits traits() const;
  Type infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(*this, all_with_lanes(given)); }
  void check(const Form& form) const { form.operands(info_of(fn).arity); }
  std::optional<Hazard> hazard(HazardSearch& search, VarSpan x) const;
  Sign sign_of_result(HazardSearch& search, VarSpan x) const;
  KinkRole kink_role(const Node&) const;
  bool unroll(Unrolling& given) const;
};

// Operands: condition, then, otherwise.
struct Where {
  static std::string_view name() { return "where"; }
  static Traits traits() { return {.elementwise = true, .cheap = true}; }
  static Type infer(const Vars& x);
  static void reference(const Tensors& x, const Tensor& y);
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  static Vars transpose(const Transposing& given);
  Var batch(const Batching& given) const { return emit(*this, all_with_lanes(given)); }
  static void check(const Form& form) { form.operands(3); }
  static bool unroll(Unrolling& given);
};

struct Cast {
  DType dtype;

  static std::string_view name() { return "cast"; }
  static Traits traits() { return {.elementwise = true, .cheap = true}; }
  Fields fields() { return {{"dtype", &dtype}}; }
  Type infer(const Vars& x) const { return {dtype, x[0].shape()}; }
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  Var transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  bool unroll(Unrolling& given) const;
};

inline bool is_function(const Op& op, Fn fn) {
  const auto* function = op.as<Apply>();
  return function != nullptr && function->fn == fn;
}

// Promotes and broadcasts the operands.
Var apply_function(Fn fn, const Vars& operands);

}  // namespace tenon
