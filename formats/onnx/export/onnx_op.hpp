// ONNX's ops as nodes of a Tenon graph. A rule can then mix them with Tenon's own, which are lowered in their turn:
//
//     where(is_masked, 0, onnx_op("Softmax", {x}, type_of(x), {{"axis", axis}}))
#pragma once

#include "formats/onnx/model.hpp"
#include "ops/build.hpp"

namespace tenon::onnx::exporting {

struct OnnxOp {
  static constexpr bool differentiated = false;
  std::string op;
  Types types;
  Attributes attributes = {};
  bool broadcasts = false;  // It is elementwise, and needs none of its operands expanded.
  std::string remark = {};  // For the node's name, which a reader's errors quote.

  // Lowered bodies, by the name of their attribute. The last `captured` operands are no inputs of the op: they are
  // the last parameters of each body, which ONNX reads from the graph around it.
  std::map<std::string, Body> bodies = {};
  std::size_t captured = 0;

  static std::string_view name() { return "onnx"; }
  static Traits traits() { return {.opaque = true}; }
  const void* identity() const { return this; }
  Types infer(const Vars&) const { return types; }
  [[noreturn]] void reference(const Tensors&, const Tensors&) const;
};

// A vector of i64, such as a shape or a list of axes.
struct ExtentList {
  static constexpr bool differentiated = false;
  Shape extents;

  static std::string_view name() { return "extent_list"; }
  Fields fields() { return {{"extents", &extents}}; }
  Type infer(const Vars&) const { return {i64, {extents.size()}}; }
  void reference(const Tensors&, const Tensor& y) const;
};

Vars onnx_op(OnnxOp op, Vars operands);
Var onnx_op(std::string op, Vars operands, Type type, Attributes attributes = {});
// The operands broadcast. Unless a dtype is given, the result has that of the last.
Var elementwise(std::string op, Vars operands, std::optional<DType> dtype = {}, Attributes attributes = {});
Var extent_list(Shape extents);
Var axis_list(const AxisList& axes);

// ONNX's Gather: the shape of the positions takes the place of the axis. Negative ones count from the end.
Var taken(const Var& x, const Var& positions, int axis);
// ONNX's Cast, which says nothing of values that do not fit.
Var plain_cast(const Var& x, DType dtype);
// Booleans and bytes as i32, since readers have few kernels for them; and the way back, on which integers wrap.
Var widened(const Var& x);
Var wrapped_to(const Var& x, DType dtype);
// The value, but the reader fails if any element of `is_bad` holds. Its error quotes `fault`.
Var failing_if(const Var& value, const Var& is_bad, std::string fault);

// What a value is a broadcast of, or a reshape of; or else the value.
Var under_broadcast(const Var& value);
Var under_reshape(const Var& value);

}  // namespace tenon::onnx::exporting
