// Casts, and quantisation to uint8.
#include "formats/onnx/import/ops/formulas.hpp"
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

// Arithmetic on a shape stays simple if it is not wrapped, and extents are too small to need that.
Var converted_to(DType dtype, const Call& call) {
  const std::optional<Shape> extents =
      is_integer(call[0].dtype()) && dtype == i32 ? call.folded(call[0]) : std::nullopt;
  return extents && !is_known(*extents) ? as_dtype(call[0], dtype) : wrapped_to(call[0], dtype);
}

// A scale or a zero point, which is for the whole tensor, for each place on an axis, or for each block of places.
Var spread(const Call& call, std::size_t input) {
  const Var &x = call[0], &numbers = call[input];
  if (product_of(numbers.shape()) == 1) return reshaped(numbers, {});
  const int axis = call.axis(x.rank(), 1);
  if (call.integer("block_size", 0) != 0)
    return take(numbers, floor_divide(arange(x.dim(axis)), call.count("block_size")), axis);
  return reshaped(numbers, with_item(Shape(x.shape().size(), Dim(1)), axis, x.dim(axis)));
}

Var quantised(const Var& x, const Var& scale, const Var& zero_point) { return cast(round(x / scale) + zero_point, u8); }

Var quantise(const Call& call) {
  const DType dtype = call.has(2) ? call[2].dtype() : call.dtype("output_dtype", u8);
  if (dtype != u8) refuse("Tenon quantises only to uint8");
  return quantised(call[0], spread(call, 1), call.has(2) ? spread(call, 2) : scalar(0.0, u8));
}

Var dequantise(const Call& call) {
  const Var steps = call.has(2) ? cast(call[0], i64) - spread(call, 2) : call[0];
  return as_dtype(steps * spread(call, 1), call.dtype("output_dtype", call[1].dtype()));
}

Values quantise_to_own_range(const Call& call) {
  const Var least = minimum(amin(call[0]), 0), width = maximum(amax(call[0]), 0) - least;
  const Var scale = where(width == 0, 1, width / 255), zero_point = cast(round(-least / scale), u8);
  return {quantised(call[0], scale, zero_point), scale, zero_point};
}

}  // namespace

Translations conversion_ops() {
  // `saturate` and `round_mode` are about 8-bit floats alone.
  return {
      {"Cast", [](const Call& call) { return converted_to(call.dtype("to"), call); }, "to:dtype saturate round_mode"},
      {"CastLike", [](const Call& call) { return converted_to(call[1].dtype(), call); }, "saturate round_mode"},
      {"QuantizeLinear", quantise, "axis block_size output_dtype:dtype saturate"},
      {"DequantizeLinear", dequantise, "axis block_size output_dtype:dtype"},
      {"DynamicQuantizeLinear", quantise_to_own_range},
  };
}

}  // namespace tenon::onnx
