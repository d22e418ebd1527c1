// Arithmetic, logic and activations.
#include <cmath>

#include "formats/onnx/import/ops/formulas.hpp"
#include "formats/onnx/import/translations.hpp"

namespace tenon::onnx {
namespace {

template <Var (*function)(Operand)>
Var unary(const Call& call) {
  return as_dtype(function(call[0]), call[0].dtype());
}

// From the first input on, which must have one dtype.
Vars broadcastable_inputs(const Call& call, std::size_t first = 0) {
  const Var& leader = call[first];
  Vars inputs = call.tensors(first);
  Shape shape = call[0].shape();
  for (const Var& input : inputs) {
    if (input.dtype() != leader.dtype())
      refuse("its inputs are {} and {}", tenon::name_of(leader.dtype()), tenon::name_of(input.dtype()));
    prepare_broadcast(shape, input.shape());
    shape = broadcast_shapes(shape, input.shape());
  }
  return inputs;
}

// Of any number of inputs.
template <auto function>
Var combined(const Call& call) {
  const Vars inputs = broadcastable_inputs(call);
  Var result = inputs[0];
  for (const Var& input : part_of(inputs, 1)) result = function(result, input);
  return result;
}

template <auto function>
Var binary(const Call& call) {
  if (call.input_count() != 2) refuse("it needs 2 inputs, but has {}", call.input_count());
  return combined<function>(call);
}

// Integers round towards zero.
Var quotient(Operand a, Operand b) {
  if (is_float(a->dtype())) return a / b;
  const Var was_rounded_away = ((a < 0) != (b < 0)) & (mod(a, b) != 0);
  return floor_divide(a, b) + cast(was_rounded_away, a->dtype());
}

// By a positive number it needs no comparison, so it folds into extents whose sign is not known.
Var divide(const Call& call) {
  const bool is_signed = call[1].dtype() == i32 || call[1].dtype() == i64;
  const std::optional<Shape> divisor = is_signed ? call.folded(call[1]) : std::nullopt;
  if (!divisor || !is_nonempty(*divisor)) return binary<quotient>(call);
  const Vars x = broadcastable_inputs(call);
  return floor_divide(x[0] - maximum(minimum(x[0], 0), -1) * (x[1] - 1), x[1]);
}

// It has the sign of the dividend.
Var truncated_remainder(Operand a, Operand b) {
  if (!is_float(a->dtype())) return a - quotient(a, b) * b;
  return where(a < 0, -mod(-a, abs(b)), mod(a, abs(b)));
}

Var power(const Call& call) {
  prepare_broadcast(call[0].shape(), call[1].shape());
  const bool needs_doubles = !is_float(call[0].dtype()) && is_float(call[1].dtype());
  return as_dtype(pow(needs_doubles ? as_dtype(call[0], f64) : call[0], call[1]), call[0].dtype());
}

Var exclusive_or(Operand a, Operand b) { return (a | b) - (a & b); }

Var bit_shift(const Call& call) {
  const Vars inputs = broadcastable_inputs(call);
  const Var &x = inputs[0], &places = call[1];
  const std::int64_t bits = 8 * size_of(x.dtype());
  const Var is_too_far = (places < 0) | (places >= bits), two = scalar(2.0, x.dtype());
  if (call.text("direction") == "LEFT") return where(is_too_far, 0, x * pow(two, places));
  // In two steps, since the greatest power of two does not fit.
  const Var most = where(is_too_far, bits, places), half = floor_divide(most, 2);
  return floor_divide(floor_divide(x, pow(two, half)), pow(two, most - half));
}

Var clipped(const Call& call) {
  Var x = call[0];
  if (call.has(1) || call.has("min")) x = maximum(x, call.has(1) ? call[1] : scalar(call.real("min"), x.dtype()));
  if (call.has(2) || call.has("max")) x = minimum(x, call.has(2) ? call[2] : scalar(call.real("max"), x.dtype()));
  return x;
}

Var is_infinite(const Call& call) {
  const Var positive = (call[0] == infinity) & call.flag("detect_positive", true);
  return positive | ((call[0] == -infinity) & call.flag("detect_negative", true));
}

Var chosen(const Call& call) {
  broadcastable_inputs(call, 1);
  return where(call[0], call[1], call[2]);
}

Var parametric_relu(const Call& call) {
  broadcastable_inputs(call);
  return where(call[0] > 0, call[0], call[0] * call[1]);
}

Var gelu_of(const Call& call) {
  return call.text("approximate", "none") == "none" ? gelu(call[0]) : nn::gelu_tanh(call[0]);
}

Var swish(const Call& call) {
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? silu(call[0]) : times_sigmoid(call[0], alpha * call[0]);
}

Var selu(const Call& call) {
  return call.real("gamma", 1.05070102214813232421875F) *
         nn::elu(call[0], call.real("alpha", 1.67326319217681884765625F));
}

Var celu(const Call& call) {
  const double alpha = call.real("alpha", 1);
  return where(call[0] > 0, call[0], alpha * expm1(call[0] / alpha));
}

Var shrink(const Call& call) {
  const Var& x = call[0];
  const double bound = call.real("lambd", 0.5F), bias = call.real("bias", 0);
  return as_dtype(where(x < -bound, x + bias, where(x > bound, x - bias, 0)), x.dtype());
}

Values dropout(const Call& call) {
  const bool trains = call.has(2) && call.folded_truth(call[2]) != false;
  if (trains && !(call.has(1) && call.folded_shape(call[1]) == Shape{0}))
    refuse("it may be in training mode, which draws random numbers; export the model for inference");
  return {call[0], ones(call[0].shape(), call.opset < 10 ? call[0].dtype() : boolean)};
}

}  // namespace

Translations elementwise_ops() {
  return {
      {"Add", binary<std::plus{}>},
      {"Sub", binary<std::minus{}>},
      {"Mul", binary<std::multiplies{}>},
      {"Div", divide},
      {"Mod",
       [](const Call& call) { return call.flag("fmod") ? binary<truncated_remainder>(call) : binary<mod>(call); },
       "fmod"},
      {"Pow", power},
      {"Sum", combined<std::plus{}>},
      {"Mean", [](const Call& call) { return combined<std::plus{}>(call) / call.input_count(); }},
      {"Max", combined<maximum>},
      {"Min", combined<minimum>},
      {"Clip", clipped, "min max"},

      {"Equal", binary<std::equal_to{}>},
      {"Less", binary<std::less{}>},
      {"LessOrEqual", binary<std::less_equal{}>},
      {"Greater", binary<std::greater{}>},
      {"GreaterOrEqual", binary<std::greater_equal{}>},
      {"And", binary<std::bit_and{}>},
      {"Or", binary<std::bit_or{}>},
      {"Xor", binary<std::not_equal_to{}>},
      {"Not", [](const Call& call) { return !call[0]; }},
      {"BitwiseAnd", binary<std::bit_and{}>},
      {"BitwiseOr", binary<std::bit_or{}>},
      {"BitwiseXor", binary<exclusive_or>},
      {"BitwiseNot", [](const Call& call) { return -call[0] - 1; }},
      {"BitShift", bit_shift, "direction=LEFT|RIGHT"},
      {"IsNaN", [](const Call& call) { return isnan(call[0]); }},
      {"IsInf", is_infinite, "detect_negative detect_positive"},
      {"Where", chosen},

      {"Neg", [](const Call& call) { return -call[0]; }},
      {"Abs", unary<abs>},
      {"Sign", unary<sign>},
      {"Floor", unary<floor>},
      {"Ceil", unary<ceil>},
      {"Round", unary<round>},
      {"Reciprocal", [](const Call& call) { return 1 / call[0]; }},
      {"Sqrt", unary<sqrt>},
      {"Exp", unary<exp>},
      {"Expm1", unary<expm1>},
      {"Log", unary<log>},
      {"Log1p", unary<log1p>},
      {"Erf", unary<erf>},
      {"Sin", unary<sin>},
      {"Cos", unary<cos>},
      {"Tan", unary<tan>},
      {"Asin", unary<asin>},
      {"Acos", unary<acos>},
      {"Atan", unary<atan>},
      {"Sinh", unary<sinh>},
      {"Cosh", unary<cosh>},
      {"Tanh", unary<tanh>},
      {"Asinh", unary<asinh>},
      {"Acosh", unary<acosh>},
      {"Atanh", unary<atanh>},

      {"Relu", unary<relu>},
      {"LeakyRelu", [](const Call& call) { return nn::leaky_relu(call[0], call.real("alpha", 0.01F)); }, "alpha"},
      {"PRelu", parametric_relu},
      {"ThresholdedRelu", [](const Call& call) { return thresholded_relu(call[0], call.real("alpha", 1)); }, "alpha"},
      {"Elu", [](const Call& call) { return nn::elu(call[0], call.real("alpha", 1)); }, "alpha"},
      {"Selu", selu, "alpha gamma"},
      {"Celu", celu, "alpha"},
      {"Gelu", gelu_of, "approximate=none|tanh"},
      {"GeGLU", [](const Call& call) { return gelu_of(call) * call[1]; }, "approximate=none|tanh"},
      {"Sigmoid", unary<sigmoid>},
      {"HardSigmoid",
       [](const Call& call) { return hard_sigmoid(call[0], call.real("alpha", 0.2F), call.real("beta", 0.5F)); },
       "alpha beta"},
      {"Swish", swish, "alpha"},
      {"SwiGLU", [](const Call& call) { return swish(call) * call[1]; }, "alpha"},
      {"HardSwish", [](const Call& call) { return call[0] * hard_sigmoid(call[0], 1.0 / 6, 0.5); }},
      {"Softplus", unary<softplus>},
      {"Softsign", [](const Call& call) { return softsign(call[0]); }},
      {"Mish", [](const Call& call) { return call[0] * tanh(softplus(call[0])); }},
      {"Shrink", shrink, "bias lambd"},
      {"Dropout", dropout, "ratio seed"},
  };
}

}  // namespace tenon::onnx
