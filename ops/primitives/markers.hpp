// Primitives that compute nothing. They tell later derivatives something, and the optimiser drops them.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// Marks the condition of a `where` as part of ordinary arithmetic, as in relu, clip and dropout. No NaN is meant to
// hide behind it, so derivatives guard only against infinite slopes there, which costs most models nothing.
struct Gate {
  static std::string_view name() { return "gate"; }
  static Traits traits() { return {.view = true}; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  static void reference(const Tensors& x, const Tensor& y);
  static View view(const View& x, const Shape&) { return x; }
  static Var jvp(const Jvp&) { return {}; }
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  static void check(const Form& form);
};
inline Var gate(const Var& condition) { return emit(Gate{}, {condition}); }
// Two gates in a row make a local one. It guards only the elementwise ops that lead up to it, or follow it, and so
// costs the rest of a model nothing. It is for formulas that see to their own singularities.
inline Var local_gate(const Var& condition) { return gate(gate(condition)); }
// Dropout: x where it is kept, scaled so that its expected value is unchanged.
Var dropped_out(const Var& x, const Var& kept, double probability);

// A pair of these encloses a term of a derivative that is zero, though its own derivative need not be. The one that
// closes the term gives zeros, so nothing inside runs. Transposing reverses the term, and so swaps the two.
struct Vanishing {
  bool closes;

  std::string_view name() const { return closes ? "vanishing" : "before_vanishing"; }
  Traits traits() const { return {.view = !closes}; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  void reference(const Tensors& x, const Tensor& y) const;
  std::optional<View> view(const View& x, const Shape&) const { return closes ? std::nullopt : std::optional(x); }
  static Var jvp(const Jvp& given) { return given.dx[0]; }
  Var transpose(const Transposing& given) const { return emit(Vanishing{!closes}, given.cotangents); }
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  static Var mask_of_result(const Masking& given) { return given.masks[0]; }
};

}  // namespace tenon
