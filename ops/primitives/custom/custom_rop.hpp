// The primitive that gives values a derivative other than that of their formula.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// Operands: the values y, then the `inputs` values x that they were computed from, then what was captured. It is y.
// The rule takes the operands, then a tangent for each x. It gives the tangents that x causes, and then a formula for
// each y, whose derivative is the tangent that the captured values cause.
struct CustomRop {
  Body rule;
  int inputs;
  // With any number of values it cannot be a view, so the first pass drops it.
  bool is_list = false;

  std::string_view name() const { return is_list ? "custom_rops" : "custom_rop"; }
  Traits traits() const { return {.view = !is_list}; }
  Fields fields() { return {{"rule", &rule}, {"inputs", &inputs}}; }
  Types infer(const Vars& x) const { return types_of(values_among(x)); }
  static void reference(const Tensors& x, const Tensors& y);
  static View view(const View& x, const Shape&) { return x; }
  Vars jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Vars batch(const Batching& given) const;
  void check(const Form& form) const;

  // The parts of the operands, or of any list that lines up with them.
  Vars values_among(const Vars& operands) const { return part_of(operands, 0, value_count()); }
  Vars inputs_among(const Vars& operands) const {
    return part_of(operands, value_count(), static_cast<std::size_t>(inputs));
  }
  Vars formulas() const { return part_of(rule.results, value_count()); }
  std::size_t value_count() const { return rule.results.size() / 2; }
};

}  // namespace tenon
