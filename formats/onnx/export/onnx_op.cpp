#include "formats/onnx/export/onnx_op.hpp"

#include "formats/onnx/elements.hpp"
#include "ops/primitives/views.hpp"

namespace tenon::onnx::exporting {

void OnnxOp::reference(const Tensors&, const Tensors&) const { fail<GraphError>("ONNX's {} can only be written", op); }

void ExtentList::reference(const Tensors&, const Tensor& y) const {
  std::ranges::copy(extents_of(extents), y.data<std::int64_t>().begin());
}

Vars onnx_op(OnnxOp op, Vars operands) { return emit_all(std::move(op), std::move(operands)); }

Var onnx_op(std::string op, Vars operands, Type type, Attributes attributes) {
  return onnx_op(OnnxOp{std::move(op), Types{std::move(type)}, std::move(attributes)}, std::move(operands))[0];
}

Var elementwise(std::string op, Vars operands, std::optional<DType> dtype, Attributes attributes) {
  Type type{dtype.value_or(operands.back().dtype()), {}};
  for (const Var& operand : operands) type.shape = broadcast_shapes(type.shape, operand.shape());
  return onnx_op(OnnxOp{std::move(op), Types{type}, std::move(attributes), true}, std::move(operands))[0];
}

Var extent_list(Shape extents) { return emit(ExtentList{std::move(extents)}); }
Var axis_list(const AxisList& axes) { return extent_list(Shape(axes.begin(), axes.end())); }

Var taken(const Var& x, const Var& positions, int axis) {
  const std::size_t place = checked_axis(axis, x.shape().size());
  const Shape shape = joined(joined(part_of(x.shape(), 0, place), positions.shape()), part_of(x.shape(), place + 1));
  return onnx_op("Gather", {x, positions}, {x.dtype(), shape}, {{"axis", axis_of(axis, x)}});
}

Var plain_cast(const Var& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return elementwise("Cast", {x}, dtype, {{"to", static_cast<std::int64_t>(element_of(dtype))}});
}

Var widened(const Var& x) { return x.dtype() < i32 ? as_dtype(x, i32) : x; }

Var wrapped_to(const Var& x, DType dtype) { return plain_cast(dtype == u8 && x.dtype() != u8 ? x & 255 : x, dtype); }

// ONNX has no assertion, but a Gather out of range is an error.
Var failing_if(const Var& value, const Var& is_bad, std::string fault) {
  const Var flags = as_dtype(is_bad, i32);
  const Var count = flags.rank() == 0 ? flags : onnx_op("ReduceSum", {flags}, {i32, {}}, {{"keepdims", 0}});
  const OnnxOp check{.op = "Gather", .types = {{i64, {}}}, .remark = std::move(fault)};
  const Var zero = plain_cast(onnx_op(check, {extent_list({Dim(0)}), count})[0], value.dtype());
  return value.dtype() == boolean ? value | zero : value - zero;
}

Var under_broadcast(const Var& value) { return made_by<Broadcast>(value) != nullptr ? operands_of(value)[0] : value; }
Var under_reshape(const Var& value) { return made_by<Reshape>(value) != nullptr ? operands_of(value)[0] : value; }

}  // namespace tenon::onnx::exporting
