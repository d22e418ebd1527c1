// A draw x is the quantile of some uniform number. As the shape a changes, that number stays, so with F the
// distribution function and f the density, dx/da = -(dF/da) / f. This is implicit reparameterisation. For h = d log(x)
// / da it gives
//
//     x h' + (a - x) h = digamma(a) - log x                  where ' is d/dx,
//
// which is solved here in three ways, each good to about 1e-13 in its own region. All three are smooth formulas with a
// fixed number of terms, so their own derivatives are accurate too, and give every higher order.
#include "ops/statistics/gamma_slope.hpp"

#include <tenon/control.hpp>

#include <array>
#include <cmath>
#include <numbers>

#include "ops/primitives/views.hpp"

namespace tenon {
namespace {

constexpr double least_large_shape = 1000, least_far_x = 3;

// With T(n) = x^n / (a (a + 1) ... (a + n)), h is the sum of T(n) (digamma(a + n + 1) - log x). It cancels for large x.
Var by_series(const Var& a, const Var& log_x) {
  constexpr int terms = 30;
  const Var x = exp(log_x), first = 1 / a, gap = digamma(a + 1) - log_x;
  const auto add_term = [&](const Vars& carry, const Vars& index) -> Step {
    const Var inverse = 1 / (a + (index[0] + 1)), term = carry[0] * (x * inverse), next_gap = carry[1] + inverse;
    return {{term, next_gap, carry[2] + term * next_gap}};
  };
  return first * scan(add_term, {ones_like(a), gap, gap}, {arange(terms, f64)}).carry[2];
}

// Gauss and Legendre's nodes and weights on [0, 1], by Newton's method on the polynomial.
Vars quadrature_rule(int count) {
  std::vector<double> nodes, weights;
  for (int root = 0; root < count; ++root) {
    double x = std::cos(std::numbers::pi * (root + 0.75) / (count + 0.5)), slope = 0;
    for (int step = 0; step < 5; ++step) {
      double value = x, previous = 1;
      for (int n = 2; n <= count; ++n)
        previous = std::exchange(value, ((2 * n - 1) * x * value - (n - 1) * previous) / n);
      slope = count * (x * value - previous) / (x * x - 1);
      x -= value / slope;
    }
    nodes.push_back((1 + x) / 2);
    weights.push_back(1 / ((1 - x * x) * slope * slope));
  }
  return {constant(Tensor::from(nodes, {count})), constant(Tensor::from(weights, {count}))};
}

// The s at which a s - x expm1(s) has fallen too low to matter, on the side of 0 that leads away from the mode.
Var end_of_tail(const Var& a, const Var& x) {
  constexpr double depth = 36;
  const Var gap = abs(x - a), of_parabola = 2 * depth / (gap + sqrt(square(gap) + 2 * depth * x));
  Var s = where(x < a, -of_parabola, minimum(of_parabola, log1p((depth + a * of_parabola) / x)));
  for (int step = 0; step < 2; ++step) s -= (a * s - x * expm1(s) + depth) / (a - x * exp(s));
  return emit(StopGradient{}, {s});
}

// h is the integral of (s + log x - digamma(a)) exp(a s - x expm1(s)) from 0 to either infinity. Over the nearer tail
// it does not cancel.
Var by_quadrature(const Var& a, const Var& log_x) {
  const Var x = exp(log_x), gap = log_x - digamma(a), end = end_of_tail(a, x);
  const auto add_node = [&](const Vars& total, const Vars& rule) -> Step {
    const Var s = end * rule[0];
    return {{total[0] + rule[1] * (s + gap) * exp(a * s - x * expm1(s))}};
  };
  return end * scan(add_node, {zeros_like(a)}, quadrature_rule(32)).carry[0];
}

using PowerSeries = std::vector<double>;

// (series' + c) / expm1(t), where c is whatever makes that regular at 0. It has two terms fewer.
PowerSeries next_order(const PowerSeries& series) {
  PowerSeries quotient;
  for (std::size_t power = 2; power < series.size(); ++power) {
    double rest = static_cast<double>(power) * series[power], factorial = 1;
    for (std::size_t back = 1; back <= quotient.size(); ++back) {
      factorial *= static_cast<double>(back + 1);
      rest -= quotient[quotient.size() - back] / factorial;
    }
    quotient.push_back(rest);
  }
  return quotient;
}

// In t = log(x / a), which is small, the equation is  a expm1(t) h = dh/dt + t + log a - digamma(a).  Matching powers
// of 1 / a gives h = h1 / a + h2 / a^2 + ..., in which each is the `next_order` of the last, starting from t^2 / 2.
Var by_expansion(const Var& a, const Var& log_x) {
  constexpr std::size_t orders = 5;
  std::array<PowerSeries, orders> all;
  PowerSeries series(14, 0.0);
  series[2] = 0.5;
  for (std::size_t order = orders; order-- > 0;) all[order] = series = next_order(series);

  const Var t = log_x - log(a);
  Var total;
  for (const PowerSeries& coefficients : all) {
    Var term = *Operand(coefficients.back());
    for (std::size_t power = coefficients.size() - 1; power-- > 0;) term = term * t + coefficients[power];
    total = sum_of(total, term) / a;
  }
  return total;
}

}  // namespace

Var gamma_slope(const Var& shape, const Var& log_x) {
  const Var is_large = shape >= least_large_shape, is_far = log_x >= std::log(least_far_x);
  // Where a way is not taken, it gets arguments on which it stays finite.
  const auto within = [&](const Var& region, Var (*way)(const Var&, const Var&), double stand_in) {
    return where(region, way(where(region, shape, stand_in), where(region, log_x, std::log(stand_in))), 0);
  };
  return within(is_large, by_expansion, least_large_shape) + within(is_far & !is_large, by_quadrature, least_far_x) +
         within(!(is_far | is_large), by_series, 1);
}

}  // namespace tenon
