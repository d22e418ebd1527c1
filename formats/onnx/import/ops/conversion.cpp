// Casts, and quantisation to uint8.
#include <tenon/autodiff.hpp>

#include "formats/onnx/elements.hpp"
#include "formats/onnx/import/ops/formulas.hpp"
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

struct FloatFormat {
  int fraction_bits, least_exponent;
  double largest;
};
constexpr FloatFormat half_format{10, -14, 65504}, brain_format{7, -126, 0x1.FEp127};

// The value that the narrow format would hold, in f32. Derivatives pass through, as they do through any cast.
Var rounded_to(const FloatFormat& format, const Var& x) {
  const Var value = stop_gradient(x);
  const Var exponent = maximum(floor(log2(abs(value))), format.least_exponent);
  const Var spacing = pow(2, exponent - format.fraction_bits);
  const Var nearest = round(value / spacing) * spacing;
  const Var correction = where(abs(nearest) > format.largest, nearest * infinity, nearest - value);
  return as_dtype(x + where(isfinite(value), correction, 0), f32);
}

// Arithmetic on a shape stays simple if it is not wrapped, and extents are too small to need that.
Var converted_to(DType dtype, const Call& call) {
  const std::optional<Shape> extents =
      is_integer(call[0].dtype()) && dtype == i32 ? call.folded(call[0]) : std::nullopt;
  return extents && !is_known(*extents) ? as_dtype(call[0], dtype) : wrapped_to(call[0], dtype);
}

Var cast_of(const Call& call) {
  const Element to = element_numbered(call.integer("to"));
  if (to == Element::float16) return rounded_to(half_format, as_float(call[0]));
  if (to == Element::bfloat16) return rounded_to(brain_format, as_float(call[0]));
  return converted_to(call.dtype("to"), call);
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
      {"Cast", cast_of, "to:dtype saturate round_mode"},
      {"CastLike", [](const Call& call) { return converted_to(call[1].dtype(), call); }, "saturate round_mode"},
      {"QuantizeLinear", quantise, "axis block_size output_dtype:dtype saturate"},
      {"DequantizeLinear", dequantise, "axis block_size output_dtype:dtype"},
      {"DynamicQuantizeLinear", quantise_to_own_range},
  };
}

}  // namespace tenon::onnx
