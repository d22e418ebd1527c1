// Activations made of other ops. Each formula gets 0 where it is not chosen, so no derivative of it overflows there.
#include <tenon/nn.hpp>

#include <cmath>
#include <numbers>

#include "ops/primitives/markers.hpp"

namespace tenon::nn {

Var leaky_relu(Operand x) { return leaky_relu(std::move(x), 0.01); }

Var leaky_relu(Operand input, double negative_slope) {
  const Site site("leaky_relu", input);
  const Var x = as_float(*input);
  return negative_slope == 0 ? relu(x) : where(gate(x > 0), x, negative_slope * x);
}

Var elu(Operand x) { return elu(std::move(x), 1); }

Var elu(Operand input, double alpha) {
  const Site site("elu", input);
  const Var x = as_float(*input), is_positive = gate(x > 0);
  return where(is_positive, x, alpha * expm1(where(is_positive, 0, x)));
}

Var gelu_tanh(Operand input) {
  const Site site("gelu_tanh", input);
  // Beyond this it is relu, to the last bit of an f64.
  constexpr double tail = 25;
  const Var x = as_float(*input), near = where(gate(abs(x) > tail), 0, x);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its digits in the negative tail.
  const double slope = std::sqrt(8 / std::numbers::pi);
  return where(gate(x > tail), x, times_sigmoid(near, near * (slope + 0.044715 * slope * square(near))));
}

}  // namespace tenon::nn
