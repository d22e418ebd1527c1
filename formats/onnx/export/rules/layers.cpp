// Finds the layers that Tenon builds from several nodes and ONNX has as one op. Norms are taken only in f32, since
// ONNX holds their epsilon in that.
#include <cmath>

#include "formats/onnx/export/rules/rules.hpp"

namespace tenon::onnx::exporting {
namespace {

// Each of these helpers gives an empty Var for one, and for anything that does not match.

Var operand_of(Fn fn, const Var& value, std::size_t operand) {
  return is_set(value) && is_function(op_of(value), fn) ? operands_of(value)[operand] : Var();
}

// The vector that `value` spreads along its other axes.
Var vector_along(const Var& value, int axis) {
  if (!is_set(value) || axis >= value.rank()) return {};
  const Var narrow = under_broadcast(value);
  const Shape ones(value.shape().size(), 1);
  if (joined(part_of(ones, narrow.shape().size()), narrow.shape()) != with_item(ones, axis, value.dim(axis))) return {};
  return reshaped(under_reshape(narrow), {value.dim(axis)});
}

Var layer_normalisation(const Var& normalised, const Vars& scale_and_bias) {
  const auto epsilon = static_cast<float>(made_by<LayerNormalisation>(normalised)->epsilon);
  return onnx_op("LayerNormalization", joined(normalised.operands(), scale_and_bias), type_of(normalised),
                 {{"axis", -1}, {"epsilon", epsilon}});
}

// layer_norm(x) * scale, with a bias that may be empty.
Var scaled_layer_norm(const Var& product, const Var& bias, Lowering& lowering) {
  for (const std::size_t side : {0U, 1U}) {
    const Var normalised = operand_of(Fn::multiply, product, side);
    if (!is_set(normalised) || made_by<LayerNormalisation>(normalised) == nullptr) continue;
    const Var scale = vector_along(operands_of(product)[1 - side], product.rank() - 1);
    if (is_set(scale) && product.dtype() == f32 && lowering.is_used_once(normalised))
      return layer_normalisation(normalised, is_set(bias) ? Vars{scale, bias} : Vars{scale});
  }
  return {};
}

// (x - mean) * (weight * rsqrt(variance + epsilon)), as `BatchNorm` evaluates.
Var batch_norm(const Var& product, const Var& bias) {
  const Var centred = operand_of(Fn::multiply, product, 0),
            mean = vector_along(operand_of(Fn::subtract, centred, 1), 1);
  const Var scale = vector_along(operand_of(Fn::multiply, product, 1), 1);
  const Var padded_variance = operand_of(Fn::rsqrt, operand_of(Fn::multiply, scale, 1), 0);
  const Var epsilon = operand_of(Fn::add, padded_variance, 1);
  if (!is_set(mean) || !is_set(epsilon) || !is_number(epsilon) || product.dtype() != f32) return {};
  return onnx_op("BatchNormalization",
                 {operands_of(centred)[0], operands_of(scale)[0], bias, mean, operands_of(padded_variance)[0]},
                 type_of(product), {{"epsilon", static_cast<float>(uniform_value(epsilon).value_or(0))}});
}

Var with_bias(const Var& value, const Var& bias, Lowering& lowering) {
  if (!lowering.is_used_once(value) || value.rank() == 0) return {};
  if (made_by<Contract>(value) != nullptr) {
    const bool has_terms = product_of(operands_of(value)[0].shape()) != 0;
    const bool is_bias =
        made_by<Broadcast>(bias) != nullptr || (bias.rank() == 1 && made_by<Contract>(bias) == nullptr);
    return has_terms && is_bias ? as_gemm(value, under_broadcast(bias)) : Var();
  }
  if (const Var of_features = vector_along(bias, value.rank() - 1); is_set(of_features))
    if (Var layer = scaled_layer_norm(value, of_features, lowering); is_set(layer)) return layer;

  const Var of_channels = vector_along(bias, 1), source = under_reshape(value);
  if (!is_set(of_channels)) return {};
  if (made_by<Convolve>(source) == nullptr) return batch_norm(value, of_channels);
  const bool keeps_channels = part_of(source.shape(), 0, 2) == part_of(value.shape(), 0, 2);
  return keeps_channels && lowering.is_used_once(source) ? as_convolution(source, of_channels) : Var();
}

// Over no elements, readers' ReduceMean need not be NaN.
Var as_mean(const Var& quotient, Lowering& lowering) {
  const Var& total = operands_of(quotient)[0];
  const auto* op = made_by<Reduce>(total);
  if (op == nullptr || op->combine != Combine::sum || total.dtype() != f32 || !lowering.is_used_once(total)) return {};
  const Var& terms = operands_of(total)[0];
  const std::int64_t count = product_of(picked(terms.shape(), op->axes)).known().value_or(0);
  if (count <= 1 || uniform_value(operands_of(quotient)[1]) != static_cast<double>(count)) return {};
  return onnx_op("ReduceMean", {terms, axis_list(op->axes)}, type_of(total));
}

// What a value is the maximum or the minimum of, with a number; also as `clip` says that. Otherwise the number is NaN.
struct Bounded {
  Var operand = {};
  double bound = NAN;
};
Bounded as_bounded(Fn fn, const Var& value) {
  const VarSpan x = operands_of(value);
  if (is_function(op_of(value), fn)) return {x[0], uniform_value(x[1]).value_or(NAN)};
  if (made_by<Where>(value) == nullptr || !is_function(op_of(x[0]), Fn::less)) return {};
  const std::size_t side = fn == Fn::maximum ? 0 : 1;
  const VarSpan compared = operands_of(x[0]);
  if (!compared[side].is(x[2]) || uniform_value(compared[1 - side]) != uniform_value(x[1])) return {};
  return {x[2], uniform_value(x[1]).value_or(NAN)};
}

// ONNX Runtime cannot load a Clip of f64 that follows a Relu.
Var as_clip(const Var& value) {
  const Bounded above = as_bounded(Fn::minimum, value);
  const Bounded below = is_set(above.operand) ? as_bounded(Fn::maximum, above.operand) : Bounded();
  if (!(below.bound <= above.bound) || value.dtype() != f32) return {};
  const Type number{value.dtype(), {}};
  return onnx_op("Clip", {below.operand, full(below.bound, number), full(above.bound, number)}, type_of(value));
}

}  // namespace

Var as_layer(const Var& value, Lowering& lowering) {
  const Op& op = op_of(value);
  const VarSpan x = operands_of(value);
  if (op.is<Gather>()) return as_max_pool(value, lowering);
  if (op.is<Transpose>()) return as_gather_along_axis(value, lowering);
  if (is_function(op, Fn::multiply)) return scaled_layer_norm(value, {}, lowering);
  if (op.is<Where>() || is_function(op, Fn::minimum)) return as_clip(value);
  if (is_function(op, Fn::divide)) {
    const Var pool = as_average_pool(value);
    return is_set(pool) ? pool : as_mean(value, lowering);
  }
  if (!is_function(op, Fn::add)) return {};
  const Var layer = with_bias(x[0], x[1], lowering);
  return is_set(layer) ? layer : with_bias(x[1], x[0], lowering);
}

Var lower(const LayerNormalisation&, const Given& given) {
  if (given.y.dtype() != f32) return opened(given.y);
  const Shape row{given.y.dim(-1)};
  return layer_normalisation(given.y, {is_known(row) ? constant(Tensor::full(extents_of(row), 1)) : ones(row, f32)});
}

}  // namespace tenon::onnx::exporting
