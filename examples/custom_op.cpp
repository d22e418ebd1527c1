// Adds an op from outside the library: Lambert's W, the y with y exp(y) = x, for x >= 0.
// Only its type rule, kernel and R-op are written. Reverse mode, higher derivatives and vmap follow from them.
#include <tenon/tenon.hpp>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numbers>

using namespace tenon;

namespace {

double solve_by_newton(double x) {
  if (x < 0) return NAN;
  double y = std::log1p(x) - std::log1p(std::log1p(x)) / 2;
  for (int step = 0; step < 12; ++step) y -= (y - x * std::exp(-y)) / (1 + y);
  return y;
}

TensorType infer(const Vars& x) {
  if (x.size() != 1 || x[0].dtype() != f64) throw TypeError("lambert_w: takes one f64 operand");
  return {f64, x[0].shape()};
}

void kernel(const Tensors& x, const Tensor& y) {
  std::ranges::transform(x[0].data<double>(), y.data<double>().begin(), solve_by_newton);
}

// Differentiating y exp(y) = x gives (exp(y) + x) dy = dx.
Var tangent(const Vars& x, const Var& y, const Vars& dx) { return dx[0] / (exp(y) + x[0]); }

Var lambert_w(const Var& x) {
  static const Primitive primitive("lambert_w", {.infer = infer, .kernel = kernel, .rop = tangent});
  return primitive({x});
}

void show(const char* what, const Tensor& got, const std::vector<double>& expected) {
  std::cout << what << "  " << got << '\n';
  const auto close = [](double a, double b) { return std::abs(a - b) < 1e-12; };
  if (!std::ranges::equal(got.to_vector<double>(), expected, close)) throw NumericError("that result is wrong");
}

}  // namespace

int main() try {
  const Var x = input("x", f64, {"n"}), y = lambert_w(x);
  const auto elementwise = [](const Vars& operands) { return Vars{lambert_w(operands[0])}; };
  const Function f = compile({x}, {y, grad(sum(y), x), hvp(sum(y), x, ones_like(x)), vmap(elementwise, {x})[0]});

  // At 0 and at e, W and its derivatives have closed forms.
  constexpr double e = std::numbers::e;
  const Tensors results = f(Tensor::from<double>({0, e}, {2}));
  show("value", results[0], {0, 1});
  show("grad ", results[1], {1, 1 / (2 * e)});
  show("hvp  ", results[2], {-2, -3 / (8 * e * e)});
  show("vmap ", results[3], {0, 1});

  // Elsewhere, finite differences of the kernel test the R-op. A wrong one throws.
  check_derivatives(elementwise, {Tensor::from<double>({0.1, 0.5, 2, 30}, {4})}, {.order = 3});
  std::cout << "derivatives to third order agree with finite differences\n";
} catch (const std::exception& error) {
  std::cerr << "custom_op: " << error.what() << '\n';
  return 1;
}
