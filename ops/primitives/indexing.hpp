// Primitives that take positions from tensors. Only CheckIndex can fail; the others take theirs to be in range,
// and their kernels clamp any that a hand-written graph lets through.
#pragma once

#include "ops/build.hpp"
#include "ops/kinds.hpp"

namespace tenon {

// The i64 operand as positions in [0, extent), or an IndexError.
struct CheckIndex {
  Dim extent;
  bool wraps;          // Negative positions count from the end.
  std::string source;  // What the error calls the operand.

  static std::string_view name() { return "check_index"; }
  static Traits traits() { return {.can_fail = true}; }
  Fields fields() { return {{"extent", &extent}, {"wraps", &wraps}}; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp&) { return {}; }
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  void check(const Form& form) const;
  bool unroll(Unrolling& given) const;

  [[noreturn]] void refuse(std::int64_t position, Sizes sizes = {}) const;
};
// A TypeError unless `positions` are integers.
Var checked_positions(const Var& positions, const Dim& extent, bool wraps);

// Operands: x, then positions of one shape for each of its leading axes. y[i..., j...] = x[p0[i...], ..., j...].
struct Gather {
  static std::string_view name() { return "gather"; }
  static Traits traits() { return {.picks = true, .keeps_infinities = true}; }
  static Type infer(const Vars& x);
  static void reference(const Tensors& x, const Tensor& y);
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  static Vars transpose(const Transposing& given);
  Var batch(const Batching& given) const;
  static void check(const Form& form);
  static Var mask_of_result(const Masking& given);
  static KinkRole kink_role(const Node&) { return KinkRole::moves; }
  static std::optional<double> elements_read(const Node& node, std::size_t operand);
  static bool unroll(Unrolling& given);
};
// y[i..., j, k...] = x[i..., positions[i..., j, k...], k...]
Var gathered_along(const Var& x, const Var& positions, int axis);
// Positions on the leading axes of `shape`, as positions on the one axis that those would reshape to.
Var flat_positions(const Shape& shape, const Vars& positions);

// Operands: base, values, then positions as for Gather. The values are written in row-major order.
struct Scatter {
  bool adds;

  static std::string_view name() { return "scatter"; }
  Fields fields() { return {{"adds", &adds}}; }
  static Type infer(const Vars& x);
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const;
  static void check(const Form& form);
  Var mask_of_result(const Masking& given) const;
  static void guard(Guarding& given);
  double flops(const Node& node) const { return adds ? element_count(node.operands[1].shape()) : 0; }
  bool unroll(Unrolling& given) const;
};

// Operands: as for Scatter. Each place keeps the greatest, or the least, of its base and all the values that go to it.
// It is apart from Scatter since it is not linear.
struct ScatterExtremes {
  Combine combine;  // max or min

  std::string_view name() const { return combine == Combine::max ? "scatter_max" : "scatter_min"; }
  static Type infer(const Vars& x) { return Scatter::infer(x); }
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp& given);
  Var batch(const Batching& given) const;
  static void check(const Form& form) { Scatter::check(form); }
  static double flops(const Node& node) { return element_count(node.operands[1].shape()); }
  bool unroll(Unrolling& given) const;
};

// How a written value meets the old one: by a sum, a maximum or a minimum. Without any, it replaces it.
using Meeting = std::optional<Combine>;
// Of a Scatter or a ScatterExtremes.
Meeting meeting_of(const Op& scatter);

}  // namespace tenon
