// Primitives that work along axes. An axis that they reduce stays, with extent 1.
#pragma once

#include "ops/build.hpp"
#include "ops/kinds.hpp"

namespace tenon {

struct Reduce {
  Combine combine;  // Not logaddexp: that is a Softmax.
  AxisList axes;    // Ascending.

  std::string_view name() const;
  static Traits traits() { return {.keeps_infinities = true}; }
  Fields fields() { return {{"axes", &axes}}; }
  Type infer(const Vars& x) const;
  Shape conditions(const Node& node) const;
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Var transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(Reduce{combine, behind_lanes(axes)}, given.x); }
  void check(const Form& form) const;
  Var mask_of_result(const Masking& given) const;
  std::optional<Sign> sign_of_result(HazardSearch& search, VarSpan x) const;
  KinkRole kink_role(const Node& node) const;
  static double flops(const Node& node) { return element_count(node.operands[0].shape()); }
  AxisList reduced_axes() const { return axes; }
  bool unroll(Unrolling& given) const;
};
// Adds no node if there is no axis.
Var reduced(Combine combine, const Var& x, AxisList axes);
// A reduction's result without its reduced axes, unless they are to be kept.
Var without_axes(const Var& kept, const AxisList& axes, KeepDims keep);

struct ArgReduce {
  Combine combine;  // max or min
  int axis;

  std::string_view name() const { return combine == Combine::max ? "argmax" : "argmin"; }
  Fields fields() { return {{"axis", &axis}}; }
  Type infer(const Vars& x) const;
  Shape conditions(const Node& node) const { return {node.operands[0].dim(axis) - 1}; }
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp&) { return {}; }
  Var batch(const Batching& given) const { return emit(ArgReduce{combine, axis + 1}, given.x); }
  void check(const Form& form) const;
  static double flops(const Node& node) { return element_count(node.operands[0].shape()); }
  AxisList reduced_axes() const { return {axis}; }
  bool unroll(Unrolling& given) const;
};

struct Softmax {
  SoftmaxForm form;
  int axis;

  std::string_view name() const;
  static Traits traits() { return {.reads_result = true}; }
  Fields fields() { return {{"axis", &axis}}; }
  Type infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Var batch(const Batching& given) const { return emit(Softmax{form, axis + 1}, given.x); }
  void check(const Form& form) const;
  static Hazard hazard(HazardSearch& search, VarSpan x);
  // The peak, the difference, the exp, the sum and the scaling.
  static double flops(const Node& node) { return 5 * element_count(node.operands[0].shape()); }
  AxisList reduced_axes() const { return {axis}; }
  bool unroll(Unrolling& given) const;
};

struct Cumulative {
  Combine combine;
  int axis;
  bool reverse = false, exclusive = false;  // Only sum and prod are exclusive.

  std::string_view name() const;
  static Traits traits() { return {.keeps_infinities = true}; }
  Fields fields() { return {{"axis", &axis}, {"reverse", &reverse}, {"exclusive", &exclusive}}; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Var transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(Cumulative{combine, axis + 1, reverse, exclusive}, given.x); }
  void check(const Form& form) const;
  Var mask_of_result(const Masking& given) const;
  static double flops(const Node& node) { return element_count(node.operands[0].shape()); }
  bool unroll(Unrolling& given) const;
  std::optional<AxisList> operand_axes(const Node&, int along) const {
    return along != axis ? std::optional(AxisList{along}) : std::nullopt;
  }
};
// True where a running sum has met an element of the mask.
Var any_so_far(const Var& mask, const Cumulative& running_sum);

// y[i] = a[i] y[i - 1] + b[i], from y[0] = b[0]. It lets cumprod be differentiated without dividing.
struct Recurrence {
  int axis;
  bool reverse;

  static std::string_view name() { return "recurrence"; }
  Fields fields() { return {{"axis", &axis}, {"reverse", &reverse}}; }
  static Type infer(const Vars& x) { return type_of(x[1]); }
  void reference(const Tensors& x, const Tensor& y) const;
  Var jvp(const Jvp& given) const;
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(Recurrence{axis + 1, reverse}, all_with_lanes(given)); }
  void check(const Form& form) const;
  void guard(Guarding& given) const;
  static double flops(const Node& node) { return 2 * element_count(node.types[0].shape); }
  bool unroll(Unrolling& given) const;
  std::optional<AxisList> operand_axes(const Node&, int along) const {
    return along != axis ? std::optional(AxisList{along, along}) : std::nullopt;
  }
};

// The first `count` positions in stable sorted order. NaN is the greatest value.
struct ArgSort {
  int axis;
  bool descending;
  Dim count;

  static std::string_view name() { return "argsort"; }
  static Traits traits() { return {.ranks = true}; }
  Fields fields() { return {{"axis", &axis}, {"descending", &descending}, {"count", &count}}; }
  Type infer(const Vars& x) const;
  Shape conditions(const Node& node) const { return {node.operands[0].dim(axis) - count}; }
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp&) { return {}; }
  Var batch(const Batching& given) const { return emit(ArgSort{axis + 1, descending, count}, given.x); }
  void check(const Form& form) const;
  bool unroll(Unrolling& given) const;
};

// What leaves any value unchanged when combined with it.
Scalar identity_of(Combine combine);

}  // namespace tenon
