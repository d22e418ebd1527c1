// The check behind a while_loop that must finish, or whose history has been shortened.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// Operands: a loop's condition, and the i64 count of steps taken. The result is the condition, or a LimitError if that
// asks for a step beyond the bound. Every copy of a loop that a derivative makes needs its condition, so none can lose
// the check.
struct CheckSteps {
  Dim max_steps;
  bool for_memory = false;  // The bound is not the user's, but as many steps as there is room for.

  static std::string_view name() { return "check_steps"; }
  static Traits traits() { return {.can_fail = true}; }
  Fields fields() { return {{"max_steps", &max_steps}, {"for_memory", &for_memory}}; }
  static Type infer(const Vars& x);
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp&) { return {}; }
  Var batch(const Batching& given) const { return emit(*this, all_with_lanes(given)); }
  void check(const Form& form) const;
  bool unroll(Unrolling& given) const;

  [[noreturn]] void refuse(Sizes sizes = {}) const;
};

}  // namespace tenon
