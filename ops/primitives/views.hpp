// Primitives that only arrange elements.
#pragma once

#include "ops/build.hpp"

namespace tenon {

// Adds leading axes, and stretches extents of 1.
struct Broadcast {
  Shape shape;

  static std::string_view name() { return "broadcast"; }
  static Traits traits() { return {.view = true}; }
  Fields fields() { return {{"shape", &shape}}; }
  Type infer(const Vars& x) const;
  static void reference(const Tensors& x, const Tensor& y);
  View view(const View& x, const Shape& x_shape) const;
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  Var transpose(const Transposing& given) const;
  Var batch(const Batching& given) const;
  static Var mask_of_result(const Masking& given);
  AxisList operand_axes(const Node& node, int axis) const;
};

struct Reshape {
  Shape shape;

  static std::string_view name() { return "reshape"; }
  static Traits traits() { return {.view = true, .picks = true}; }
  Fields fields() { return {{"shape", &shape}}; }
  Type infer(const Vars& x) const;
  static void reference(const Tensors& x, const Tensor& y);
  Shape conditions(const Node& node) const;
  std::optional<View> view(const View& x, const Shape& x_shape) const;
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  static Var transpose(const Transposing& given) { return reshaped(given.cotangents[0], given.x[0].shape()); }
  Var batch(const Batching& given) const { return reshaped(given.x[0], joined(Shape{given.lanes}, shape)); }
  static Var mask_of_result(const Masking& given);
  std::optional<AxisList> operand_axes(const Node& node, int axis) const;
};

struct Transpose {
  AxisList order;  // The operand's axis for each of the result's.

  static std::string_view name() { return "transpose"; }
  static Traits traits() { return {.view = true, .picks = true}; }
  Fields fields() { return {{"order", &order}}; }
  Type infer(const Vars& x) const { return {x[0].dtype(), picked(x[0].shape(), order)}; }
  void reference(const Tensors& x, const Tensor& y) const;
  View view(const View& x, const Shape&) const { return {x.offset, picked(x.strides, order)}; }
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  Var transpose(const Transposing& given) const { return permuted(given.cotangents[0], inverse(order)); }
  Var batch(const Batching& given) const { return permuted(given.x[0], joined(AxisList{0}, behind_lanes(order))); }
  void check(const Form& form) const;
  Var mask_of_result(const Masking& given) const;
  AxisList operand_axes(const Node&, int axis) const { return {at(order, axis)}; }

  static AxisList inverse(const AxisList& order);
};

// What a value is a broadcast, a reshape or a transpose of.
Var under_views(Var value);

// On each axis, `length` positions from `start`, `step` apart.
struct Region {
  Shape starts, lengths;
  Extents steps;

  static Region whole(const Shape& shape) { return {Shape(shape.size(), 0), shape, Extents(shape.size(), 1)}; }
  bool covers(const Shape& shape) const;
  // A list of that one axis, if the region takes all of it in order.
  std::optional<AxisList> axis_if_whole(const Shape& shape, int axis) const;
  Region behind(const Dim& lanes) const;
  Shape conditions_to_fit(const Shape& shape) const;
  View within(const View& outer) const;
};

struct Window {
  Region region;

  static std::string_view name() { return "slice"; }
  static Traits traits() { return {.view = true, .picks = true}; }
  Fields fields() { return {{"starts", &region.starts}, {"shape", &region.lengths}, {"steps", &region.steps}}; }
  Type infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensor& y) const;
  Shape conditions(const Node& node) const { return region.conditions_to_fit(node.operands[0].shape()); }
  View view(const View& x, const Shape&) const { return region.within(x); }
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  Var transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(Window{region.behind(given.lanes)}, given.x); }
  void check(const Form& form) const;
  Var mask_of_result(const Masking& given) const;
  std::optional<AxisList> operand_axes(const Node& node, int axis) const {
    return region.axis_if_whole(node.operands[0].shape(), axis);
  }
};

// The operand in a region of zeros.
struct Embed {
  Region region;
  Shape shape;

  static std::string_view name() { return "embed"; }
  Fields fields() {
    return {{"starts", &region.starts}, {"lengths", &region.lengths}, {"steps", &region.steps}, {"shape", &shape}};
  }
  Type infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  Shape conditions(const Node&) const { return region.conditions_to_fit(shape); }
  Var transpose(const Transposing& given) const { return emit(Window{region}, given.cotangents); }
  Var batch(const Batching& given) const {
    return emit(Embed{region.behind(given.lanes), joined(Shape{given.lanes}, shape)}, given.x);
  }
  void check(const Form& form) const;
  Var mask_of_result(const Masking& given) const;
  bool unroll(Unrolling& given) const;
  std::optional<AxisList> operand_axes(const Node&, int axis) const { return region.axis_if_whole(shape, axis); }
};

struct Concatenate {
  int axis;

  static std::string_view name() { return "concatenate"; }
  static Traits traits() { return {.keeps_infinities = true}; }
  Fields fields() { return {{"axis", &axis}}; }
  Type infer(const Vars& x) const;
  void reference(const Tensors& x, const Tensor& y) const;
  static Var jvp(const Jvp& given) { return linear_jvp(given); }
  Vars transpose(const Transposing& given) const;
  Var batch(const Batching& given) const { return emit(Concatenate{axis + 1}, all_with_lanes(given)); }
  void check(const Form& form) const;
  Var mask_of_result(const Masking& given) const;
  static KinkRole kink_role(const Node&) { return KinkRole::moves; }
  bool unroll(Unrolling& given) const;
  std::optional<AxisList> operand_axes(const Node& node, int along) const;
};

struct StopGradient {
  static std::string_view name() { return "stop_gradient"; }
  static Traits traits() { return {.view = true}; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  static void reference(const Tensors& x, const Tensor& y);
  static View view(const View& x, const Shape&) { return x; }
  static Var jvp(const Jvp&) { return {}; }
  Var transpose(const Transposing& given) const { return emit(*this, given.cotangents); }
  Var batch(const Batching& given) const { return emit(*this, given.x); }
  static Var mask_of_result(const Masking& given) { return given.masks[0]; }
};

// 0, 1, 2, ... in i64.
struct Iota {
  static constexpr bool differentiated = false;
  Dim count;

  static std::string_view name() { return "iota"; }
  Fields fields() { return {{"count", &count}}; }
  Type infer(const Vars&) const { return {i64, {count}}; }
  static void reference(const Tensors&, const Tensor& y);
  static void check(const Form& form) { form.operands(0); }
  static bool unroll(Unrolling& given);
};

// The operand in a dense buffer of its own, for a kernel or a result that cannot take a view.
struct Copy {
  static constexpr bool differentiated = false;

  static std::string_view name() { return "copy"; }
  static Type infer(const Vars& x) { return type_of(x[0]); }
  static void reference(const Tensors& x, const Tensor& y) { StopGradient::reference(x, y); }
  static bool unroll(Unrolling& given);
  static AxisList operand_axes(const Node&, int axis) { return {axis}; }
};

}  // namespace tenon
